"""The bundle: a zip of plain files, which is read in place. Nothing is unpacked, and no name in it is followed.

README.md                  the summary
bundle.json                the counts of the whole, and each attempt's place, raw output and verdict
attempts/N.request.json    its request, if one was recorded
attempts/N.reply.sse       its reply, or N.reply.json if that was not streamed
"""

import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec

from swarm.diagnose import Cause, Symptom
from swarm.errors import SwarmError
from swarm.importers.files import ZIP_ERRORS
from swarm.record import Attempt, Recording, RunInfo
from swarm.record.layout import StoredAttempt
from swarm.wire import assemble, read_terms
from swarm.wire.apis import APIS

FORMAT = 1
MANIFEST_FILE = "bundle.json"
MOST_ATTEMPTS = 1000
MAX_UNPACKED_BYTES = 256 * 2**20

REPLAY_WARNING = "Replaced text may not provoke a real model as the original did, and it takes more tokens."
NO_TOKEN_IDS = "A bundle holds no token ids, so --tokenizer helps only `swarm share` of the original record."


class SharedAttempt(StoredAttempt, kw_only=True):
    """An attempt, but for its bodies."""

    number: Annotated[int, msgspec.Meta(ge=1, le=MOST_ATTEMPTS)]
    """It names the attempt's files."""
    symptom: Symptom
    cause: Cause
    """Like `symptom`, that of the original. `swarm inspect` does not read them, but judges afresh."""
    streamed: bool = False
    restated: bool = False
    """The record held no bytes, so the reply was written from what a client had noted."""

    def __post_init__(self) -> None:
        if self.api not in APIS:
            raise ValueError("an attempt names an API that this swarm does not know")

    @property
    def request_file(self) -> str:
        return f"attempts/{self.number}.request.json"

    @property
    def reply_file(self) -> str:
        return f"attempts/{self.number}.reply.{'sse' if self.streamed else 'json'}"

    def as_attempt(self, request: bytes, response: bytes) -> Attempt:
        exchange = self.exchange(request, response)
        reply = assemble(exchange)
        if self.restated:
            reply.shape_faults = []  # We wrote these bytes, so their shape says nothing of the server.
        return replace(self.attempt(reply), terms=read_terms(exchange), exchange=lambda: exchange)


class SharedRun(msgspec.Struct):
    """The attempts that come from one recording, or from one segment of a proxy's."""

    info: RunInfo
    attempts: list[SharedAttempt]


class VerdictCount(msgspec.Struct):
    """How often the whole record has a verdict, and how often the bundle has."""

    symptom: Symptom
    cause: Cause
    attempts: int
    shared: int = 0
    left_out: int = 0
    """Chosen, but not shared, since the replaced attempt failed a check."""


class _Versioned(msgspec.Struct):
    swarm_bundle: int


class BundleManifest(_Versioned):
    """The content of bundle.json."""

    swarm_version: str
    counts: list[VerdictCount]
    runs: Annotated[list[SharedRun], msgspec.Meta(max_length=MOST_ATTEMPTS)]

    @property
    def attempts(self) -> list[SharedAttempt]:
        return [attempt for run in self.runs for attempt in run.attempts]

    @property
    def extent(self) -> str:
        """What part of its record the bundle is, as a clause."""
        failures = sum(count.attempts for count in self.counts if count.symptom != "ok")
        whole = sum(count.attempts for count in self.counts)
        return f"{len(self.attempts):,} of the {failures:,} failure(s) among {whole:,} attempt(s)"


def is_bundle(path: Path) -> bool:
    """Whether `path` is a bundle's zip, or the folder that it was unpacked to."""
    if path.is_dir():
        return (path / MANIFEST_FILE).is_file() and (path / "attempts").is_dir()
    try:
        with zipfile.ZipFile(path) as archive:
            return MANIFEST_FILE in archive.namelist()
    except ZIP_ERRORS:
        return False


def open_bundle(path: Path) -> Iterator[Recording]:
    """One recording for each that the bundle was made from."""
    sizes, read = _in_folder(path) if path.is_dir() else _in_zip(path)
    if sum(sizes.values()) > MAX_UNPACKED_BYTES:
        raise SwarmError(f"{path} unpacks to over the limit of {MAX_UNPACKED_BYTES >> 20} MB for a bundle.")
    manifest = _manifest(path, read(MANIFEST_FILE))
    attempts = manifest.attempts
    if not attempts or len({attempt.number for attempt in attempts}) < len(attempts):
        raise SwarmError(f"{path} is a damaged bundle: {MANIFEST_FILE} lists no attempt, or one twice.")
    needed = (name for attempt in attempts for name in (attempt.request_file, attempt.reply_file))
    if lacking := next((name for name in needed if name not in sizes), None):
        raise SwarmError(f"{path} is a damaged bundle: it lacks {lacking}.")
    extent = f"This bundle holds {manifest.extent}, with their text replaced. Its rates are not those of the whole."
    for number, run in enumerate(manifest.runs, 1):
        source = str(path) if len(manifest.runs) == 1 else f"{path}#{number}"
        notes = [extent, REPLAY_WARNING]
        if any(each.generated is None for each in run.attempts):
            notes.append(NO_TOKEN_IDS)
        yield Recording(source=source, info=run.info, attempts=partial(_attempts, run, read), notes=notes)


def _attempts(run: SharedRun, read: Callable[[str], bytes]) -> Iterator[Attempt]:
    return (each.as_attempt(read(each.request_file), read(each.reply_file)) for each in run.attempts)


def _manifest(path: Path, content: bytes) -> BundleManifest:
    try:
        if (found := msgspec.json.decode(content, type=_Versioned).swarm_bundle) > FORMAT:
            raise SwarmError(f"{path} has format {found}, and this swarm reads bundles up to {FORMAT}. Upgrade it.")
        return msgspec.json.decode(content, type=BundleManifest)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise SwarmError(f"{path} is a damaged bundle: {MANIFEST_FILE}: {error}.") from None


def _in_folder(folder: Path) -> tuple[dict[str, int], Callable[[str], bytes]]:
    # A link that came out of a stranger's zip could lead anywhere.
    inside = folder.resolve()
    found = [inside / MANIFEST_FILE, *inside.glob("attempts/*")]
    files = [file for file in found if file.is_file() and file.resolve() == file]
    if found[0] not in files:
        raise SwarmError(f"{folder / MANIFEST_FILE} is a link, which a bundle never holds.")
    sizes = {file.relative_to(inside).as_posix(): file.stat().st_size for file in files}
    return sizes, lambda name: (inside / name).read_bytes()


def _in_zip(path: Path) -> tuple[dict[str, int], Callable[[str], bytes]]:
    # It stays open for as long as a recording may read from it.
    archive = zipfile.ZipFile(path)
    entries = {entry.filename: entry for entry in archive.infolist()}
    # zipfile bounds what it unpacks at once only for these.
    if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries.values()):
        raise SwarmError(f"{path} is not compressed as a bundle is. Give the zip that `swarm share` wrote.")

    def read(name: str) -> bytes:
        try:
            with archive.open(name) as file:
                # No more than it declares, since that is what the limit was held against.
                return file.read(entries[name].file_size + 1)
        except ZIP_ERRORS as error:
            raise SwarmError(f"{path} is a damaged bundle: {name}: {error}.") from None

    return {name: entry.file_size for name, entry in entries.items()}, read
