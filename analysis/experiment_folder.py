"""The folder of an experiment, with its writer and reader.

    experiment.json   the `Manifest`, written once
    journal.jsonl     one `Event` a line, only ever appended to
    runs/NAME/        one run folder for each try at a block and arm

A run counts once the journal holds its `FinishedRun`. So a kill at any moment leaves at worst a run folder that
nothing refers to and a torn last line, and both are passed over.
"""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec
from filelock import FileLock, Timeout

from analysis.design import Check, Design
from swarm.errors import SwarmError
from swarm.importers.experiment import is_experiment as is_experiment
from swarm.record.private import open_private, private_folder, private_opener

FORMAT = 1
MANIFEST = "experiment.json"
JOURNAL = "journal.jsonl"
_LOCK = ".lock"
_PARTIAL_MANIFEST = ".experiment.json.partial"

Stored = TypeVar("Stored")


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """What was planned. It must hold no API key."""

    format: int = FORMAT
    name: str
    design: Design
    command: str
    """The shell command that repeats the experiment."""
    plan: str = ""
    """The text of the plan, for the reader. The analysis never looks at it."""
    fingerprint: str = ""
    """A digest of the settings that the design does not show. A folder is resumed only under the same one."""
    notes: list[str] = []


class Load(msgspec.Struct, frozen=True):
    """Requests in the server during one run, sampled from its /metrics."""

    samples: int
    mean_running: float
    peak_running: float
    mean_waiting: float
    peak_waiting: float


class FinishedRun(msgspec.Struct, frozen=True, tag="run"):
    """A run that counts."""

    block: int
    arm: str
    folder: str
    """Relative to the experiment's folder."""
    engine_version: str | None = None
    load: Load | None = None
    seconds: float = 0.0
    stop_chance: float | None = None
    """The mean exact chance of an end right after the thinking, where the plan asks for it."""


class InfrastructureFailure(msgspec.Struct, frozen=True, kw_only=True, tag="infrastructure"):
    """A try that says nothing about the model, such as one whose engine crashed. Its block and arm stay to be run."""

    block: int
    arm: str
    reason: str


class Stop(msgspec.Struct, frozen=True, kw_only=True, tag="stop"):
    """The early stop ended the experiment."""

    blocks: int
    reason: str


Event = Check | FinishedRun | InfrastructureFailure | Stop


@dataclass
class ExperimentFolder:
    """An experiment as far as it has come."""

    path: Path
    manifest: Manifest
    checks: dict[str, Check] = field(default_factory=dict)
    runs: dict[tuple[int, str], FinishedRun] = field(default_factory=dict)
    """By block and arm, in the order in which they finished."""
    failures: list[InfrastructureFailure] = field(default_factory=list)
    stop: Stop | None = None
    unreadable_lines: int = 0

    @property
    def is_finished(self) -> bool:
        design = self.manifest.design
        return bool(self.stop) or len(self.runs) == design.blocks * len(design.arms)

    def new_run_folder(self, block: int, arm: str) -> str:
        """A relative path that no earlier try has used. It is not created."""
        number = [known.name for known in self.manifest.design.arms].index(arm)
        names = (f"runs/block{block:03}-arm{number:02}-try{attempt}" for attempt in itertools.count(1))
        return next(name for name in names if not (self.path / name).exists())

    def record(self, event: Event) -> None:
        """Append the event, and return once it is on the disk. Only for a folder from `write_experiment`."""
        with open(self.path / JOURNAL, "a+b", opener=private_opener) as journal:
            if journal.tell():
                journal.seek(-1, os.SEEK_END)
                if journal.read(1) != b"\n":  # A kill or a full disk tore the last line.
                    journal.write(b"\n")
            journal.write(msgspec.json.encode(event) + b"\n")
            journal.flush()
            os.fsync(journal.fileno())
        self.apply(event)

    def apply(self, event: Event) -> None:
        match event:
            case Check():
                self.checks[event.arm] = event
            case FinishedRun():
                self.runs.setdefault((event.block, event.arm), event)
            case InfrastructureFailure():
                self.failures.append(event)
            case Stop():
                self.stop = event


def read_experiment(path: Path) -> ExperimentFolder:
    """Read a folder, also while it is being written."""
    folder = ExperimentFolder(path, _read_manifest(path / MANIFEST))
    if not (path / JOURNAL).exists():
        return folder
    decoder, design = msgspec.json.Decoder(Event), folder.manifest.design
    arms = {arm.name for arm in design.arms}
    with (path / JOURNAL).open("rb") as journal:
        for line in filter(bytes.strip, journal):
            try:
                event = decoder.decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError):
                folder.unreadable_lines += 1
                continue
            if isinstance(event, FinishedRun) and not (event.arm in arms and 0 <= event.block < design.blocks):
                raise SwarmError(f"{path / JOURNAL} holds a run that is not in the plan in {MANIFEST}.")
            folder.apply(event)
    return folder


@contextmanager
def write_experiment(path: Path, manifest: Manifest) -> Iterator[ExperimentFolder]:
    """Start an experiment in an empty folder, or resume the same one. One command at a time may do so."""
    private_folder(path, (MANIFEST, JOURNAL, "engines") if is_experiment(path) else ())
    if not is_experiment(path) and {entry.name for entry in path.iterdir()} - {_LOCK, _PARTIAL_MANIFEST}:
        raise SwarmError(f"{path} is not empty and holds no experiment. Choose another folder with --out.")
    try:
        lock = FileLock(path / _LOCK).acquire(timeout=0)
    except Timeout:
        raise SwarmError(f"Another command is writing to {path}. Wait for it, or choose another --out.") from None
    with lock:
        if not is_experiment(path):
            write_manifest(path, manifest)
        folder = read_experiment(path)
        if (folder.manifest.design, folder.manifest.fingerprint) != (manifest.design, manifest.fingerprint):
            raise SwarmError(f"{path} was begun with another plan or input. Restore that, or choose a new --out.")
        yield folder


def write_manifest(path: Path, manifest: Manifest) -> None:
    """Write it whole or not at all."""
    with open_private(path / _PARTIAL_MANIFEST) as partial:
        partial.write(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
        partial.flush()
        os.fsync(partial.fileno())
    (path / _PARTIAL_MANIFEST).replace(path / MANIFEST)


class _Versioned(msgspec.Struct):
    format: int


def _read_manifest(file: Path) -> Manifest:
    if not file.is_file():
        raise SwarmError(f"{file.parent} is not an experiment: it has no {MANIFEST}.")
    if (version := read_json(file, _Versioned).format) > FORMAT:
        raise SwarmError(f"{file} has format {version}, and this release reads up to {FORMAT}. Upgrade swarm.")
    return read_json(file, Manifest)


def read_json(file: Path, kind: type[Stored]) -> Stored:
    try:
        return msgspec.json.decode(file.read_text(encoding="utf-8-sig"), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise SwarmError(f"{file} is damaged: {error}") from None
