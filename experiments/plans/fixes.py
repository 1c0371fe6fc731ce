"""The levels of a plan's `fix`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

from msgspec.structs import replace

from swarm.repairs import REPAIRS, SERVER_FILES
from swarm.repairs.settings import NO_REPAIRS, ProxySettings, with_repairs


@dataclass(frozen=True)
class PlannedFix:
    """Where a level acts: in a proxy before the server, or in the server."""

    proxy: ProxySettings | None = None
    server_file: str | None = None
    server_flags: tuple[str, ...] = ()


_ALONE = {repair.name: with_repairs(NO_REPAIRS, {repair.name: True}) for repair in REPAIRS if not repair.on_by_default}

FIXES: dict[str, PlannedFix] = {
    "none": PlannedFix(),
    "proxy": PlannedFix(ProxySettings()),
    **{name: PlannedFix(settings) for name, settings in _ALONE.items()},
    "retry": PlannedFix(replace(_ALONE["recover"], continues=False)),
    **{name: PlannedFix(server_file=name) for name in SERVER_FILES},
    "strict-level": PlannedFix(server_flags=("--tool-strict-level", "function")),
}

if TYPE_CHECKING:
    ArmFix: TypeAlias = str
else:
    ArmFix = Literal[tuple(FIXES)]
