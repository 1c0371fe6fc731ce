"""Write a run folder. Everything is appended and flushed, so a killed run keeps what it had finished."""

import json
import os
import time
from contextlib import ExitStack, suppress
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import msgspec
from msgspec.structs import replace

from swarm.errors import SwarmError
from swarm.record import layout
from swarm.record.parts import PartWriter, Ref
from swarm.record.private import open_private, private_folder
from swarm.record.types import AgentOutcome, Attempt, ClientLoad, ProxyVerdict, RunInfo
from swarm.wire import Api, Exchange, Reply, assemble
from swarm.wire.apis import APIS
from swarm.wire.redaction import redact, redact_exchange, redact_text

# Each of these values begins as it did in the last request, whatever comes before it.
_REPEATED_IN_REQUESTS = (b'"messages":', b'"input":', b'"tools":', b'"instructions":', b'"prompt":', b'"system":')


class Piece(NamedTuple):
    """A body is cut where its repeated content begins. Its pieces always add up to it, whatever it holds."""

    data: memoryview
    repeats: bool = False
    """Other bodies probably have a piece that begins alike."""
    is_prompt: bool = False
    """It echoes the prompt, and the reply is valid JSON without it."""


def split_request(body: bytes) -> list[Piece]:
    """Cut a request at its history, its tools and its instructions."""
    cuts = sorted({0, len(body), *(max(0, body.find(key)) for key in _REPEATED_IN_REQUESTS)})
    return [Piece(memoryview(body)[start:end], repeats=True) for start, end in pairwise(cuts)]


def split_reply(body: bytes, api: Api) -> list[Piece]:
    """Cut out of a reply what it echoes of its request."""
    view, pieces, position = memoryview(body), [], 0
    for match in APIS[api].echoes(body):
        for name in match.re.groupindex:
            start, end = match.span(name)
            if start < end:
                is_prompt = name.startswith("prompt") and match["prompt_ids"] is not None
                pieces += [Piece(view[position:start]), Piece(view[start:end], True, is_prompt)]
                position = end
    return [*pieces, Piece(view[position:])]


def refuse_used_folder(folder: Path) -> None:
    """Raise now what `RunWriter` would raise later."""
    if (folder / layout.ATTEMPTS_FILE).exists():
        raise _already_used(folder)


def _already_used(folder: Path) -> SwarmError:
    return SwarmError(f"{folder} already holds a run. Give --out a new folder.")


class RunWriter:
    """A new run folder. Use it with `with`. `secrets` are removed from all that it stores."""

    def __init__(
        self, folder: Path, info: RunInfo, secrets: tuple[str, ...] = (), *, format: int = layout.FORMAT
    ) -> None:
        self.folder = folder
        self.secrets = secrets
        self.info = replace(info, created=info.created or time.time(), swarm_version=version("swarm"))
        refuse_used_folder(folder)
        private_folder(folder, layout.OWN_NAMES)
        self.attempts = self._line_bytes = 0
        # Without its header a folder could be neither read nor written again, so a failed start leaves no file.
        with ExitStack() as undo, ExitStack() as files:

            def create(name: str) -> BinaryIO:
                try:
                    # Exclusive creation settles which of two commands gets the folder.
                    file = files.enter_context(open_private(folder / name, "xb"))
                except FileExistsError:
                    raise _already_used(folder) from None
                undo.callback((folder / name).unlink)
                return file

            self._attempts, self._parts_file, self._agents = map(create, layout.GROWING_FILES)
            header = create(layout.HEADER_FILE)
            self._write(header, msgspec.json.format(_encode(layout.Header(format, self.info))))
            self._files = files.pop_all()
            undo.pop_all()
        self._parts = PartWriter(self._parts_file)
        self._identities = {path: path.stat() for path in (folder / layout.ATTEMPTS_FILE, folder / layout.PARTS_FILE)}

    @property
    def size(self) -> int:
        """The bytes written so far."""
        return self._line_bytes + self._parts_file.tell()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        # All was flushed as it was written, so an error here repeats one that was already raised.
        with suppress(OSError):
            self._files.close()

    def add_attempt(self, exchange: Exchange, *, agent: str, step: int, retry: int, generated: str | None) -> None:
        """Store one attempt. `generated` is its raw tokens as text."""
        reply = assemble(exchange) if self.secrets else Reply()
        self.add(Attempt(reply=reply, agent=agent, step=step, retry=retry, generated=generated), exchange)

    def add(
        self, attempt: Attempt, exchange: Exchange, verdict: ProxyVerdict | None = None, secrets: tuple[str, ...] = ()
    ) -> None:
        """Store an exchange, with the place and the evidence of its attempt. `secrets` are those of its headers."""
        exchange, secrets = redact_exchange(exchange, attempt.reply, (*self.secrets, *secrets))
        reply_pieces = split_reply(exchange.response, exchange.api)
        try:
            request, response = self._store(split_request(exchange.request)), self._store(reply_pieces)
            # The parts reach the file before the line that refers to them.
            self._parts_file.flush()
        except OSError as error:
            raise self._cannot_write(error) from None
        line = layout.AttemptLine.of(attempt, exchange, request=request, response=response, trace=attempt.trace)
        line.prompt_parts = [index for index, piece in enumerate(reply_pieces) if piece.is_prompt]
        line.judged = verdict and _counted(attempt.reply, verdict, secrets)
        self._add_line(line, secrets)

    def add_verdict(
        self, attempt: Attempt, exchange: Exchange, verdict: ProxyVerdict, secrets: tuple[str, ...] = ()
    ) -> None:
        """Store an attempt's place and verdict, and none of its words."""
        secrets = (*self.secrets, *secrets)
        line = layout.AttemptLine.of(attempt, exchange, request=[], response=[], trace=attempt.trace)
        line.fault = line.generated = line.prompt_tail = None
        line.counted = _counted(attempt.reply, verdict, secrets)
        line.delivery = line.delivery and replace(line.delivery, text=None, calls=())
        self._add_line(line, secrets)

    def add_outcome(self, outcome: AgentOutcome) -> None:
        self._write(self._agents, _encode(outcome))

    def finish(self, load: ClientLoad) -> None:
        """Store the load that was reached. It also marks the run as having reached its end."""
        self._write(self._files.enter_context(open_private(self.folder / layout.LOAD_FILE)), _encode(load))

    def is_in_place(self) -> bool:
        """Whether the files that it writes to are still those of its folder."""
        try:
            return all(os.path.samestat(path.stat(), identity) for path, identity in self._identities.items())
        except OSError:
            return False

    def _add_line(self, line: layout.AttemptLine, secrets: tuple[str, ...]) -> None:
        self._write(self._attempts, _encode(line), secrets)
        self.attempts += 1

    def _store(self, pieces: list[Piece]) -> list[Ref]:
        return [(self._parts.add_shared if piece.repeats else self._parts.add)(piece.data) for piece in pieces]

    def _write(self, file: BinaryIO, document: bytes, secrets: tuple[str, ...] = ()) -> None:
        try:
            self._line_bytes += file.write(redact(document, secrets or self.secrets) + b"\n")
            file.flush()
        except OSError as error:
            raise self._cannot_write(error) from None

    def _cannot_write(self, error: OSError) -> SwarmError:
        return SwarmError(f"Cannot write to {self.folder}: {error.strerror}. The attempts so far stay readable.")


def _counted(reply: Reply, verdict: ProxyVerdict, secrets: tuple[str, ...]) -> layout.Counted:
    # The finish reason and the model's name are a stranger's text, and may be long or hold a secret.
    finish_reason, model = (
        text and redact_text(text, secrets)[:longest]
        for text, longest in ((reply.finish_reason, 40), (verdict.model or reply.model, 200))
    )
    tokens = reply.usage.prompt_tokens, reply.usage.completion_tokens
    return layout.Counted(*verdict[:2], finish_reason, reply.chat_finish_reason, *tokens, verdict.suspicions, model)


def _encode(record: msgspec.Struct) -> bytes:
    try:
        return msgspec.json.encode(record)
    except UnicodeEncodeError:
        # Half a surrogate pair, which msgspec neither writes nor reads.
        return json.dumps(msgspec.to_builtins(record), ensure_ascii=False).encode(errors="replace")
