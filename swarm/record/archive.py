"""A proxy's folder, which outlives restarts and full disks, and can keep within a size.

It is a row of segments, each a run folder: first the folder itself, then those in `segments/`. A segment never moves,
so it can be read meanwhile. It is deleted whole, healthy attempts with the failed ones, so rates stay right.
"""

import shutil
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from swarm.errors import SwarmError
from swarm.record import layout
from swarm.record.gaps import FILE_BYTES
from swarm.record.private import open_private, private_folder, write_private
from swarm.record.reader import is_run_folder, read_gaps, read_header, segments_of
from swarm.record.types import RunInfo
from swarm.record.writer import RunWriter, refuse_used_folder
from swarm.wire.redaction import redact

_SEGMENTS_WITHIN_THE_LIMIT = 8
_PAUSE_SECONDS = 5
_SEGMENT_FILES = (layout.HEADER_FILE, *layout.GROWING_FILES)


@contextmanager
def reserve(folder: Path) -> Iterator[None]:
    """Claim a folder for a proxy before any traffic comes, so that a wrong one is refused at the start."""
    if not (is_run_folder(folder) and read_header(folder).run.kind == "proxy"):
        refuse_used_folder(folder)
    private_folder(folder, layout.OWN_NAMES)
    write_private(folder / layout.LOCK_FILE, b"")
    try:
        lock = FileLock(folder / layout.LOCK_FILE, mode=0o600).acquire(blocking=False)
    except Timeout:
        raise SwarmError(f"Another proxy is recording to {folder}. Give --out a new folder.") from None
    with lock:
        yield


class Archive:
    """`info` gives the header of each new segment. `is_partial` says that some attempts may be only counted.

    If the folder is deleted or replaced, it is made again, and `on_loss` is told how many attempts went with it.
    """

    def __init__(
        self,
        folder: Path,
        info: Callable[[], RunInfo],
        max_bytes: int | None = None,
        *,
        is_partial: bool = False,
        secrets: tuple[str, ...] = (),
        on_loss: Callable[[int], None] = lambda attempts: None,
    ) -> None:
        self.folder, self._info, self._max_bytes = folder, info, max_bytes
        self._secrets, self._on_loss, self._header = secrets, on_loss, folder / layout.HEADER_FILE
        self._format = layout.SEGMENTED_FORMAT if is_partial or max_bytes else layout.FORMAT
        self._writer: RunWriter | None = None
        self._failure, self._paused_until = "", 0.0
        self._lock = FileLock(folder / layout.LOCK_FILE, mode=0o600)
        self._take_stock()
        self.gaps = read_gaps(folder)
        if not self.gaps.closed:
            self.gaps.kills += 1
        self.gaps.closed = False
        self.write_gaps()

    @property
    def takes_outcomes(self) -> bool:
        """Outcomes would outlive their agents' deleted attempts. A reader works them out from the traces instead."""
        return self._max_bytes is None

    @contextmanager
    def writing(self) -> Iterator[RunWriter]:
        """The writer for one record. After a failure it raises at once for a while, and then tries a new segment."""
        if time.monotonic() < self._paused_until:
            raise SwarmError(self._failure)
        try:
            self._restore_if_lost()
            writer = self._writer = self._writer or self._new_segment()
            yield writer
            self._keep_within_limit(writer)
        except (SwarmError, OSError) as error:
            self._failure, self._paused_until = str(error), time.monotonic() + _PAUSE_SECONDS
            # A torn record must stay the last of its file.
            self.seal()
            raise SwarmError(self._failure) from None

    def close(self) -> None:
        with suppress(SwarmError, OSError):
            self._restore_if_lost()
            if self.next_segment == 1:
                self._writer = self._new_segment()  # Even without traffic it is a run folder.
        self.seal()
        self._lock.release()
        self.gaps.closed = True
        self.write_gaps()

    def write_gaps(self) -> None:
        # The counters and a warning have told of any loss, even if the folder cannot.
        with suppress(OSError):
            self.gaps.write(self.folder)

    def _take_stock(self) -> None:
        private_folder(self.folder, layout.OWN_NAMES)
        earlier = segments_of(self.folder) if is_run_folder(self.folder) else []
        self.next_segment = 1 + max((_number(self.folder, segment) for segment in earlier), default=0)
        self._sealed = deque((segment, _size(segment)) for segment in earlier)
        self._sealed_bytes = sum(size for _, size in self._sealed)
        self._sealed_attempts = sum(map(_attempts_in, earlier))

    def _restore_if_lost(self) -> None:
        has_header = self.next_segment == 1 or self._header.exists()
        if has_header and (self._writer.is_in_place() if self._writer else self._is_last_segment_there()):
            return
        self.seal()
        if is_run_folder(self.folder) and read_header(self.folder).run.kind != "proxy":
            raise SwarmError(f"{self.folder} was replaced by the folder of another run.")
        if any((self.folder / name).exists() for name in (*_SEGMENT_FILES, layout.SEGMENTS_FOLDER)):
            self._complete_first_segment()
        had = self._sealed_attempts
        self._take_stock()
        # The lock's file may have been deleted with the folder, so the lock is taken again.
        self._lock.release()
        with suppress(Timeout):
            self._lock.acquire(blocking=False)
        lost = max(0, had - self._sealed_attempts)
        self.gaps.vanished += lost
        self.write_gaps()
        self._on_loss(lost)

    def _is_last_segment_there(self) -> bool:
        return (self._sealed[-1][0] / layout.ATTEMPTS_FILE if self._sealed else self.folder).exists()

    def _complete_first_segment(self) -> None:
        """Some of its files were deleted. What is left can be read once all are there."""
        for name in layout.GROWING_FILES:
            open_private(self.folder / name, "ab").close()
        if not self._header.exists():
            header = msgspec.json.encode(layout.Header(layout.SEGMENTED_FORMAT, self._info()))
            write_private(self._header, redact(header, self._secrets))

    def _new_segment(self) -> RunWriter:
        if self.next_segment == 1:
            writer = RunWriter(self.folder, self._info(), self._secrets, format=self._format)
        else:
            _mark_segmented(self._header)
            segments = private_folder(self.folder / layout.SEGMENTS_FOLDER)
            writer = RunWriter(segments / f"{self.next_segment:06}", self._info(), self._secrets)
        self.next_segment += 1
        return writer

    def seal(self) -> None:
        """End the segment, so that the next record gets a new header."""
        if writer := self._writer:
            writer.close()
            self._writer = None
            self._sealed.append((writer.folder, size := _size(writer.folder)))
            self._sealed_bytes += size
            self._sealed_attempts += writer.attempts

    def _keep_within_limit(self, writer: RunWriter) -> None:
        if self._max_bytes is None:
            return
        while self._sealed and self._sealed_bytes + writer.size > self._room:
            oldest, size = self._sealed.popleft()
            self._sealed_bytes -= size
            self._delete(oldest)
        if writer.size >= self._max_bytes // _SEGMENTS_WITHIN_THE_LIMIT:
            self.seal()

    @property
    def _room(self) -> int:
        """The folder's own header and gaps are never deleted."""
        return (self._max_bytes or 0) - self._header.stat().st_size - FILE_BYTES

    def _delete(self, segment: Path) -> None:
        attempts = _attempts_in(segment)
        self.gaps.deleted += attempts
        self._sealed_attempts -= attempts
        self.write_gaps()
        if segment != self.folder:
            shutil.rmtree(segment, ignore_errors=True)
            return
        for name in layout.GROWING_FILES:
            # Unlike truncating, this leaves a reader the file that it has open.
            write_private(emptied := segment / f".{name}", b"")
            emptied.replace(segment / name)


def _number(folder: Path, segment: Path) -> int:
    return 1 if segment == folder else int(segment.name)


def _attempts_in(segment: Path) -> int:
    with suppress(FileNotFoundError), (segment / layout.ATTEMPTS_FILE).open("rb") as lines:
        return sum(1 for _ in lines)
    return 0


def _size(segment: Path) -> int:
    files = [segment / name for name in _SEGMENT_FILES]
    return sum(file.stat().st_size for file in files if file.exists())


def _mark_segmented(header: Path) -> None:
    """An older release must refuse the folder, and not take its first segment for all of it."""
    old, new = (b'"format": %d' % number for number in (layout.FORMAT, layout.SEGMENTED_FORMAT))
    with header.open("r+b") as file:
        if (position := file.read().find(old)) >= 0:
            file.seek(position)
            file.write(new)
