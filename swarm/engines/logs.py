"""Find in a program's log why it stopped."""

import re
from dataclasses import dataclass
from pathlib import Path

from swarm.text import printable

_TAIL_BYTES = 256 * 1024
_LONGEST_LINE = 600
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


@dataclass(frozen=True)
class LogStyle:
    """How a program's log reads."""

    prefix: str = ""
    """A pattern for the header of a line, which is left out."""
    error: str = r"[\w.]*(Error|Exception): |[\w ]+: error: "
    """A pattern for the start of a line that names an error."""
    echoes: tuple[str, ...] = ()
    """Words of errors that only say that another process failed first."""

    def last_lines(self, log: Path, count: int) -> str:
        return "\n".join(self._tail(log)[-count:])

    def cause_of_exit(self, log: Path) -> str:
        """The last error in the log that is not an echo of another, or else its last lines."""
        lines = self._tail(log)
        for index in reversed(range(len(lines))):
            if re.match(self.error, lines[index]) and not any(echo in lines[index] for echo in self.echoes):
                # pydantic gives the reason on the lines after its heading.
                return "\n".join(lines[index : index + (3 if "validation error" in lines[index] else 1)])
        return "\n".join(lines[-3:]) or "It wrote nothing."

    def _tail(self, log: Path) -> list[str]:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
            text = _COLOUR.sub("", file.read().decode(errors="replace"))
        bare = (re.sub(f"^(?:{self.prefix})", "", line) for line in text.splitlines())
        return list(filter(None, (printable(line.rstrip()[:_LONGEST_LINE]) for line in bare)))
