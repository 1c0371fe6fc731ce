"""Run a plan to its end, or on from where it was killed."""

import contextlib
import errno
import os
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from analysis.experiment_folder import (
    ExperimentFolder,
    ExperimentWriter,
    FinishedRun,
    InfrastructureFailure,
    Manifest,
    Stop,
    read_experiment,
    write_experiment,
)
from experiments.plans.plan import Plan
from experiments.runner.gpu_hours import forecast_gpu_hours
from experiments.runner.pool import EnginePool, EngineSlots, engines_fit
from experiments.runner.preflight import check_machine, prepare_inputs, with_served_models
from experiments.runner.provision import pass_preflight, provision
from experiments.runner.schedule import Trial, groups
from experiments.runner.trial import check_trial, run_trial
from swarm import eventloop
from swarm.diagnose import Summary
from swarm.engines import Engine, EngineError, GpuEngine
from swarm.errors import SwarmError, UsageError

TRIES = 3
"""Spoilt runs in a row after which an arm is set aside until the next resume."""
_FULL_DISK_BYTES = 2**20


class Listener:
    """Override what you want to hear of."""

    def tell(self, message: str) -> None:
        """A line of news."""

    def opened(self, folder: ExperimentFolder) -> None:
        """The folder is ours. It holds what an earlier command finished, and stays up to date."""

    def started(self, trial: Trial) -> None:
        """A run begins."""

    def attempted(self) -> None:
        """An attempt of that run ended."""

    def finished(self, run: FinishedRun, summary: Summary) -> None:
        """The run counts."""


@dataclass(frozen=True)
class ExperimentEnding:
    folder: ExperimentFolder
    set_aside: dict[str, str]
    """The arms that could not be finished, each with the reason."""


def run_experiment(
    plan: Plan, out: Path, listener: Listener | None = None, *, preflight: bool = True
) -> ExperimentEnding:
    """Make every run of `plan` that the folder `out` does not hold yet. A GPU plan must first pass the preflight."""
    listener, has_work = listener or Listener(), not _is_finished(plan, out)
    if preflight and has_work and any(isinstance(arm.engine, GpuEngine) for arm in plan.arms):
        pass_preflight(plan, listener.tell)
    gpus, labs = check_machine(plan), plan.file.labs_at_once
    plan = with_served_models(plan)
    prepare_inputs(plan, listener.tell)
    manifest = Manifest(
        name=plan.name, design=plan.design, command=plan.command, plan=plan.text, fingerprint=plan.fingerprint
    )
    with (
        write_experiment(out, manifest) as writer,
        contextlib.closing(EnginePool(EngineSlots(gpus, labs), out / "engines", listener.tell)) as pool,
    ):
        listener.opened(writer.folder)
        if has_work:
            provision(plan, listener.tell, preflight=preflight)
        runner = _Runner(plan, writer, pool, listener, gpus)
        runner.run(groups(plan, engines_fit=engines_fit(plan.arms, gpus, labs)))
        return ExperimentEnding(writer.folder, runner.set_aside)


def _is_finished(plan: Plan, out: Path) -> bool:
    try:
        folder = read_experiment(out)
    except (SwarmError, OSError):
        return False
    return bool(folder.stop) or len(folder.runs) == plan.file.blocks * len(plan.arms)


class _Runner:
    def __init__(
        self, plan: Plan, writer: ExperimentWriter, pool: EnginePool, listener: Listener, gpus: Sequence[str]
    ) -> None:
        self._plan, self._writer, self._pool, self._listener = plan, writer, pool, listener
        self._gpus, self._owes_forecast = gpus, bool(gpus)
        self.set_aside: dict[str, str] = {}

    def run(self, schedule: Iterable[list[Trial]]) -> None:
        folder = self._writer.folder
        look, looked_at = _early_stop(folder), 0
        for group in () if folder.stop else schedule:
            for trial in group:
                if not self._writer.is_done(trial.block, trial.arm.name) and trial.arm.name not in self.set_aside:
                    self._complete(trial)
                if self._is_pointless():
                    return
            looked_at += len(group)
            # Look only when whole groups are done and no later run is, as is not so early in a resume.
            if len(folder.runs) == looked_at and not self.set_aside and (stop := look()):
                self._writer.record(stop)
                return

    def _is_pointless(self) -> bool:
        """Whether no comparison is left to make."""
        baseline, *others = (arm.name in self.set_aside for arm in self._plan.arms)
        return baseline or (bool(others) and all(others))

    def _complete(self, trial: Trial) -> None:
        for tries_left in reversed(range(TRIES)):
            try:
                engine = self._pool.engine_for(trial.arm)
            except EngineError as error:
                self._note(trial, error)
                self.set_aside |= {arm.name: str(error) for arm in self._plan.arms if arm.server == trial.arm.server}
                return
            try:
                self._try(trial, engine)
                return
            except UsageError:
                raise
            except SwarmError as error:
                if shutil.disk_usage(self._writer.folder.path).free < _FULL_DISK_BYTES:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._writer.folder.path)) from None
                crash = _crash_of(engine)
                failure = self._note(trial, crash or error)
            # A start is dear, so an engine that is alive gets one only before the last try, in case it hangs.
            if crash or tries_left == 1:
                self._pool.stop(trial.arm.server)
            if tries_left and not engine.process:
                time.sleep(self._plan.file.retry_wait)
        self.set_aside[trial.arm.name] = failure.reason

    def _try(self, trial: Trial, engine: Engine) -> None:
        writer = self._writer
        self._listener.started(trial)
        if trial.arm.name not in writer.folder.checks:
            writer.record(eventloop.run(check_trial(trial, engine)))
        folder = writer.new_run_folder(trial.block, trial.arm.name)
        run, summary = eventloop.run(run_trial(trial, engine, writer.folder.path, folder, self._listener.attempted))
        writer.record(run)
        self._listener.finished(run, summary)
        if self._owes_forecast:
            self._forecast()

    def _forecast(self) -> None:
        runs = self._writer.folder.runs.values()
        if forecast := forecast_gpu_hours(self._plan, self._gpus, runs, self._pool.start_seconds):
            self._owes_forecast = False
            self._listener.tell(forecast)

    def _note(self, trial: Trial, error: SwarmError) -> InfrastructureFailure:
        failure = InfrastructureFailure(block=trial.block, arm=trial.arm.name, reason=str(error))
        self._writer.record(failure)
        self._listener.tell(
            f"Infrastructure failure in block {trial.block + 1}, {trial.arm.name}, not counted: {error}"
        )
        return failure


def _early_stop(folder: ExperimentFolder) -> Callable[[], Stop | None]:
    if not folder.manifest.design.early_stop:
        return lambda: None
    from analysis.early_stop import EarlyStop  # It loads scipy.

    return EarlyStop(folder).check


def _crash_of(engine: Engine) -> EngineError | None:
    try:
        engine.check()
    except EngineError as error:
        return error
    return None
