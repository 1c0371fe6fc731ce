"""The proxy's live page, at `/swarm/`."""

from swarm.proxy.live.access import TOKEN_VARIABLE
from swarm.proxy.live.page import LivePage

__all__ = ["TOKEN_VARIABLE", "LivePage"]
