"""One reply that passed through the proxy, with its verdict."""

from dataclasses import dataclass

from swarm.diagnose import JudgedAttempt
from swarm.wire import Exchange


@dataclass(frozen=True, slots=True, kw_only=True)
class Sighting:
    """What the metrics, the live page and the record are each told."""

    judged: JudgedAttempt
    exchange: Exchange
    """As it passed between the proxy and the server, so after the request's repairs and before the reply's."""
    model: str
    """The name in the request. A client can put anything there."""
    repairs: tuple[str, ...] = ()
    """The flags of the repairs that changed the request or the reply."""
    recovered: bool = False
    """The client got an answer, even if this reply failed."""
    secrets: tuple[str, ...] = ()
    """Keys that the bytes may hold, and that must not be shown or stored."""
