"""Drive the real kimi-code CLI."""

from swarm.agents.clients.checks import prepare_client
from swarm.agents.clients.run import run_client

__all__ = ["prepare_client", "run_client"]
