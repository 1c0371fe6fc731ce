"""Run the Python files of a vLLM source tree, on the libraries of a release."""

import re
import shutil
import subprocess
from pathlib import Path


def tagged_release(folder: Path) -> str | None:
    """The last release that a checkout's tags name."""
    if not (folder / ".git").exists() or not shutil.which("git"):
        return None
    describe = ["git", "-C", str(folder), "describe", "--tags", "--abbrev=0", "--match", "v[0-9]*", "--exclude", "*rc*"]
    tag = re.fullmatch(r"v(\d+(?:\.\d+)+)\s*", subprocess.run(describe, capture_output=True, text=True).stdout)
    return tag[1] if tag else None


def expose(checkout: Path, scratch: Path) -> Path:
    """A folder for `PYTHONPATH` with the package alone, since its neighbours have names such as `tests`."""
    (folder := scratch / "checkout").mkdir(exist_ok=True)
    (folder / "vllm").symlink_to(checkout.resolve() / "vllm", target_is_directory=True)
    return folder
