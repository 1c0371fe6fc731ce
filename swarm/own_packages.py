"""Reach our own `analysis` and `experiments` where the user has a file or a folder of the same name."""

import importlib
import sys
from collections.abc import Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from analysis.tables import Results

_PACKAGES = ("analysis", "experiments", "replay_formats")
_HOME = Path(__file__).parents[1]


class _OwnFinder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(_HOME)]) if name in _PACKAGES else None


def prefer_own_packages() -> None:
    """From now on these names import our packages. The `swarm` command may do that, and a library call may not."""
    sys.meta_path.insert(0, _OwnFinder)


@cache
def import_own(name: str) -> ModuleType:
    """Import one of our modules into the user's program, where `import analysis` goes on meaning their own."""
    if not (shadowed := list(filter(_is_shadowed, _PACKAGES))):
        return importlib.import_module(name)
    theirs = {key: sys.modules.pop(key) for key in list(sys.modules) if key.partition(".")[0] in shadowed}
    prefer_own_packages()
    try:
        return importlib.import_module(name)
    finally:
        sys.meta_path.remove(_OwnFinder)
        for each in shadowed:
            sys.modules.pop(each, None)
        sys.modules.update(theirs)


def load_results(path: str | PathLike[str]) -> "Results":
    """Open an experiment, a compact export or any recording as pandas tables."""
    return cast("Results", import_own("analysis.tables").load(path))


def _is_shadowed(package: str) -> bool:
    spec = getattr(sys.modules[package], "__spec__", None) if package in sys.modules else PathFinder.find_spec(package)
    return spec is None or Path(spec.origin or "").parent.resolve() != (_HOME / package).resolve()
