"""Read other programs' files within limits of size."""

import codecs
import json
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

from swarm.errors import SwarmError
from swarm.wire.documents import encode

MAX_FILE_BYTES = 256 * 2**20
"""For a file that is read whole."""
MAX_LINE_BYTES = 64 * 2**20
ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError)


@dataclass(frozen=True)
class File:
    """A file on disk or in a zip."""

    name: str
    open: Callable[[], IO[bytes]]

    @classmethod
    def at(cls, path: Path) -> Self:
        return cls(str(path), lambda: path.open("rb"))

    def lines(self) -> Iterator[bytes]:
        """The lines that are not blank, one at a time."""
        try:
            with self.open() as stream:
                while line := stream.readline(MAX_LINE_BYTES + 1):
                    if len(line) > MAX_LINE_BYTES:
                        raise SwarmError(f"{self.name} has a line over the limit of {MAX_LINE_BYTES >> 20} MB.")
                    if line := line.removeprefix(codecs.BOM_UTF8).strip():
                        yield line
        except ZIP_ERRORS as error:
            raise SwarmError(f"Cannot read {self.name}: {error}.") from None

    def json_lines(self) -> Iterator[bytes]:
        """The same for a log, whose rows `jq` may have indented or put in a list."""
        for line in (lines := self.lines()):
            if line in (b"{", b"[") or line.startswith(b"[{"):
                yield from _as_lines(b"\n".join([line, *lines]).decode(errors="replace"))
            else:
                yield line


def _as_lines(text: str) -> Iterator[bytes]:
    position, decoder = 0, json.JSONDecoder()
    with suppress(ValueError, RecursionError):
        while position < len(text):
            value, end = decoder.raw_decode(text, position)
            yield from map(encode, value if isinstance(value, list) else [value])
            position = end + 1 if text.startswith("\n", end) else end
    yield from text[position:].encode().splitlines()


def read_text(path: Path, kind: str) -> str:
    """`kind` says what the file is taken for, as in `a capture`."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise SwarmError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MB for {kind}.")
    text = path.read_bytes().decode("utf-8-sig", errors="replace")
    if "\0" in text[:100]:
        raise SwarmError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text
