"""Run a plan to its end, or on from where it was killed."""

import errno
import os
import shutil
import time
from collections.abc import Iterable
from contextlib import closing
from hashlib import sha256
from pathlib import Path

from msgspec.structs import replace

from analysis.experiment_folder import ExperimentFolder, FinishedRun, InfrastructureFailure, Manifest, write_experiment
from analysis.sources import EarlyStop
from experiments.plans.plan import Plan
from experiments.runner.manipulation import requests_to_check
from experiments.runner.pool import EnginePool, EngineSlots, forecast_gpu_hours, schedule_on
from experiments.runner.preparation import is_finished, prepare, provision
from experiments.runner.schedule import Trial, recorded_requests
from experiments.runner.trial import check_trial, measure_stop_chance, run_trial
from swarm import eventloop
from swarm.diagnose import Summary
from swarm.engines import Engine, EngineError
from swarm.errors import SwarmError, UsageError

TRIES = 3
"""Spoilt runs in a row after which an arm is set aside until the next resume."""
_FULL_DISK_BYTES = 2**20


class Listener:
    """Override what you want to hear of."""

    def tell(self, message: str) -> None:
        """A line of news."""

    def opened(self, folder: ExperimentFolder) -> None:
        """The folder is locked. It holds what an earlier command finished, and stays up to date."""

    def started(self, trial: Trial) -> None:
        """A run begins."""

    def attempted(self) -> None:
        """An attempt of that run ended."""

    def finished(self, run: FinishedRun, summary: Summary) -> None:
        """The run counts."""


def run_experiment(plan: Plan, out: Path, listener: Listener | None = None, *, preflight: bool = True) -> "Experiment":
    """Make every run of `plan` that the folder `out` does not hold yet. A GPU plan must first pass the preflight."""
    listener, has_work = listener or Listener(), not is_finished(out)
    plan, gpus = prepare(plan, listener.tell, preflight=preflight and has_work)
    with (
        write_experiment(out, _manifest(plan)) as folder,
        closing(EnginePool(EngineSlots(gpus, plan.file.labs_at_once), out / "engines", listener.tell)) as pool,
    ):
        listener.opened(folder)
        if has_work:
            provision(plan, listener.tell, preflight=preflight)
        experiment = Experiment(plan, folder, pool, listener)
        experiment.run(schedule_on(plan, gpus))
        return experiment


def _manifest(plan: Plan) -> Manifest:
    """A proxy's folder may grow, and an experiment is resumed only on the requests that it began with."""
    fingerprint, notes = plan.fingerprint, []
    if traffic := plan.arms[0].traffic:
        digests = b"".join(sha256(each.load().data).digest() for each in recorded_requests(plan))
        fingerprint, notes = f"{fingerprint}-{sha256(digests).hexdigest()[:16]}", traffic.workload.notes
    return Manifest(
        name=plan.name, design=plan.design, command=plan.command, plan=plan.text, fingerprint=fingerprint, notes=notes
    )


class Experiment:
    def __init__(self, plan: Plan, folder: ExperimentFolder, pool: EnginePool, listener: Listener) -> None:
        self._plan, self.folder, self._pool, self._listener = plan, folder, pool, listener
        self._owes_forecast, self._to_check = bool(pool.slots.gpus), requests_to_check(plan)
        self.set_aside: dict[str, str] = {}
        """The arms that could not be finished, each with the reason."""

    def run(self, schedule: Iterable[list[Trial]]) -> None:
        folder, early_stop, looked_at = self.folder, EarlyStop(self.folder), 0
        for group in () if folder.stop else schedule:
            for trial in group:
                if (trial.block, trial.arm.name) not in folder.runs and trial.arm.name not in self.set_aside:
                    self._complete(trial)
                if self._is_pointless():
                    return
            looked_at += len(group)
            # Look only at whole groups. Early in a resume, the folder holds runs of later groups too.
            if len(folder.runs) == looked_at and not self.set_aside and (stop := early_stop.check()):
                self.folder.record(stop)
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
                if shutil.disk_usage(self.folder.path).free < _FULL_DISK_BYTES:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self.folder.path)) from None
                crash = _crash_of(engine)
                failure = self._note(trial, crash or error)
            # A start is slow, so an engine that is alive is restarted only before the last try, in case it hangs.
            if crash or tries_left == 1:
                self._pool.stop(trial.arm.server)
            if tries_left and not engine.process:
                time.sleep(self._plan.file.retry_wait)
        self.set_aside[trial.arm.name] = failure.reason

    def _try(self, trial: Trial, engine: Engine) -> None:
        self._listener.started(trial)
        if trial.arm.name not in self.folder.checks:
            self.folder.record(eventloop.run(check_trial(trial, engine, self._to_check)))
        name = self.folder.new_run_folder(trial.block, trial.arm.name)
        run, summary = eventloop.run(run_trial(trial, engine, self.folder.path, name, self._listener.attempted))
        if self._plan.file.stop_chance:
            run = replace(run, stop_chance=eventloop.run(measure_stop_chance(trial, engine, self.folder.path / name)))
            if run.stop_chance is None:
                self._listener.tell(f"No chance of a stop in {trial}: no reply has the raw tokens of closed thinking.")
        self.folder.record(run)
        self._listener.finished(run, summary)
        runs, starts = self.folder.runs.values(), self._pool.start_seconds
        if self._owes_forecast and (forecast := forecast_gpu_hours(self._plan, self._pool.slots.gpus, runs, starts)):
            self._owes_forecast = False
            self._listener.tell(forecast)

    def _note(self, trial: Trial, error: SwarmError) -> InfrastructureFailure:
        failure = InfrastructureFailure(block=trial.block, arm=trial.arm.name, reason=str(error))
        self.folder.record(failure)
        self._listener.tell(f"Infrastructure failure in {trial}, not counted: {error}")
        return failure


def _crash_of(engine: Engine) -> EngineError | None:
    try:
        engine.check()
    except EngineError as error:
        return error
    return None
