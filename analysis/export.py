"""The compact export of an experiment: its counts, with no request bodies.

experiment.json, journal.jsonl   as in the experiment's folder
runs.csv                         a row for each run. It is also a counts file for `swarm compare`.
outcomes.csv                     attempts by run, symptom, cause, fate and suspicions
sample.json                      one run's timeline, and one failure of each cause
"""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from analysis.experiment_folder import JOURNAL, is_experiment, read_json, write_manifest
from analysis.study import Study
from analysis.tally import THINK_ONLY_STOPS, AttemptKind, Example, RunFacts, RunTally, Timeline
from swarm.errors import SwarmError, UsageError
from swarm.record.private import private_folder, private_opener, write_private

RUNS = "runs.csv"
OUTCOMES = "outcomes.csv"
SAMPLE = "sample.json"
# A spreadsheet runs a cell that starts so, unless an apostrophe comes first.
_LIKE_A_FORMULA = re.compile(r"'*[=+\-@\t\r]")

Row = TypeVar("Row", bound=msgspec.Struct)


class RunRow(RunFacts, kw_only=True):
    failures: int
    requests: int


class OutcomeRow(AttemptKind, frozen=True, kw_only=True):
    block: int
    arm: str
    attempts: Annotated[int, msgspec.Meta(ge=1)]


class _StoredExample(Example, frozen=True, kw_only=True):
    """Some stored exports have these two in place of the panels."""

    generated: str | None = None
    received: str | None = None

    def current(self) -> Example:
        texts = {"The model generated": self.generated, "The client received": self.received}
        panels = self.panels or {title: text for title, text in texts.items() if text is not None}
        return msgspec.structs.replace(_convert(self, Example), panels=panels)


class _Sample(msgspec.Struct, kw_only=True):
    notes: list[str]
    examples: list[_StoredExample]
    timeline: Timeline | None


def run_rows(study: Study) -> list[RunRow]:
    return [_convert(run, RunRow, **THINK_ONLY_STOPS.count(run)._asdict()) for run in _in_order(study)]


def outcome_rows(study: Study) -> list[OutcomeRow]:
    return [
        _convert(kind, OutcomeRow, block=run.block, arm=run.arm, attempts=attempts)
        for run in _in_order(study)
        for kind, attempts in run.kinds.most_common()
    ]


def columns_of(kind: type[msgspec.Struct]) -> list[str]:
    leading = [name for name in ("block", "arm", "failures", "requests") if name in kind.__struct_fields__]
    return list(dict.fromkeys([*leading, *kind.__struct_fields__]))


def is_export(path: Path) -> bool:
    return is_experiment(path) and (path / OUTCOMES).is_file()


def write_export(study: Study, path: Path) -> None:
    """Write to a new or empty folder, or over an earlier export."""
    if not (folder := study.experiment):
        raise UsageError("Only an experiment has a compact export.")
    private_folder(path, [OUTCOMES] if is_export(path) else [])
    if any(path.iterdir()) and not is_export(path):
        raise SwarmError(f"{path} is not empty and is not an earlier export. Export to a new folder.")
    events = [*folder.checks.values(), *folder.runs.values(), *folder.failures, *filter(None, [folder.stop])]
    write_manifest(path, folder.manifest)
    _write_rows(path / OUTCOMES, OutcomeRow, outcome_rows(study))
    _write_rows(path / RUNS, RunRow, run_rows(study))
    write_private(path / JOURNAL, msgspec.json.Encoder().encode_lines(events))
    sample = {"notes": study.notes, "examples": list(study.examples.values()), "timeline": study.timeline}
    write_private(path / SAMPLE, msgspec.json.encode(sample) + b"\n")


def read_export(path: Path, study: Study) -> None:
    """Fill in a study whose manifest and journal have been read."""
    finished = study.experiment.runs if study.experiment else {}
    runs = {(row.block, row.arm): _convert(row, RunTally) for row in _read_rows(path / RUNS, RunRow)}
    outcomes = list(_read_rows(path / OUTCOMES, OutcomeRow))
    if runs.keys() != finished.keys() or any((row.block, row.arm) not in runs for row in outcomes):
        raise SwarmError(f"The files in {path} do not list the same runs. Export the experiment again.")
    for outcome in outcomes:
        runs[outcome.block, outcome.arm].kinds[_convert(outcome, AttemptKind)] += outcome.attempts
    for key, run in finished.items():
        runs[key].server_load = run.load
        study.runs.append(runs[key])
    sample = read_json(path / SAMPLE, _Sample)
    study.notes, study.timeline = sample.notes, sample.timeline
    study.examples = {example.cause: example.current() for example in sample.examples}


def _convert(source: msgspec.Struct, kind: type[Row], **more: Any) -> Row:
    """A `kind` of the fields that it shares with `source`."""
    return kind(**{name: getattr(source, name) for name in kind.__struct_fields__ if hasattr(source, name)}, **more)


def _in_order(study: Study) -> list[RunTally]:
    """The baseline comes first, as in any counts file."""
    return [run for runs in study.runs_by_arm().values() for run in sorted(runs, key=lambda run: run.block)]


def _write_rows(file: Path, kind: type[Row], rows: Sequence[Row]) -> None:
    with open(file, "w", encoding="utf-8", newline="", opener=private_opener) as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(columns := columns_of(kind))
        writer.writerows([_to_cell(getattr(row, name)) for name in columns] for row in rows)


def _read_rows(file: Path, kind: type[Row]) -> Iterator[Row]:
    with file.open(encoding="utf-8-sig", newline="") as stream:
        reader = csv.DictReader(stream, restkey="surplus")
        try:
            for row in reader:
                if cells := {name: _from_cell(cell) for name, cell in row.items() if cell}:
                    yield msgspec.convert(cells, kind, strict=False)
        except (msgspec.ValidationError, UnicodeDecodeError, csv.Error) as error:
            raise SwarmError(f"{file} is damaged at line {reader.line_num}: {error}") from None


def _to_cell(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _LIKE_A_FORMULA.match(value) else value


def _from_cell(cell: Any) -> Any:
    return cell.removeprefix("'") if isinstance(cell, str) and _LIKE_A_FORMULA.match(cell) else cell
