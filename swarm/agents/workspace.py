"""One agent's view of the files. It lives in memory: nothing here touches the disk."""

import posixpath
from collections.abc import Mapping

ROOT = "/workspace"
MAX_WRITTEN_CHARS = 2_000_000


class ToolError(Exception):
    """A call cannot be carried out. The model gets the message as the tool's result."""


class Workspace:
    """Shared files, plus private copies of those that this agent has written."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self.original = files
        self._written: dict[str, str] = {}

    def paths(self, under: str = ".") -> list[str]:
        """The file at `under`, or every file below it, sorted."""
        start = relative(under)
        paths = sorted({*self.original, *self._written})
        found = [path for path in paths if start in ("", path) or path.startswith(f"{start}/")]
        if start and not found:
            raise ToolError(f"{under} does not exist.")
        return found

    def read(self, path: str) -> str:
        key = relative(path)
        text = self._written.get(key, self.original.get(key))
        if text is None:
            raise ToolError(f"{path} is not a file. Use Glob to list the files.")
        return text

    def write(self, path: str, text: str) -> None:
        key = relative(path)
        if not key:
            raise ToolError(f"{path} is a folder.")
        others = sum(len(name) + len(content) for name, content in self._written.items() if name != key)
        if others + len(key) + len(text) > MAX_WRITTEN_CHARS:
            raise ToolError(f"The workspace is full: it holds at most {MAX_WRITTEN_CHARS:,} written characters.")
        self._written[key] = text


def relative(path: str) -> str:
    """The path from the workspace's root, which is itself the empty string."""
    absolute = posixpath.normpath(posixpath.join(ROOT, path))
    if absolute != ROOT and not absolute.startswith(f"{ROOT}/"):
        raise ToolError(f"{path} is outside {ROOT}.")
    return absolute[len(ROOT) + 1 :]
