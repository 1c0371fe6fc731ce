"""The files of a run folder, and the lines in them. docs/reference/run-folder.md describes the format."""

import msgspec

from swarm.record.parts import Ref
from swarm.record.types import Delivery, RunInfo, Trace, Unparsed
from swarm.wire import Api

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


class AttemptLine(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A line of attempts.jsonl. The bodies are in the parts file."""

    agent: str
    step: int
    retry: int
    api: Api
    status: int | None = None
    fault: str | None = None
    retry_after: float | None = None
    started: float
    first_byte: float | None = None
    ended: float
    request: list[Ref]
    response: list[Ref]
    prompt_parts: list[int] = []
    """The positions in `response` of the parts that only echo the prompt. Judging skips them."""
    generated: str | None = None
    replayed: bool = False
    prompt_tail: str | None = None
    unparsed: Unparsed | None = None
    counted: Counted | None = None
    """Set where the bodies were not kept."""
    judged: Counted | None = None
    """Set where they were. Only the live page's history reads it: all else judges the bodies afresh."""
    delivery: Delivery | None = None
    asked_by: str = ""
    trace: Trace | None = None
