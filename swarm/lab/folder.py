"""The files through which `swarm` and the scripted model in the engine's processes talk."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from swarm.lab.family import Family
from swarm.lab.script import Fault, LabScript

FOLDER_VARIABLE = "SWARM_LAB"
"""The environment variable that tells the engine's processes where the folder is."""
WEIGHTS_VARIABLE = "SWARM_LAB_WEIGHTS"
"""Set where the model that vLLM was given is a real one, for the worker to run."""


class ActiveScript(msgspec.Struct, frozen=True):
    """What the model is to play."""

    family: Family
    script: LabScript
    revision: str
    """New each time a script is set, so that setting the same script starts its draws again."""


class LoggedGeneration(msgspec.Struct, frozen=True):
    """What the model set out to generate for one request. vLLM may cut it at a token limit or a stop string."""

    response_id: str
    text: str
    """Without the end token."""
    fault: Fault | None = None


@dataclass(frozen=True)
class LabFolder:
    """The layout of one engine's lab folder."""

    root: Path

    @property
    def model(self) -> Path:
        return self.root / "model"

    @property
    def plugin(self) -> Path:
        return self.root / "plugin"

    @property
    def orders(self) -> Path:
        return self.root / "orders.json"

    @property
    def generations(self) -> Path:
        return self.root / "generations.jsonl"

    @property
    def steps_read(self) -> Path:
        return self.root / "steps-read"
