"""Read the replies that a user saved or pasted: a file, or a folder that also holds the request."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec

from swarm.errors import SwarmError
from swarm.importers.files import read_text
from swarm.importers.har import HAR_START, SavedCall, read_har
from swarm.importers.pasted.curl import keys_in
from swarm.importers.pasted.replies import find_replies
from swarm.record.types import Attempt, Recording, RunInfo
from swarm.wire import Exchange, Reply, assemble, read_terms
from swarm.wire.apis import api_of_request
from swarm.wire.documents import parse
from swarm.wire.redaction import redact_exchange

REQUEST_FILE = "request.json"
FORMS = (
    "a run folder, a reply (as JSON, an event stream, curl's output, an SDK's printed object or a fragment from jq), "
    "a HAR file, a mini-swe-agent trajectory, a session log of Claude Code or Codex, "
    "or kimi-code's records (a record folder, a home, a wire.jsonl or an export zip)"
)
"""All that `swarm inspect` reads, for the message that refuses anything else."""

_REPLY_FILES = ("response.sse", "response.json", "response.txt")
_HEAD_BYTES = 2**16
_FIRST_TELLING_KEY = re.compile(
    r"""["'](?:(?P<of_a_request>messages|input|trajectory_format)|choices|object|error|role|message|done)["']\s*:"""
)


def is_capture(path: Path) -> bool:
    """Whether `path` looks like saved replies, or a folder with one."""
    if path.is_dir():
        return _reply_file(path) is not None
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        head = file.read(_HEAD_BYTES)
    if path.name in _REPLY_FILES or path.suffix in (".sse", ".har") or HAR_START.match(head):
        return True
    if head.lstrip().startswith("{") and (key := _FIRST_TELLING_KEY.search(head)) and key["of_a_request"]:
        return False
    found = find_replies(head)
    return bool(found.replies or found.refusals)


def open_capture(path: Path) -> Recording:
    """Open a capture as a recording, with one attempt for each reply that can be judged."""
    reply_file = _reply_file(path) if path.is_dir() else path
    if reply_file is None:
        raise SwarmError(f"{path} holds none of {', '.join(_REPLY_FILES)}.")
    calls = _read_calls(reply_file)
    attempts = list(_attempts(calls))
    refusals = Counter(refusal for call in calls for refusal in call.found.refusals)
    if not attempts:
        if not refusals:
            emptiness = "" if reply_file.stat().st_size else f" {reply_file.name} is empty."
            raise SwarmError(f"{path} is not {FORMS}.{emptiness}")
        raise SwarmError(f"{path} gets no verdict: {'; '.join(refusals)}. Give the whole of {FORMS}.")
    notes = list(dict.fromkeys(note for call in calls for note in call.found.gaps + call.found.notes))
    notes += [f"Left out of {path}: {refusal} ({count:,})." for refusal, count in refusals.items()]
    info = RunInfo(kind="capture", model=next((each.reply.model for each in attempts if each.reply.model), None))
    return Recording(source=str(path), info=info, attempts=lambda: attempts, notes=notes)


def _read_calls(reply_file: Path) -> list[SavedCall]:
    text, request_file = read_text(reply_file, "a capture"), reply_file.with_name(REQUEST_FILE)
    has_request = reply_file.name in _REPLY_FILES and request_file.is_file()
    request = read_text(request_file, "a request").encode() if has_request else b""
    try:
        if reply_file.suffix == ".har" or HAR_START.match(text):
            return list(read_har(text))
        found = find_replies(text, is_original=has_request and reply_file.suffix != ".txt")
    except SwarmError as error:
        raise SwarmError(f"{reply_file} cannot be read: {error}.") from None
    # A server may have refused the request for the very fault.
    if has_request and not all(reply.error for _, reply in found.replies):
        _check_request(request, request_file)
    return [SavedCall(found, request, keys=keys_in(text[:_HEAD_BYTES]))]


def _check_request(request: bytes, file: Path) -> None:
    """Verdicts depend on the request, so one that cannot be read must not pass for a missing one."""
    try:
        problem = None if isinstance(json.loads(request), dict) else "it is not an object"
    except (ValueError, RecursionError) as error:
        problem = str(error)
    if problem:
        raise SwarmError(f"{file} is not a request's JSON body: {problem}. Mend it, or remove it to judge without it.")


def _attempts(calls: list[SavedCall]) -> Iterator[Attempt]:
    """A failed request that is sent again unchanged is a retry."""
    step, retry, failed = -1, 0, b""
    for call in calls:
        for exchange, reply in call.found.replies:
            step, retry = (step, retry + 1) if failed and failed == call.request else (step + 1, 0)
            is_answer = not (reply.error or reply.cut) and reply.has_answer
            failed = b"" if is_answer else call.request
            yield _attempt(call, exchange, reply, step, retry)


def _attempt(call: SavedCall, exchange: Exchange, reply: Reply, step: int, retry: int) -> Attempt:
    exchange = msgspec.structs.replace(exchange, request=call.request, started=call.started, ended=call.ended)
    body, (exchange, _) = exchange.response, redact_exchange(exchange, reply, call.keys)
    if exchange.response != body:
        reply = assemble(exchange)
    # An error's body does not tell which API was asked.
    if reply.error and not reply.streamed and (api := api_of_request(parse(call.request))):
        exchange.api = api.name
    return Attempt(
        reply=reply,
        step=step,
        retry=retry,
        started=call.started,
        ended=call.ended,
        # A part of a reply cannot be held against the request.
        terms=None if call.found.gaps else read_terms(exchange),
        exchange=lambda: exchange,
    )


def _reply_file(folder: Path) -> Path | None:
    return next((folder / name for name in _REPLY_FILES if (folder / name).is_file()), None)
