"""Read a pipe as a file is read. The readers seek and read twice, so it is first saved to a scratch file."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from swarm.errors import SwarmError
from swarm.importers.detect import open_recordings
from swarm.importers.files import MAX_FILE_BYTES
from swarm.record import Recording


def open_piped(pipe: BinaryIO, name: str) -> Iterator[Recording]:
    """Yield the recordings in a pipe. Read each before taking the next."""
    data = pipe.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise SwarmError(f"{name} is over the limit of {MAX_FILE_BYTES >> 20} MB for a pipe. Save it to a file.")
    with tempfile.TemporaryDirectory(prefix="swarm-") as scratch:
        copy = Path(scratch, "piped")
        copy.write_bytes(data)
        del data
        try:
            for recording in open_recordings(copy):
                recording.source = name
                recording.notes = [note.replace(str(copy), name) for note in recording.notes]
                yield recording
        except SwarmError as error:
            raise SwarmError(str(error).replace(str(copy), name)) from None
