"""What the session logs of Claude Code and Codex have in common: JSON lines, with each reply spread over several."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from replay_formats.conversation import Json
from swarm.errors import SwarmError
from swarm.importers.files import File
from swarm.record import Attempt, Recording, RunInfo
from swarm.text import one_line
from swarm.wire import Exchange, Reply, RequestTerms, assemble
from swarm.wire.apis import WireApi
from swarm.wire.documents import encode, parse

MAX_LOG_BYTES = 2**30
NOT_KEPT = "[not kept in the log]"
NO_OUTCOME = "request(s) whose end the log does not show"

_PROBE_BYTES = 2**18
_ROW_OR_FIELD = re.compile(rb'\s*+.{0,3}\{|\s++"\w++": ')
# Unlike a fence or prose around a pasted log. A crash can leave zeros in place of a row.
_PART_OF_A_ROW = re.compile(rb'^\{|":|\}$|\0')


@dataclass
class LoggedTurn:
    """One request, as far as a log shows it."""

    agent: str
    started: float = 0.0
    ended: float = 0.0
    body: Json = field(default_factory=dict)
    """The reply as a unary body."""
    error: str | None = None
    status: int | None = None
    cut: str | None = None
    terms: RequestTerms | None = None
    follows_prompt: bool = False
    """The user spoke before it, so it is no retry."""
    is_torn: bool = False
    """A row that cannot be read may have been one of its own."""


@dataclass
class SessionLog:
    """The turns of one session, and what could not be read."""

    kind: str
    api: WireApi
    version: str | None = None
    turns: list[LoggedTurn] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)

    def rows(self, path: Path) -> Iterator[Json]:
        """The rows, with an empty one for each that is torn."""
        if path.stat().st_size > MAX_LOG_BYTES:
            raise SwarmError(f"{path} is over the limit of {MAX_LOG_BYTES >> 30} GB for a session log.")
        for line in File.at(path).json_lines():
            if row := parse(line.decode(errors="replace").encode()):
                yield row
            else:
                self.left_out["line(s) that are not whole JSON"] += 1
                if _PART_OF_A_ROW.search(line):
                    yield {}

    def as_recording(self, path: Path) -> Recording:
        attempts = list(self._attempts())
        notes = [f"Left out of {path}: {count:,} {what}." for what, count in self.left_out.items() if count]
        if not attempts:
            raise SwarmError(" ".join([f"{path} is a log of {self.kind}, with no reply that can be judged.", *notes]))
        if any(_is_silent(attempt.reply) for attempt in attempts):
            notes.append(no_raw_tokens(self.kind))
        info = RunInfo(
            kind=self.kind,
            created=attempts[0].started,
            model=next((attempt.reply.model for attempt in attempts if attempt.reply.model), None),
            settings={"client_version": one_line(self.version)} if self.version else {},
        )
        return Recording(source=str(path), info=info, attempts=lambda: attempts, notes=notes)

    def _attempts(self) -> Iterator[Attempt]:
        latest: dict[str, Attempt] = {}
        for turn in self.turns:
            step = retry = 0
            if last := latest.get(turn.agent):
                is_retry = (last.reply.cut or not last.reply.has_answer) and not turn.follows_prompt
                step, retry = (last.step, last.retry + 1) if is_retry else (last.step + 1, 0)
            if (reply := self._reply(turn)) is None:
                self.left_out["reply(s) in a form that swarm cannot read"] += 1
                continue
            if turn.is_torn and _is_silent(reply):
                self.left_out["reply(s) whose text or call may have been in a torn line"] += 1
                continue
            started = turn.started or turn.ended
            latest[turn.agent] = Attempt(
                reply=reply,
                agent=turn.agent,
                step=step,
                retry=retry,
                started=started,
                ended=max(started, turn.ended),
                terms=turn.terms,
            )
            yield latest[turn.agent]

    def _reply(self, turn: LoggedTurn) -> Reply | None:
        if turn.error:
            return Reply(status=turn.status, error=one_line(turn.error, 600))
        reply = assemble(Exchange(api=self.api.name, request=b"", response=encode(turn.body), status=200))
        if reply.cut or reply.error:
            return None
        # A log has the client's own shape, and not the server's.
        reply.shape_faults = []
        reply.cut, reply.streamed = turn.cut and one_line(turn.cut, 600), True
        return reply


def no_raw_tokens(client: str) -> str:
    return (
        f"The records of {client} hold no raw tokens, so they cannot show whether the model or the server is at fault. "
        f"To settle it, point {client} at: swarm proxy --upstream URL --port 8001 --out DIR"
    )


def has_mark(path: Path, mark: re.Pattern[bytes]) -> bool:
    """Whether `mark` is in a line of JSON near a file's start. A fence or prose may come before it."""
    with path.open("rb") as file:
        head = file.read(_PROBE_BYTES)
    return any(_ROW_OR_FIELD.match(line) and mark.search(line) for line in head.splitlines())


def time_of(row: Json) -> float:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(str(row.get("timestamp"))).timestamp()
    return 0.0


def count_at(usage: Json, key: str) -> int:
    return count if isinstance(count := usage.get(key), int) else 0


def _is_silent(reply: Reply) -> bool:
    return not (reply.has_answer or reply.error or reply.cut)
