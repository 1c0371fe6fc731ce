"""Write the files that fix vLLM from within, without a proxy."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

from swarm.errors import SwarmError
from swarm.repairs import SERVER_FILES

if TYPE_CHECKING:
    FixKind: TypeAlias = str
else:
    # As a type, the names give flags their choices and plans their errors.
    FixKind = Literal[tuple(SERVER_FILES)]


@dataclass(frozen=True)
class DropIn:
    """A written fix, and what `vllm serve` needs to load it."""

    path: Path
    arguments: tuple[str, ...]
    """Flags to put after the server's own."""
    python_path: Path | None = None
    """A folder that the server must be able to import from."""

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        """`base`, with what the fix needs added."""
        if self.python_path is None:
            return dict(base)
        return {**base, "PYTHONPATH": os.pathsep.join(filter(None, [str(self.python_path), base.get("PYTHONPATH")]))}


def write_fix(kind: FixKind, folder: Path, *, overwrite: bool = False) -> DropIn:
    """Write one file into `folder`. A different file of that name is kept, unless `overwrite` is set."""
    file = SERVER_FILES[kind]
    source = files("swarm.repairs").joinpath(file.source)
    path = folder.resolve() / source.name
    if path.exists() and not overwrite and path.read_bytes() != source.read_bytes():
        raise SwarmError(f"{path} exists, and differs from this fix. Choose another --out, or add --force.")
    folder.mkdir(parents=True, exist_ok=True)
    path.write_bytes(source.read_bytes())
    return DropIn(path, tuple(file.arguments(path)), path.parent if file.is_imported else None)
