"""Find the first release of vLLM in which a case changes."""

import re
import subprocess
import sys
from collections.abc import Callable, Sequence

import msgspec
from packaging.version import InvalidVersion, Version

from experiments.parity.results import Cell, Matrix, ReleaseChange
from experiments.parity.runner import ParitySettings, run_engine
from swarm.engines import LabEngine
from swarm.engines.cache import Progress
from swarm.errors import SwarmError, UsageError
from swarm.text import one_line


def parse_range(text: str) -> tuple[Version, Version]:
    try:
        old, new = (Version(end.strip().removeprefix("vllm==")) for end in text.split(".."))
    except (InvalidVersion, ValueError):
        raise UsageError(f"--bisect takes two releases, as in 0.21.0..0.28.0, not {one_line(text, 60)!r}.") from None
    if old >= new:
        raise UsageError(f"--bisect takes the older release first, and {old} is not older than {new}.")
    return old, new


def releases_between(old: Version, new: Version) -> list[str]:
    """Both ends, and the releases between them on the user's package index."""
    listing = subprocess.run([sys.executable, "-m", "pip", "index", "versions", "vllm"], capture_output=True, text=True)
    if not (found := re.search(r"^Available versions: (.+)", listing.stdout, re.MULTILINE)):
        raise SwarmError(f"pip could not list the releases of vLLM: {one_line(listing.stderr)}")
    known = set(map(Version, found[1].split(",")))
    if missing := [str(end) for end in (old, new) if end not in known]:
        raise UsageError(f"vLLM has no release {' or '.join(missing)} on your package index.")
    return [str(release) for release in sorted(known) if old <= release <= new]


def first_change(releases: Sequence[str], result: Callable[[str], object]) -> tuple[str, str, list[str]]:
    """The last release with the first one's result, the next that could be tested, and those between them.

    `result` gives None for a release that cannot be tested. The two ends must differ.
    """
    low, high, untested = 0, len(releases) - 1, set[int]()
    while candidates := [index for index in range(low + 1, high) if index not in untested]:
        middle = candidates[len(candidates) // 2]
        if (found := result(releases[middle])) is None:
            untested.add(middle)
        elif found == result(releases[0]):
            low = middle
        else:
            high = middle
    return releases[low], releases[high], list(releases[low + 1 : high])


class Bisection:
    """Runs each release at most once, however many cells ask for it."""

    def __init__(self, releases: Sequence[str], settings: ParitySettings, matrix: Matrix, progress: Progress) -> None:
        self._releases, self._settings, self._matrix, self._progress = releases, settings, matrix, progress
        self._tried: set[str] = set()

    def run(self) -> None:
        """Add each tested release's cells, and each cell's changes, to the matrix."""
        for end in (self._releases[0], self._releases[-1]):
            self._run(end)
        oldest = [cell for cell in self._matrix.cells if cell.engine == f"vllm=={self._releases[0]}"]
        self._matrix.changes = [change for cell in oldest for change in self._changes(cell)]
        self._matrix.cells.sort(key=lambda cell: self._releases.index(cell.engine.removeprefix("vllm==")))

    def _run(self, release: str) -> None:
        self._tried.add(release)
        run_engine(LabEngine(version=release), self._settings, self._matrix, self._progress)

    def _changes(self, oldest: Cell) -> list[ReleaseChange]:
        """One for each fault that only one end has, since two faults of a case may be mended in two releases."""
        newest = self._cell(self._releases[-1], oldest)
        assert newest
        unchanged = ReleaseChange(api=oldest.api, dialect=oldest.dialect, case=oldest.case, before=_outcome(oldest))
        faults = sorted(oldest.faults ^ newest.faults)
        return [self._locate(oldest, fault, unchanged) for fault in faults] or [unchanged]

    def _locate(self, oldest: Cell, fault: str, unchanged: ReleaseChange) -> ReleaseChange:
        def has_fault(release: str) -> bool | None:
            cell = self._cell(release, oldest)
            return None if cell is None else fault in cell.faults

        last, first, untested = first_change(self._releases, has_fault)
        before, after = (_outcome(self._cell(release, oldest) or oldest) for release in (last, first))
        found = {"last_unchanged": last, "first_changed": first, "untested": untested, "before": before, "after": after}
        return msgspec.structs.replace(unchanged, fault=fault, appears=fault not in oldest.faults, **found)

    def _cell(self, release: str, like: Cell) -> Cell | None:
        if release not in self._tried:
            try:
                self._run(release)
            except SwarmError as error:
                self._matrix.errors.append(str(error))
                self._progress(f"Skipping vLLM {release}. {error}")
        wanted = (f"vllm=={release}", like.api, like.dialect, like.case)
        return next((c for c in self._matrix.cells if (c.engine, c.api, c.dialect, c.case) == wanted), None)


def _outcome(cell: Cell) -> str:
    return ", ".join(sorted(cell.faults)) or "pass"
