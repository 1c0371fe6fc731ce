"""The cache of engines' environments: where they are, which are whole, and who may change them."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from swarm.cache import cache_folder, locked
from swarm.engines.backend import Backend
from swarm.engines.backends import BACKENDS, DEFAULT_BACKEND
from swarm.errors import SwarmError

Progress = Callable[[str], None]
"""Receives one line of news at a time."""


def quiet(message: str) -> None:
    """The `Progress` that shows nothing."""


@dataclass(frozen=True)
class Environment:
    """A folder in the cache that holds one release of an engine."""

    path: Path
    backend: Backend = DEFAULT_BACKEND

    @classmethod
    def of(
        cls, version: str, *, gpu: bool = False, backend: Backend = DEFAULT_BACKEND, packages: Sequence[str] = ()
    ) -> "Environment":
        """Each set of extra `packages` has an environment of its own."""
        pins = "-" + hashlib.sha256("\n".join(sorted(packages)).encode()).hexdigest()[:8] if packages else ""
        return cls(cache_folder() / "engines" / f"{backend.name}-{version}{'-gpu' if gpu else ''}{pins}", backend)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def python(self) -> Path:
        return self.path / "bin" / "python"

    @property
    def executable(self) -> Path:
        return self.path / "bin" / self.backend.program

    @property
    def seal(self) -> Path:
        """Written last, so that an interrupted install is never taken for a whole one."""
        return self.path / "swarm-installed"

    @property
    def is_whole(self) -> bool:
        # A virtual environment's interpreter is a link, which breaks when its Python is uninstalled.
        return self.seal.exists() and (self.python if self.python.is_symlink() else self.executable).exists()

    @property
    def install_lock(self) -> Path:
        return self.path.with_name(f"{self.name}.install.lock")

    @property
    def use_lock(self) -> Path:
        return self.path.with_name(f"{self.name}.use.lock")

    def size(self) -> int:
        """Bytes in its files. Environments share many of them on disk, through hard links."""
        total = 0
        for folder, _, names in os.walk(self.path):
            for name in names:
                with contextlib.suppress(OSError):
                    total += Path(folder, name).lstat().st_size
        return total

    def clear(self) -> None:
        self.seal.unlink(missing_ok=True)
        if self.path.exists():
            shutil.rmtree(self.path)


def list_environments() -> list[Environment]:
    folder = cache_folder() / "engines"
    found = ((path, backend) for backend in BACKENDS for path in sorted(folder.glob(f"{backend.name}-*")))
    return [Environment(path, backend) for path, backend in found if path.is_dir()]


def remove_environment(environment: Environment) -> None:
    def refuse() -> None:
        raise SwarmError(f"{environment.name} is in use by another command. Stop that first.")

    with locked(environment.use_lock, refuse), locked(environment.install_lock, refuse):
        environment.clear()
