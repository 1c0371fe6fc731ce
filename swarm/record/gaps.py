"""What a proxy's run folder lacks. The proxy keeps this file up to date, and the reader turns it into notes."""

import os
from pathlib import Path

import msgspec

from swarm.record.layout import GAPS_FILE
from swarm.record.private import private_opener

FILE_BYTES = 192


class Gaps(msgspec.Struct, kw_only=True):
    """The content of gaps.json. It counts over all the starts of a proxy."""

    not_recorded: int = 0
    not_decoded: int = 0
    """Attempts that are recorded with raw tokens, but without the text of those."""
    deleted: int = 0
    """Attempts that gave way to later ones."""
    vanished: int = 0
    """Attempts that went when the folder was deleted or replaced under the proxy."""
    kills: int = 0
    """Earlier starts that did not stop cleanly."""
    closed: bool = False
    """The proxy has stopped, and has written or counted every attempt."""

    def write(self, folder: Path) -> None:
        """The file keeps its size and is overwritten in place, which works on a full disk too."""
        with os.fdopen(private_opener(folder / GAPS_FILE, os.O_WRONLY | os.O_CREAT), "wb") as file:
            file.write(msgspec.json.encode(self).ljust(FILE_BYTES - 1) + b"\n")

    def notes(self) -> list[str]:
        notes = []
        if self.not_recorded:
            notes.append(f"The proxy could not record {self.not_recorded:,} attempt(s). No count here includes them.")
        if self.not_decoded:
            notes.append(
                f"{self.not_decoded:,} attempt(s) were recorded with their raw tokens undecoded. "
                "Judging those by their tokens takes the model's --tokenizer."
            )
        if self.deleted:
            notes.append(
                f"The oldest {self.deleted:,} attempt(s) were deleted to stay within --max-disk. "
                "Counts and rates are those of the time since."
            )
        if self.vanished:
            notes.append(f"The folder was deleted or replaced under the proxy, with {self.vanished:,} attempt(s).")
        if self.kills:
            notes.append(f"The proxy was killed {self.kills:,} time(s). The last attempts before that may be missing.")
        if not self.closed:
            notes.append("The proxy is still running, or was killed. Its last attempts may be missing.")
        return notes
