"""Old names, until parity has followed."""

from swarm.lab.family import Family as LabDialect
from swarm.lab.templates import IN_MAKERS_SHAPE as DIALECTS

__all__ = ["DIALECTS", "LabDialect"]
