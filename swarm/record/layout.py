"""The files of a run folder, and the lines in them. docs/reference/run-folder.md describes the format."""

from typing import Any, Self

import msgspec

from swarm.record.parts import Ref
from swarm.record.types import Attempt, Delivery, RunInfo, Trace, Unparsed
from swarm.wire import Api, Exchange, Reply

FORMAT = 1
SEGMENTED_FORMAT = 2
"""A proxy's folder that may have several segments, and attempts that are only counted."""

HEADER_FILE = "run.json"
ATTEMPTS_FILE = "attempts.jsonl"
PARTS_FILE = "parts.bin"
AGENTS_FILE = "agents.jsonl"
LOAD_FILE = "load.json"
GAPS_FILE = "gaps.json"
LOCK_FILE = ".lock"
SEGMENTS_FOLDER = "segments"
GROWING_FILES = (ATTEMPTS_FILE, PARTS_FILE, AGENTS_FILE)
OWN_NAMES = (HEADER_FILE, *GROWING_FILES, LOAD_FILE, GAPS_FILE, SEGMENTS_FOLDER)


class Header(msgspec.Struct):
    """The content of run.json."""

    format: int
    run: RunInfo


class Counted(msgspec.Struct, array_like=True):
    """A proxy's verdict on an attempt, with what its counts need."""

    symptom: str
    cause: str
    finish_reason: str | None
    chat_finish_reason: str | None
    prompt_tokens: int | None
    completion_tokens: int | None
    suspicions: tuple[str, ...] = ()
    model: str | None = None


class StoredAttempt(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The fields of an `Attempt` and its `Exchange` that a run folder and a bundle keep beside the bodies."""

    agent: str
    step: int
    retry: int
    api: Api
    status: int | None = None
    fault: str | None = None
    timed_out: bool = False
    retry_after: float | None = None
    started: float = 0.0
    first_byte: float | None = None
    ended: float = 0.0
    generated: str | None = None
    replayed: bool = False
    prompt_tail: str | None = None
    unparsed: Unparsed | None = None
    delivery: Delivery | None = None
    asked_by: str = ""

    @classmethod
    def of(cls, attempt: Attempt, exchange: Exchange, **others: Any) -> Self:
        return cls(**_fields(attempt, _OF_THE_ATTEMPT) | _fields(exchange, _OF_THE_EXCHANGE) | others)

    def attempt(self, reply: Reply) -> Attempt:
        return Attempt(reply=reply, started=self.started, ended=self.ended, **_fields(self, _OF_THE_ATTEMPT))

    def exchange(self, request: bytes, response: bytes) -> Exchange:
        return Exchange(request=request, response=response, **_fields(self, _OF_THE_EXCHANGE))


_OF_THE_EXCHANGE = [name for name in StoredAttempt.__struct_fields__ if name in Exchange.__struct_fields__]
_OF_THE_ATTEMPT = [name for name in StoredAttempt.__struct_fields__ if name not in _OF_THE_EXCHANGE]


def _fields(source: object, names: list[str]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


class AttemptLine(StoredAttempt, kw_only=True):
    """A line of attempts.jsonl. The bodies are in the parts file."""

    request: list[Ref]
    response: list[Ref]
    prompt_parts: list[int] = []
    """The positions in `response` of the parts that only echo the prompt. Judging skips them."""
    counted: Counted | None = None
    """Set where the bodies were not kept."""
    judged: Counted | None = None
    """Set where they were. Only the live page's history reads it: all else judges the bodies afresh."""
    trace: Trace | None = None
