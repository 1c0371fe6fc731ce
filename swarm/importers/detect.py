"""Find out what kind of record a path is."""

from collections.abc import Iterator
from pathlib import Path

from swarm.errors import SwarmError
from swarm.importers import claude_code, codex, experiment, kimi_code, mini_swe
from swarm.importers.bundle import is_bundle, open_bundle
from swarm.importers.capture import FORMS, is_capture, open_capture
from swarm.importers.session_log import has_mark
from swarm.record import Recording, is_run_folder, open_run

# Enough for .kimi-code/sessions/WORKSPACE/SESSION, and for .codex/sessions/YEAR/MONTH/DAY.
_SEARCH_DEPTH = 4


def open_recordings(path: Path) -> Iterator[Recording]:
    """Yield the recordings at `path`: one, or several for a kimi-code home or a folder that holds records."""
    if not path.exists():
        raise SwarmError(f"{path} does not exist.")
    if not (path.is_dir() or path.is_file()):
        raise SwarmError(f"{path} is not a regular file. Save it to one first.")
    refused, last = list[str](), None
    for recording in _in_folder(path, _SEARCH_DEPTH, refused) if path.is_dir() else _in_file(path):
        if last:
            yield last
        last = recording
    if last is None:
        raise SwarmError(refused[0] if refused else f"{path} is not {FORMS}.")
    # One file that cannot be judged does not stop the rest of its folder.
    last.notes += [f"Left out: {refusal.replace(FORMS, 'a form that swarm reads')}" for refusal in refused]
    yield last


def _in_file(path: Path) -> Iterator[Recording]:
    if is_bundle(path):
        yield from open_bundle(path)
    elif sessions := kimi_code.find_sessions(path):
        yield from map(kimi_code.open_session, sessions)
    elif mini_swe.is_trajectory(path):
        yield mini_swe.open_trajectory(path)
    elif path.suffix == ".zip":
        raise SwarmError(
            f"{path} is not a whole kimi-code export: no agents/*/wire.jsonl can be read from it. "
            "Nor is it a whole bundle of `swarm share`."
        )
    elif session := _session_log(path):
        yield session
    else:
        yield open_capture(path)


def _session_log(path: Path) -> Recording | None:
    return next((client.open_log(path) for client in (claude_code, codex) if has_mark(path, client.MARK)), None)


def _in_folder(folder: Path, depth: int, refused: list[str]) -> Iterator[Recording]:
    if is_run_folder(folder):
        yield open_run(folder)
    elif is_bundle(folder):
        yield from open_bundle(folder)
    elif experiment.is_experiment(folder):
        if not (runs := experiment.finished_runs(folder)):
            raise SwarmError(f"The experiment in {folder} has no finished run yet.")
        yield from map(open_run, runs)
    elif is_capture(folder):
        yield open_capture(folder)
    elif sessions := kimi_code.find_sessions(folder):
        yield from map(kimi_code.open_session, sessions)
    else:
        for child in sorted(folder.iterdir()):
            yield from _in_child(child, depth, refused)


def _in_child(child: Path, depth: int, refused: list[str]) -> Iterator[Recording]:
    if child.is_dir() and not is_capture(child):
        if depth and not child.is_symlink() and not claude_code.belongs_to_a_log(child):
            yield from _in_folder(child, depth - 1, refused)
    elif child.is_file() and child.name.endswith(mini_swe.SUFFIX):
        yield from _in_file(child)
    else:
        try:
            if (child.is_dir() and depth) or (child.is_file() and child.suffix in (".sse", ".har")):
                yield open_capture(child)
            elif child.is_file() and child.suffix == ".jsonl" and (session := _session_log(child)):
                yield session
        except SwarmError as refusal:
            refused.append(str(refusal))
