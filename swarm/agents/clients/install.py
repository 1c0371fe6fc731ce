"""Find the program that `--client` names, installing it from npm on first use."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from swarm.cache import cache_folder, locked
from swarm.errors import SwarmError, UsageError
from swarm.process import supervised
from swarm.text import one_line

PACKAGE = "@moonshot-ai/kimi-code"
OLDEST_NODE = (22, 19)
OLDEST_RELEASE = (0, 39)

_RELEASE = re.compile(r"kimi-code@(\d+\.\d+\.\d+)")
_FORMS = "Give kimi-code@VERSION, such as kimi-code@0.39.0, or the path of kimi-code's executable."


@dataclass(frozen=True)
class Program:
    command: tuple[str, ...]
    version: str | None
    """None for the user's own executable."""


def find_program(client: str, progress: Callable[[str], None]) -> Program:
    if release := _RELEASE.fullmatch(client):
        if _numbers(release[1]) < OLDEST_RELEASE:
            raise UsageError(f"{client} is too old: swarm can drive and read kimi-code from 0.39.0.")
        return Program((_node(), str(_installed(release[1], progress))), release[1])
    executable = shutil.which(Path(client).expanduser() if client.startswith("~") else client)
    if executable is None:
        raise UsageError(f"There is no client `{one_line(client)}`. {_FORMS}")
    with Path(executable).open("rb") as file:
        if re.match(rb"#!.*\bnode\b", file.readline(200)):
            _node()
    return Program((str(Path(executable).absolute()),), None)


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def _node() -> str:
    node = shutil.which("node")
    found = subprocess.run([node, "--version"], capture_output=True, text=True).stdout.strip() if node else ""
    if node is None or _numbers(found) < OLDEST_NODE:
        have = f"the one on PATH is {one_line(found) or 'broken'}" if node else "there is none on PATH"
        raise SwarmError(
            f"kimi-code needs Node 22.19 or newer, and {have}. "
            "Install a newer one, or leave out --client to use the built-in imitation."
        )
    return node


def _installed(version: str, progress: Callable[[str], None]) -> Path:
    folder = cache_folder() / "clients" / f"kimi-code-{version}"
    main = folder / "node_modules" / PACKAGE / "dist" / "main.mjs"
    with locked(Path(f"{folder}.lock"), lambda: progress("Waiting for another command to install kimi-code.")):
        if not main.is_file():
            progress(f"Installing kimi-code {version} from npm into {folder}")
            shutil.rmtree(folder, ignore_errors=True)
            # The folder gets its name last, so that an interrupted install is never taken for a whole one.
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                # The optional packages and the install scripts serve only its terminal interface.
                flags = ["--ignore-scripts", "--omit=optional", "--no-audit", "--no-fund", "--no-package-lock"]
                _npm(["install", *flags, "--prefix", f"{scratch}/new", f"{PACKAGE}@{version}"], Path(scratch))
                Path(scratch, "new").rename(folder)
    return main


def _npm(arguments: Sequence[str], scratch: Path) -> None:
    if (npm := shutil.which("npm")) is None:
        raise SwarmError("Installing kimi-code needs npm, and there is none on PATH.")
    log = scratch / "npm.log"
    with supervised([npm, "--loglevel=error", *arguments], os.environ, log, cwd=scratch) as child:
        failed = child.wait()
    if failed:
        said = log.read_text(errors="replace")
        if "ETARGET" in said or "E404" in said:
            raise SwarmError(f"npm has no {arguments[-1]}. List the releases with: npm view {PACKAGE} versions")
        raise SwarmError(f"npm could not install {arguments[-1]}: {one_line(said)}")
