"""Open whatever the user points at as a `Study`."""

from collections.abc import Iterator
from pathlib import Path

from analysis.comparison import reason_to_stop
from analysis.counts_csv import CountsTable, read_counts
from analysis.design import Arm, Design
from analysis.experiment_folder import ExperimentFolder, FinishedRun, Stop, is_experiment, read_experiment
from analysis.export import is_export, read_export
from analysis.provenance import circumstances, repeat_command
from analysis.study import Study
from analysis.tally import FAULTS, OUTCOMES, THINK_ONLY_STOPS, RunReading, RunTally
from swarm.errors import SwarmError, UsageError
from swarm.formats.tokenizer import Decoder
from swarm.importers.detect import open_recordings
from swarm.record import SCRIPTED_NOTICE, Recording, RunInfo, is_run_folder, open_run
from swarm.record.agent_tracking import tracked_across_proxies
from swarm.replay.folder import is_replay
from swarm.replay.result import read_replay
from swarm.text import printable

_MOST_NOTES = 20


def open_study(path: Path, decoder: Decoder | None = None) -> Study:
    """An experiment, its compact export, or anything that `swarm inspect` reads. Every attempt is judged afresh."""
    if not path.exists():
        raise SwarmError(f"{path} does not exist.")
    if not is_experiment(path):
        return _study_of_recordings(path, decoder)
    folder = read_experiment(path)
    manifest = folder.manifest
    study = Study(manifest.name, "experiment", manifest.design, manifest.command, experiment=folder)
    study.notes = manifest.notes
    if not folder.runs:
        raise SwarmError(f"{path} has no finished run yet. To resume it: {manifest.command}")
    if is_export(path):
        read_export(path, study)
    else:
        study.location = printable(str(path))
        for run in folder.runs.values():
            tally = _add(study, _open_finished_run(path, run), run.block, run.arm, decoder).tally
            tally.engine_version, tally.server_load = run.engine_version or tally.engine_version, run.load
            tally.stop_chance = run.stop_chance
    return study


def open_counts(path: Path, outcome_name: str | None = None) -> CountsTable:
    """The counts in a CSV file, or those of one outcome of an experiment."""
    if not path.is_dir():
        if outcome_name:
            raise UsageError("--outcome needs an experiment's folder. A counts file holds one outcome.")
        return read_counts(path)
    if not is_experiment(path):
        raise SwarmError(f"{path} is not an experiment, so it has no arms to compare. For a run, use `swarm report`.")
    study, outcome = open_study(path), OUTCOMES[outcome_name or THINK_ONLY_STOPS.name]
    notes = [*study.caveats(), SCRIPTED_NOTICE] if study.scripted else study.caveats()
    return CountsTable(study.design, outcome.counts(study.runs), notes, outcome.title, study.checks(), study.scripted)


def recordings_of(path: Path) -> Iterator[tuple[int, str, Recording]]:
    """Each recording with its block and arm."""
    if is_export(path):
        raise SwarmError(f"{path} is a compact export. Single attempts are only in the experiment's own folder.")
    if is_experiment(path):
        for run in read_experiment(path).runs.values():
            yield run.block, run.arm, _open_finished_run(path, run)
    else:
        for block, recording in enumerate(tracked_across_proxies(open_recordings(path))):
            yield block, recording.info.kind, recording


class EarlyStop:
    """Watches an experiment that is being written. Each run folder is read once."""

    def __init__(self, folder: ExperimentFolder) -> None:
        self._folder = folder
        self._tallies: dict[tuple[int, str], RunTally] = {}

    def check(self) -> Stop | None:
        """Call it after each whole group of blocks."""
        folder, design = self._folder, self._folder.manifest.design
        if not design.early_stop or folder.is_finished:
            return None
        for key in folder.runs.keys() - self._tallies.keys():
            self._tallies[key] = RunReading(_open_finished_run(folder.path, folder.runs[key]), *key).tally
        reason = reason_to_stop(design, THINK_ONLY_STOPS.counts(self._tallies.values()), folder.checks)
        return Stop(blocks=len({block for block, _ in folder.runs}), reason=reason) if reason else None


def _open_finished_run(experiment: Path, run: FinishedRun) -> Recording:
    if not is_run_folder(experiment / run.folder):
        raise SwarmError(f"{experiment / run.folder} is missing or not a run folder, though the journal counts it.")
    return open_run(experiment / run.folder)


def _study_of_recordings(path: Path, decoder: Decoder | None) -> Study:
    recordings = list(tracked_across_proxies(open_recordings(path)))
    info = recordings[0].info if recordings else RunInfo()
    arm = Arm(name=info.kind, scripted=any(found.info.scripted for found in recordings), model=info.model or "")
    design = Design(arms=[arm], blocks=len(recordings))
    command = repeat_command(info if len(recordings) == 1 else RunInfo(), path)
    study = Study(printable(path.resolve().name), info.kind, design, printable(command), printable(str(path)))
    study.replay = read_replay(path) if is_replay(path) else None
    study.circumstances = circumstances([recording.info for recording in recordings])
    for block, recording in enumerate(recordings):
        reading = _add(study, recording, block, arm.name, decoder)
        if len(recordings) == 1:
            study.by_agent, study.tables = list(reading.by_agent.values()), recording.tables
    if not any(run.kinds for run in study.runs):
        raise SwarmError(f"{path} holds no attempts.")
    return study


def _add(study: Study, recording: Recording, block: int, arm: str, decoder: Decoder | None) -> RunReading:
    """The timeline is of the first run with a failure, the baseline's if it has one."""

    def interest(run: RunTally) -> tuple[bool, bool]:
        return run.total(lambda kind: kind.symptom in FAULTS) > 0, run.arm == study.design.baseline.name

    reading, shown = RunReading(recording, block, arm, decoder), study.timeline
    holder = next((run for run in study.runs if shown and (run.block, run.arm) == (shown.block, shown.arm)), None)
    if reading.timeline.spans and (holder is None or interest(reading.tally) > interest(holder)):
        study.timeline = reading.timeline
    study.runs.append(reading.tally)
    study.examples = reading.examples | study.examples
    study.info, study.outcomes = reading.info, study.outcomes + reading.outcomes
    notes = [f"{Path(recording.source).name}: {note}" if study.experiment else note for note in recording.notes]
    study.notes = list(dict.fromkeys(study.notes + notes))[:_MOST_NOTES]
    return reading
