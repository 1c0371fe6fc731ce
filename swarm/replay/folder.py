"""A replay's folder: a run folder of the endpoint's replies, with what they are compared to.

`traffic.json` lists the requests and the recorded replies. `baseline/` is the run folder of a baseline's replies. In
both run folders an attempt's agent is its request's name, and `requests/` has the requests that failed there.
"""

from dataclasses import replace
from pathlib import Path
from typing import Self

import msgspec

from swarm.diagnose import JudgedAttempt, judge_attempt, judge_recording
from swarm.record import is_run_folder, open_run
from swarm.render.attempt import panels
from swarm.replay.traffic import is_unanswered
from swarm.validation import convert
from swarm.wire.documents import parse

TRAFFIC_FILE, BASELINE_FOLDER = "traffic.json", "baseline"
_LONGEST_FIELD = 400


class Answer(msgspec.Struct, frozen=True, kw_only=True):
    """What the comparison needs of one reply."""

    symptom: str
    cause: str
    has_tokens: bool
    needs_tokens: bool
    """Only its raw tokens show that it failed."""
    tokens: int | None
    seconds: float | None
    shown: str

    @classmethod
    def of(cls, judged: JudgedAttempt) -> Self | None:
        """None if the server gave no answer."""
        attempt, verdict = judged.attempt, judged.verdict
        if is_unanswered(attempt.reply):
            return None
        return cls(
            symptom=verdict.symptom,
            cause=verdict.cause,
            has_tokens=attempt.generated is not None,
            needs_tokens=verdict.symptom != "ok" and judge_attempt(replace(attempt, generated=None)).symptom == "ok",
            tokens=attempt.reply.usage.completion_tokens,
            seconds=attempt.ended - attempt.started if attempt.started else None,
            shown="\n\n".join(f"{panel.title}:\n{panel.as_text(_LONGEST_FIELD)}" for panel in panels(attempt)),
        )

    def fails_beside(self, other: "Answer") -> bool:
        """A fault that could not have been seen in the other reply does not count."""
        return self.symptom != "ok" and (other.has_tokens or not self.needs_tokens)


class Sample(msgspec.Struct, kw_only=True):
    """The content of traffic.json."""

    conversations: list[dict[str, tuple[str, Answer | None]]]
    """In the order of replay. For each request's name, its API and its recorded reply."""
    left_out: dict[str, int]
    has_baseline: bool
    is_biased: bool
    concurrency: int
    margin: float
    engine: str | None = None
    """The endpoint's, where it is known."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        return convert(parse((folder / TRAFFIC_FILE).read_bytes()), cls, f"{folder / TRAFFIC_FILE} is damaged")


def is_replay(path: Path) -> bool:
    return (path / TRAFFIC_FILE).is_file() and is_run_folder(path)


def request_file(folder: Path, name: str) -> Path:
    return folder / "requests" / f"{name}.json"


def read_answers(folder: Path) -> dict[str, Answer | None]:
    """The last reply to each request, judged afresh."""
    replies = judge_recording(open_run(folder)) if is_run_folder(folder) else ()
    return {judged.attempt.agent: Answer.of(judged) for judged in replies}
