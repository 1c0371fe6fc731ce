"""What one check found."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, get_args

from swarm.engines import GpuEngine, LabEngine

Gravity = Literal["ok", "warning", "fails"]
Managed = dict[str, GpuEngine | LabEngine]
"""The engines that we start, by the plan's name for each server."""


@dataclass(frozen=True)
class Outlook:
    level: Gravity
    """What could not be found out is a warning."""
    topic: str
    message: str
    engines: tuple[str, ...] = ()

    def about(self, *engines: str) -> "Outlook":
        return replace(self, engines=engines)

    def __str__(self) -> str:
        engines = f" ({'; '.join(self.engines)})" if self.engines else ""
        return f"{self.level:7}  {self.topic}{engines}: {self.message}"


def merged(outlooks: Iterable[Outlook]) -> tuple[Outlook, ...]:
    """Each finding once, with all the engines that it holds for. The gravest come last."""
    engines: dict[Outlook, list[str]] = {}
    for outlook in outlooks:
        engines.setdefault(outlook.about(), []).extend(outlook.engines)
    found = (outlook.about(*dict.fromkeys(names)) for outlook, names in engines.items())
    return tuple(sorted(found, key=lambda outlook: get_args(Gravity).index(outlook.level)))
