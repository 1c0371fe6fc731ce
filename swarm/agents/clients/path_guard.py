"""A hook that kimi-code runs before each tool call. It refuses any path but one that exists inside the workspace.

It is run as a program, with the workspace as its argument, and imports nothing of `swarm` so that it starts quickly.
"""

import json
import os
import sys
from pathlib import Path


def is_inside(workspace: Path, path: str) -> bool:
    # kimi-code reads a backslash as a slash and `~` as its home, and takes `..` out before it follows links.
    if "\\" in path or path.startswith("~"):
        return False
    readings = (workspace / path, Path(os.path.normpath(workspace / path)))
    return all(each.exists() and each.resolve().is_relative_to(workspace.resolve()) for each in readings)


if __name__ == "__main__":
    asked = json.load(sys.stdin.buffer)["tool_input"].get("path", ".")
    if not is_inside(Path(sys.argv[1]), asked):
        sys.exit("There is no such path in the project, and nothing outside the project can be read.")
