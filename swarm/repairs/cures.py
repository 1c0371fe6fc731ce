"""Rank the cures by which causes each removes."""

from collections.abc import Mapping
from typing import NamedTuple

from swarm.diagnose import Cause
from swarm.repairs import REPAIRS, SERVER_FILES


class Cure(NamedTuple):
    command: str
    causes: frozenset[Cause]
    is_in_the_server: bool = False


def cures_for(failures: Mapping[Cause, int], engine: str | None = None) -> list[Cure]:
    """Those that remove any of the causes, with only these, and the most failures first. None is any engine."""
    by_default = frozenset(cause for repair in REPAIRS if repair.on_by_default for cause in repair.cures)
    cures = [Cure("swarm proxy", by_default)]
    if engine in (None, "vLLM"):
        cures += [Cure(f"swarm fix {name}", frozenset(file.cures), True) for name, file in SERVER_FILES.items()]
        cures += [Cure(f"swarm proxy --{r.flag}", frozenset(r.cures)) for r in REPAIRS if not r.on_by_default]
    useful = [cure._replace(causes=cure.causes & failures.keys()) for cure in cures if cure.causes & failures.keys()]
    return sorted(useful, key=lambda cure: -sum(failures[cause] for cause in cure.causes))
