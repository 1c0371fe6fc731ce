"""Find kimi-code's sessions in a folder, a zip or one file."""

import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from swarm.errors import SwarmError
from swarm.importers.files import ZIP_ERRORS, File

MAX_ZIP_BYTES = 2 * 2**30
"""The most that the records in a zip may unpack to."""

_WIRE = "wire.jsonl"
# From a session's folder, or one agent's.
_WIRE_PATTERNS = ("agents/*/", "")
_SIDE_FILE = re.compile(r"(?P<session>.*?)(?:manifest\.json|state\.json|logs/kimi-code\.log(?:\.\d+)?)")
_WIRE_START = re.compile(rb'"protocol_version"|"type": ?"(?:context\.append_|llm\.request)')


@dataclass(frozen=True)
class SessionFiles:
    source: str
    wires: Mapping[str, File]
    """By agent."""
    side: Mapping[str, File]
    """The manifest, the state and the logs, by their paths in the session."""


def find_sessions(path: Path) -> list[SessionFiles]:
    if path.is_dir():
        patterns = ["*/"] if path.absolute().name == "agents" else _WIRE_PATTERNS
        wires = [wire for pattern in patterns for wire in sorted(path.glob(pattern + _WIRE)) if wire.is_file()]
        return _sessions_on_disk(path, wires)
    if zipfile.is_zipfile(path):
        return _sessions_in_zip(path)
    with path.open("rb") as file:
        is_wire = path.name == _WIRE or _WIRE_START.search(file.readline(4096) + file.readline(4096))
    return _sessions_on_disk(path, [path]) if is_wire else []


def _sessions_on_disk(given: Path, wires: list[Path]) -> list[SessionFiles]:
    by_session: dict[Path, dict[str, File]] = {}
    for wire in map(Path.absolute, wires):
        in_place = wire.parent.parent.name == "agents"
        session, agent = (wire.parents[2], wire.parent.name) if in_place else (wire, "")
        by_session.setdefault(session, {})[agent] = File.at(wire)
    sessions = []
    for folder, agents in by_session.items():
        found = [folder / "manifest.json", folder / "state.json", *folder.glob("logs/kimi-code.log*")]
        side = {file.relative_to(folder).as_posix(): File.at(file) for file in found if file.is_file()}
        sessions.append(SessionFiles(str(given if len(by_session) == 1 else folder), agents, side))
    return sessions


def _sessions_in_zip(path: Path) -> list[SessionFiles]:
    try:
        # It stays open for as long as a recording may read from it.
        archive = zipfile.ZipFile(path)
    except ZIP_ERRORS as error:
        raise SwarmError(f"{path} is a damaged zip: {error}.") from None
    wires: dict[str, dict[str, File]] = {}
    side: dict[str, dict[str, File]] = {}
    size = 0
    for entry in archive.infolist():
        name, file = PurePosixPath(entry.filename), File(f"{path}/{entry.filename}", partial(archive.open, entry))
        if name.name == _WIRE and name.parent.parent.name == "agents":
            wires.setdefault(entry.filename.rpartition("agents/")[0], {})[name.parent.name] = file
        elif match := _SIDE_FILE.fullmatch(entry.filename):
            side.setdefault(match["session"], {})[entry.filename.removeprefix(match["session"])] = file
        else:
            continue
        size += entry.file_size
    if size > MAX_ZIP_BYTES:
        raise SwarmError(
            f"{path} unpacks to over the limit of {MAX_ZIP_BYTES >> 30} GB. Unpack it, and give the folder."
        )
    return [
        SessionFiles(f"{path}/{root}".rstrip("/"), agents, side.get(root, {})) for root, agents in sorted(wires.items())
    ]
