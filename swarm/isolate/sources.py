"""Find the requests to replay in what the user gave."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from replay_formats import BodyError, read_body
from swarm.diagnose import INFRASTRUCTURE, judge_recording
from swarm.errors import SwarmError
from swarm.formats.tokenizer import Decoder
from swarm.importers.capture import REQUEST_FILE, is_capture, open_capture
from swarm.importers.detect import open_recordings
from swarm.importers.mini_swe import is_trajectory
from swarm.isolate.request import RawRequest
from swarm.isolate.trials import REFUSALS, FailureKind, failure_of
from swarm.record import Attempt
from swarm.text import one_line
from swarm.wire.apis import AGENT_APIS, CHAT, api_of_request
from swarm.wire.documents import Json, encode, member, parse
from swarm.wire.redaction import redact
from swarm.wire.secrets import take_secrets

MAX_REQUEST_BYTES = 64 * 2**20
MOST_REQUESTS = 4

# Batch files and loggers put the body under one of these.
_WRAPPERS = ("body", "request", "json")
# An SDK's arguments that never were part of the body. Some hold keys.
_NOT_BODY = ("extra_body", "extra_headers", "extra_query", "headers", "api_key", "api_base", "base_url", "timeout")


@dataclass(frozen=True)
class Source:
    """The requests to try, the likeliest to fail first."""

    requests: Sequence[RawRequest]
    notes: list[str] = field(default_factory=list)

    @property
    def model(self) -> str | None:
        return self.requests[0].body.get("model")


def open_source(
    path: Path, decoder: Decoder | None = None, secrets: tuple[str, ...] = (), api: str | None = None
) -> Source:
    """Read a request, or the failed requests of any record that `swarm inspect` reads. `secrets` are taken out.

    `api` is that of a request in a file. A record knows its own.
    """
    file = path / REQUEST_FILE if path.is_dir() else path
    if file.is_file() and _is_request_file(file):
        if file.stat().st_size > MAX_REQUEST_BYTES:
            raise SwarmError(f"{file} is over the limit of {MAX_REQUEST_BYTES >> 20} MB for a request.")
        return _source([_request(_parse(file.read_bytes(), file, secrets), file, api or _api_beside(file))], [])
    steps = _failed_attempts(path, decoder)
    exchanges = (sent for each in steps if (sent := each.exchange()) and sent.request and sent.api in AGENT_APIS)
    requests = [
        _request(_parse(each.request, path, secrets), path, each.api) for each in islice(exchanges, MOST_REQUESTS)
    ]
    if not requests:
        raise SwarmError(
            f"{path} holds {'no request of its failed attempts' if steps else 'no failed attempt'}. Give a request as "
            "a JSON file, or record the client with `swarm proxy --no-repairs --out DIR`."
        )
    chosen = f"Of {len(steps)} failed steps, {len(requests)} were replayed in turn until one failed again."
    return _source(requests, [chosen] if len(requests) > 1 else [])


def _api_beside(file: Path) -> str | None:
    """A plain Messages request is also a Chat Completions one. The reply that was saved with it tells which."""
    if file.name != REQUEST_FILE or not is_capture(file.parent):
        return None
    with suppress(SwarmError):
        exchanges = (attempt.exchange() for attempt in open_capture(file.parent).attempts())
        return next((each.api for each in exchanges if each and each.api in AGENT_APIS and each.api != CHAT.name), None)
    return None


def _is_request_file(file: Path) -> bool:
    is_record = file.suffix == ".zip" or file.name == "wire.jsonl" or is_trajectory(file) or is_capture(file)
    return file.name == REQUEST_FILE or not is_record


def _parse(data: bytes, where: Path, secrets: tuple[str, ...]) -> Json:
    try:
        # `parse` would not say where the JSON breaks.
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise SwarmError(f"{where} is not one JSON request: {one_line(str(error))}.") from None
    if not isinstance(document, dict):
        raise SwarmError(f"{where} is not a request. Give the whole body: an object with `messages` or `input`.")
    blanked, own_secrets = take_secrets(encode(document))
    return parse(redact(blanked, (*secrets, *own_secrets)))


def _request(document: Json, where: Path, api: str | None = None) -> RawRequest:
    """Without `api`, the body's shape tells."""
    bodies = [document, *(member(document, key) for key in _WRAPPERS)]
    body = next((body for body in bodies if body.keys() & {"messages", "input"}), document)
    body = body | member(body, "extra_body")
    if isinstance(body.get("input"), str):
        body["input"] = [{"role": "user", "content": body["input"]}]
    wire = AGENT_APIS[api] if api else api_of_request(body) or CHAT
    try:
        read_body(body, wire.form)
    except BodyError as error:
        raise SwarmError(f"{where}: {one_line(str(error))}.") from None
    request = RawRequest(wire.name, body).without(*_NOT_BODY).without_token_fields()
    if not request.history:
        raise SwarmError(f"{where}: the request holds no message.")
    return request


def _source(requests: list[RawRequest], notes: list[str]) -> Source:
    if any(request.body.get("seed") is not None for request in requests):
        notes.append("The request's `seed` was left out, since it would make every replay the same.")
    return Source([request.without("seed") for request in requests], notes)


def _failed_attempts(path: Path, decoder: Decoder | None) -> list[Attempt]:
    """The last failure of each step, since only its request holds what the earlier ones left in the history.

    The commonest kind of failure comes first, and in it the steps that failed most often. A lone reply counts as
    failed whatever it shows, since a lost call shows only in raw tokens.
    """
    last: dict[object, tuple[FailureKind, Attempt]] = {}
    failures, first_two = Counter[object](), list[Attempt]()
    for recording in open_recordings(path):
        for judged in judge_recording(recording, decoder):
            first_two = [*first_two, judged.attempt][:2]
            if (failure := failure_of(judged)) and (failure.symptom not in INFRASTRUCTURE or failure.cause in REFUSALS):
                step = recording.source, judged.attempt.agent, judged.attempt.step
                last[step], failures[step] = (failure, judged.attempt), failures[step] + 1
    kinds = Counter(kind for kind, _ in last.values())
    steps = sorted(last, key=lambda step: (kinds[last[step][0]], failures[step]), reverse=True)
    return first_two if len(first_two) == 1 else [last[step][1] for step in steps]
