"""The command line and the variables with which an engine starts."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from swarm.lab.setup import LabSetup

HOST = "127.0.0.1"


@dataclass(frozen=True)
class ServeCommand:
    arguments: tuple[str, ...]
    """What the engine's server is told, apart from the address."""
    environment: Mapping[str, str]
    lab: LabSetup | None = None
    """The scripted model, if the engine serves it."""
    notes: tuple[str, ...] = ()
    """What to tell the user at the start."""


def inherited(*layers: Mapping[str, str]) -> dict[str, str]:
    """Our own variables with `layers` laid over them. A `PYTHONPATH` goes ahead of those below it."""
    layers = (os.environ, *layers)
    environment = {name: value for layer in layers for name, value in layer.items()} | {"PYTHONUNBUFFERED": "1"}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, (layer.get("PYTHONPATH") for layer in reversed(layers))))
    return environment
