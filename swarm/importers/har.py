"""Read the model requests in a HAR file. Headers and addresses are never kept, since they hold keys."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import msgspec

from swarm.errors import SwarmError
from swarm.importers.pasted.curl import CurlTransfer
from swarm.importers.pasted.replies import FoundReplies, read_transfer
from swarm.wire.apis import APIS
from swarm.wire.secrets import secrets_in

HAR_START = re.compile(r'\s*\{\s*"log"\s*:\s*\{')

_ROUTES = (*(api.route for api in APIS.values()), "/api/chat", "/api/generate")
_CANCELLED = re.compile("ABORTED|cancel", re.IGNORECASE)


class _Named(msgspec.Struct):
    name: str = ""
    value: str = ""


class _Content(msgspec.Struct):
    text: str | None = None
    encoding: str | None = None
    size: float | None = None

    @property
    def data(self) -> bytes:
        return base64.b64decode(self.text or "") if self.encoding == "base64" else (self.text or "").encode()


class _HarRequest(msgspec.Struct, rename="camel"):
    url: str = ""
    method: str = "POST"
    headers: list[_Named] = []
    query_string: list[_Named] = []
    post_data: _Content | None = None

    @property
    def asks_a_model(self) -> bool:
        """Other services have a route named `messages` too."""
        path, body = self.url.partition("?")[0].rstrip("/"), self.post_data or _Content()
        is_certain = path.endswith("/completions") or not body.text or b'"model"' in body.data
        return self.method == "POST" and path.endswith(_ROUTES) and is_certain

    @property
    def keys(self) -> tuple[str, ...]:
        return secrets_in((each.name, each.value) for each in self.headers + self.query_string)


class _HarResponse(msgspec.Struct):
    status: int = 0
    content: _Content = msgspec.field(default_factory=_Content)
    error: str | None = msgspec.field(default=None, name="_error")


class _HarEntry(msgspec.Struct, rename="camel"):
    request: _HarRequest
    response: _HarResponse = msgspec.field(default_factory=_HarResponse)
    started_date_time: str = ""
    time: float | None = None


class _HarLog(msgspec.Struct):
    entries: list[_HarEntry]


class _Har(msgspec.Struct):
    log: _HarLog


class SavedCall(NamedTuple):
    """A request, with what was found of its reply."""

    found: FoundReplies
    request: bytes = b""
    started: float = 0.0
    ended: float = 0.0
    keys: tuple[str, ...] = ()
    """The API keys that were sent, which nothing else may hold."""


def read_har(text: str) -> Iterator[SavedCall]:
    """The entries that ask a model for a reply."""
    try:
        entries = msgspec.json.decode(text, type=_Har, strict=False).log.entries
    except (ValueError, RecursionError) as error:
        raise SwarmError(f"it is not a whole HAR file ({error})") from None
    for entry in entries:
        try:
            if entry.request.asks_a_model:
                yield _read_entry(entry)
        except ValueError:
            yield SavedCall(FoundReplies(refusals=["an entry's base64 is damaged"]))


def _read_entry(entry: _HarEntry) -> SavedCall:
    response, found, keys = entry.response, FoundReplies(is_original=True), entry.request.keys
    body, size = response.content.data, response.content.size or 0
    fault = response.error if response.error and not _CANCELLED.search(response.error) else None
    if response.status or fault:
        text = body.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
        transfer = CurlTransfer(text, response.status or None, fault)
        read_transfer(transfer, found)
    # A browser cuts long bodies short, and a page may cancel its own request.
    is_partial = size > len(body) or response.error
    if is_partial and not fault and any(reply.cut for _, reply in found.replies):
        found = FoundReplies(refusals=["an entry was cancelled, or its body was not saved whole"])
    if not (found.replies or found.refusals or body):
        found.refusals.append("an entry was saved without its reply's body")
    started = 0.0
    with suppress(ValueError, OverflowError):
        started = datetime.fromisoformat(entry.started_date_time).timestamp()
    request = (entry.request.post_data or _Content()).data
    return SavedCall(found, request, started, started and started + max(0, entry.time or 0) / 1000, keys)
