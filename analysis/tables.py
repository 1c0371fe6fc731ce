"""Any experiment, export, run or imported record as pandas tables."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd
from matplotlib.figure import Figure

from analysis.comparison import Comparison, Contrast, Rate
from analysis.export import OutcomeRow, RunRow, columns_of, outcome_rows, run_rows
from analysis.plots import DESCRIPTIONS, draw
from analysis.report.document import issue_markdown
from analysis.report.findings import Findings, find
from analysis.sources import open_study, recordings_of
from analysis.tally import OUTCOMES, THINK_ONLY_STOPS, fate_of
from swarm.diagnose import judge_recording
from swarm.errors import UsageError
from swarm.validation import suggest

_PRIMARY = THINK_ONLY_STOPS.name


def load(path: str | PathLike[str]) -> "Results":
    """Open anything that `swarm report` opens. Bad input raises `swarm.errors.SwarmError`."""
    return Results(Path(path).expanduser())


class Results:
    """Each method gives a new table. `outcome` is one of the names that `swarm compare --outcome` takes."""

    def __init__(self, path: Path) -> None:
        self._path, self._study = path, open_study(path)

    @property
    def scripted(self) -> bool:
        """Whether the lab's scripted model answered, so that rates are inputs and not measurements."""
        return self._study.scripted

    def runs(self) -> pd.DataFrame:
        """A row for each run: the primary outcome, agents, load, and a column for each factor."""
        frame = _frame(run_rows(self._study), RunRow)
        frame.insert(4, "rate", frame["failures"] / frame["requests"])
        for factor in self._study.design.factors():
            levels = {arm.name: arm.levels.get(factor) for arm in self._study.design.arms}
            frame[f"factor_{factor}" if factor in frame else factor] = frame["arm"].map(levels)
        return frame

    def diagnoses(self) -> pd.DataFrame:
        """The number of attempts by run, symptom, cause, fate and suspicions."""
        return _frame(outcome_rows(self._study), OutcomeRow)

    def attempts(self) -> pd.DataFrame:
        """A row for each attempt. A compact export has none."""
        frame = pd.DataFrame(self._attempt_rows())
        frame["started"] = pd.to_datetime(frame["started"].astype(float), unit="s", utc=True)
        return frame

    def rates(self, outcome: str = _PRIMARY) -> pd.DataFrame:
        """Each arm's rate, with its interval from `low` to `high`."""
        return _frame(self._comparison(outcome).rates, Rate)

    def contrasts(self, outcome: str = _PRIMARY) -> pd.DataFrame:
        """Each arm against the baseline, as `swarm compare` gives it."""
        return _frame(self._comparison(outcome).contrasts, Contrast)

    def main_effects(self, outcome: str = _PRIMARY) -> pd.DataFrame:
        """Empty unless the design is factorial, like `interactions`."""
        return _frame(self._comparison(outcome).main_effects, Contrast)

    def interactions(self, outcome: str = _PRIMARY) -> pd.DataFrame:
        return _frame(self._comparison(outcome).interactions, Contrast)

    def findings(self) -> dict[str, Any]:
        """The content of findings.json."""
        return msgspec.json.decode(msgspec.json.encode(self._findings), type=dict[str, Any])

    def markdown(self) -> str:
        """The content of findings.md."""
        return issue_markdown(self._findings)

    def plot(self, name: str) -> Figure | None:
        """`rates`, `effects`, `causes`, `concurrency` or `timeline`. None if there is nothing to draw."""
        _require(name, DESCRIPTIONS, "plot")
        return draw(name, self._study, self._findings.deciding_outcome)

    @cached_property
    def _findings(self) -> Findings:
        return find(self._study)

    def _comparison(self, outcome: str) -> Comparison:
        _require(outcome, OUTCOMES, "outcome")
        return self._study.comparisons[outcome]

    def _attempt_rows(self) -> Iterator[dict[str, object]]:
        for block, arm, recording in recordings_of(self._path):
            for judged in judge_recording(recording):
                attempt, verdict, reply = judged.attempt, judged.verdict, judged.attempt.reply
                yield {
                    **{"block": block, "arm": arm} | _fields(attempt, "agent", "step", "retry"),
                    "started": attempt.started or None,
                    "seconds": attempt.ended - attempt.started if attempt.started else None,
                    **_fields(verdict, "symptom", "cause") | _fields(reply, "finish_reason"),
                    "think_only_stop": judged.is_think_only_stop,
                    "suspicions": " ".join(verdict.suspicions),
                    "fate": fate_of(judged),
                    "delivered": judged.delivered,
                    "repairs": " ".join(attempt.delivery.repairs) if attempt.delivery else "",
                    **_fields(reply.usage, "prompt_tokens", "completion_tokens"),
                }


def _fields(source: object, *names: str) -> dict[str, object]:
    return {name: getattr(source, name) for name in names}


def _require(name: str, known: Iterable[str], what: str) -> None:
    if name not in known:
        raise UsageError(f"There is no {what} `{name}`. {suggest(name, known)}")


def _frame(rows: Sequence[msgspec.Struct], kind: type[msgspec.Struct]) -> pd.DataFrame:
    columns = columns_of(kind) if "block" in kind.__struct_fields__ else list(kind.__struct_fields__)
    frame = pd.DataFrame([msgspec.structs.asdict(row) for row in rows], columns=columns)
    if "interval" in columns:
        intervals = frame.pop("interval")
        frame.insert(columns.index("interval"), "high", [high for _, high in intervals])
        frame.insert(columns.index("interval"), "low", [low for low, _ in intervals])
    return frame
