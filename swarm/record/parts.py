"""A file of byte strings in which a shared beginning is stored once.

Each node names a beginning that is already stored, and adds compressed bytes to it. An agent's history only
grows at its end, so each step adds one small node.
"""

import struct
import zlib
from functools import lru_cache
from typing import BinaryIO

from xxhash import xxh3_128_intdigest

Ref = tuple[int, int]
"""The offset of a node, and how many bytes to take of the string that it ends."""

_HEADER = struct.Struct("<QQI")  # the beginning's Ref, then the size of the compressed bytes
_BLOCK = 1024
# Two generations of this many blocks bound the memory. A forgotten block is merely stored again.
_GENERATION = 200_000
_LOW_64_BITS = 2**64 - 1


class PartWriter:
    """Appends to an empty parts file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        # From the hash of a beginning, in whole blocks, to a node that holds it.
        self._recent: dict[int, int] = {}
        self._older: dict[int, int] = {}

    def add(self, data: bytes | memoryview) -> Ref:
        """Store bytes that nothing else will begin with."""
        return self._append((0, 0), data), len(data)

    def add_shared(self, data: bytes | memoryview) -> Ref:
        """Store bytes that may begin like earlier or later ones."""
        if len(self._recent) > _GENERATION:
            self._recent, self._older = {}, self._recent
        view = memoryview(data)
        beginning, digest, new_digests = (0, 0), 0, []
        for end in range(_BLOCK, len(view) + 1, _BLOCK):
            digest = xxh3_128_intdigest(view[end - _BLOCK : end], digest & _LOW_64_BITS)
            node = self._recent.get(digest)
            if node is None and (node := self._older.get(digest)) is not None:
                self._recent[digest] = node
            if node is None:
                new_digests.append(digest)
            else:
                beginning = node, end
        node = self._append(beginning, view[beginning[1] :])
        self._recent.update(dict.fromkeys(new_digests, node))
        return node, len(view)

    def _append(self, beginning: Ref, rest: bytes | memoryview) -> int:
        compressed = zlib.compress(rest, 1)
        # A write that failed half-way has moved the end of the file too.
        offset = self._file.tell()
        self._file.write(_HEADER.pack(*beginning, len(compressed)) + compressed)
        return offset


class PartReader:
    """Reads a parts file. Damage raises ValueError."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._node = lru_cache(maxsize=32)(self._read_node)

    def beginning(self, ref: Ref) -> Ref:
        """What `ref` shares with a part that was stored before it."""
        return self._node(ref[0])[0] if ref[1] else (0, 0)

    def read(self, ref: Ref, start: int = 0) -> bytes:
        """The bytes that `ref` stands for, from `start` on."""
        pieces = []
        offset, length = ref
        while length > max(0, start):
            (parent, shared), rest = self._node(offset)
            if (shared and parent >= offset) or length > shared + len(rest):
                raise ValueError("a part refers to bytes that are not there")
            pieces.append(rest[max(0, start - shared) : max(0, length - shared)])
            offset, length = parent, min(length, shared)
        return b"".join(reversed(pieces))

    def join(self, refs: list[Ref]) -> bytes:
        return b"".join(map(self.read, refs))

    def _read_node(self, offset: int) -> tuple[Ref, bytes]:
        try:
            self._file.seek(offset)
            parent, shared, size = _HEADER.unpack(self._file.read(_HEADER.size))
            return (parent, shared), zlib.decompress(self._file.read(size))
        except (struct.error, zlib.error, OSError, OverflowError) as error:
            raise ValueError("a part is damaged") from error
