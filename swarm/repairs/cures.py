"""Recommend cures from what the shipped plan `cures` measured. `python -m benchmarks.findings` writes its table."""

import csv
from collections import defaultdict
from collections.abc import Iterable
from importlib.resources import files
from statistics import fmean
from typing import NamedTuple

import msgspec

from swarm.diagnose import Cause

TABLE = files("swarm.repairs").joinpath("cures.csv")
CURED_BELOW = 0.05
"""The think-only rate under which a cure counts as one. The plan plants 30%, and its samples are small."""


class CureUse(NamedTuple):
    """The command for someone who runs the server, and the one for someone who does not."""

    server: str = ""
    outside: str = ""
    note: str = ""


USES = {
    "middleware": CureUse("swarm fix middleware", "swarm proxy"),
    "end-guard": CureUse("swarm fix end-guard", note="vLLM 0.28.0 refuses it beside speculative decoding."),
    "strict-level": CureUse("vllm serve --tool-strict-level function", note="It needs vLLM 0.35.0."),
    "strict": CureUse(outside="swarm proxy --strict"),
    "prevent": CureUse(outside="swarm proxy --prevent", note="It works on Chat Completions only."),
    "recover": CureUse(outside="swarm proxy --recover"),
}
"""By the plan's level. Of two that measure alike, the earlier is preferred."""


class CureCell(msgspec.Struct, frozen=True, kw_only=True):
    """One arm of the plan. Extra costs are over the arm with a well-formed model and no fix."""

    behaviour: str
    cause: Cause
    fix: str
    think_only: int
    first_attempts: int
    agents_completed: int
    agents: int
    extra_tokens: float
    """As a share of the generated tokens."""
    extra_ms: float
    """For one step of an agent."""


class RatedCure(NamedTuple):
    """A cure against every planted fault that has one of the causes."""

    fix: str
    worst_rate: float
    extra_tokens: float

    @property
    def works(self) -> bool:
        return self.worst_rate < CURED_BELOW


def measured_cells() -> list[CureCell]:
    rows = csv.DictReader(TABLE.read_text(encoding="utf-8").splitlines())
    return [msgspec.convert(row, CureCell, strict=False) for row in rows]


def rate_cures(cells: Iterable[CureCell], causes: Iterable[str]) -> list[RatedCure]:
    """Those that work come first, the cheapest ahead. A whole percent of tokens is the least that counts."""
    wanted, by_fix = set(causes), defaultdict(list)
    for cell in cells:
        if cell.cause in wanted and cell.fix in USES:
            by_fix[cell.fix].append(cell)
    rated = [
        RatedCure(fix, max(c.think_only / c.first_attempts for c in own), fmean(c.extra_tokens for c in own))
        for fix in USES
        if (own := by_fix[fix])
    ]
    return sorted(rated, key=lambda cure: (not cure.works, max(0, round(cure.extra_tokens, 2))))
