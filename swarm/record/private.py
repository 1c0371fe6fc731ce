"""Folders and files that hold prompts are their owner's alone, whatever the umask."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal, cast


def private_folder(folder: Path, own: Iterable[str] = ()) -> Path:
    """Make a folder with mode 0700, or close an empty one to others.

    `own` has patterns for the names that swarm writes there. If it holds any, they and the folder are closed too.
    A folder that holds only other things, as `--out .` may, keeps its mode.
    """
    folder.mkdir(0o700, parents=True, exist_ok=True)
    ours = [entry for pattern in own for entry in folder.glob(pattern)]
    is_empty = all(entry.name == ".lock" for entry in folder.iterdir())
    if (ours or is_empty) and not folder.stat().st_mode & stat.S_ISVTX:
        _close(folder.resolve())
    for entry in ours:
        for path in (entry, *(() if entry.is_symlink() else entry.rglob("*"))):
            _close(path)
    return folder


def open_private(path: Path, mode: Literal["wb", "xb", "ab"] = "wb") -> BinaryIO:
    """Open a file for writing, with mode 0600."""
    return cast(BinaryIO, open(path, mode, opener=private_opener))


def write_private(path: Path, content: bytes | str) -> None:
    """Write a whole file, with mode 0600. Text is written as UTF-8."""
    with open_private(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def private_opener(path: str | Path, flags: int) -> int:
    """An `opener` for `open`, for a file in text mode."""
    descriptor = os.open(path, flags, 0o600)
    _close(Path(path))
    return descriptor


def _close(path: Path) -> None:
    # A mounted volume may belong to someone else, or have no modes.
    with suppress(OSError):
        mode = path.lstat().st_mode
        if stat.S_ISDIR(mode) or stat.S_ISREG(mode):
            path.chmod(0o700 if stat.S_ISDIR(mode) or mode & stat.S_IXUSR else 0o600)
