"""One HTTP request and its reply, as the bytes that crossed the wire."""

from typing import TypeAlias

import msgspec

Api: TypeAlias = str
"""The name of a `WireApi`."""

CLIENT_LEFT = "the client left"
"""The fault of an exchange that the client gave up, whether or not its reply had begun."""


class Exchange(msgspec.Struct, kw_only=True):
    """Nothing here is interpreted: `assemble` does that."""

    api: Api
    request: bytes
    response: bytes = b""
    status: int | None = None
    """The HTTP status, or None when no reply began."""
    fault: str | None = None
    """Why the transfer did not end cleanly."""
    timed_out: bool = False
    """The fault is that our own patience ran out. Records do not keep this."""
    retry_after: float | None = None
    """The seconds that the server asked us to wait."""
    started: float = 0.0
    """Seconds since the epoch, like `first_byte` and `ended`."""
    first_byte: float | None = None
    ended: float = 0.0
