"""The levels of a plan's `fix`. Stored plans name them, so each keeps its meaning whatever the proxy's defaults are."""

from dataclasses import dataclass

from msgspec.structs import replace

from swarm.repairs import REPAIRS, SERVER_FILES
from swarm.repairs.settings import NO_REPAIRS, ProxySettings, with_repairs


@dataclass(frozen=True)
class PlannedFix:
    """Where a level acts: in a proxy before the server, or in the server."""

    proxy: ProxySettings | None = None
    server_file: str | None = None
    server_flags: tuple[str, ...] = ()


def _only(*repairs: str) -> ProxySettings:
    return with_repairs(NO_REPAIRS, dict.fromkeys(repairs, True))


FIXES: dict[str, PlannedFix] = {
    **{repair.name: PlannedFix(_only(repair.name)) for repair in REPAIRS},
    "none": PlannedFix(),
    "cure": PlannedFix(ProxySettings()),
    "proxy": PlannedFix(_only("ids", "failed_thinking", "reasoning", "terminator")),
    "retry": PlannedFix(replace(_only("recover"), continues=False)),
    **{name: PlannedFix(server_file=name) for name in SERVER_FILES},
    "strict-level": PlannedFix(server_flags=("--tool-strict-level", "function")),
}
