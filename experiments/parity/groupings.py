"""Ways to group a reply's tokens into deltas."""

import itertools
import math
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from experiments.parity.cases import Case, Sizes

GroupingKind = Literal["given", "fixed", "placement", "random"]

_FIXED_SIZES = (1, 2, 3, 4, 5, 8, 16, 32, 64, 256, 1024)
_RANDOM_GROUPINGS = 6
_SAMPLED_PLACEMENTS = 16
_MOST_PLACEMENTS = 1_300
_WIDE_SAMPLE = 120
SHORT_TOKENS = 400
"""A longer output gets only a few groupings, since parsers take time that grows with length times deltas."""
_LONG_WORK = 10_000_000


@dataclass(frozen=True)
class GroupingOptions:
    """Which groupings to try."""

    seed: int = 0
    exhaustive: bool = False
    """Try every placement of a merged delta in every output of up to `SHORT_TOKENS` tokens."""
    only: Sizes = ()
    """Try this grouping alone."""
    placements: int | None = None
    """The most placements of a merged delta to try in one case."""


def expand(sizes: Sizes, tokens: int) -> Sizes:
    """The size of each delta when `sizes` is applied to so many tokens."""
    deltas: list[int] = []
    for size in itertools.chain(sizes, itertools.repeat(sizes[-1])):
        if tokens <= 0:
            break
        deltas.append(min(size, tokens))
        tokens -= size
    return tuple(deltas)


def placement_count(tokens: int) -> int:
    return math.comb(tokens, 2)


def groupings(case: Case, tokens: int, options: GroupingOptions) -> dict[Sizes, set[GroupingKind]]:
    """Each distinct grouping of a case's tokens, with the kinds that it is of."""
    rng = random.Random(f"{options.seed} {case.name}")
    kinds: dict[GroupingKind, Iterable[Sizes]] = {"given": filter(None, [options.only or case.sizes])}
    if not options.only:
        kinds["fixed"] = [(size,) for size in _fixed_sizes(tokens)]
        limit = _placement_limit(case, tokens, options)
        limit = limit if options.placements is None else min(limit, options.placements)
        kinds["placement"] = _placements(tokens, limit, rng)
        kinds["random"] = _random(tokens, rng)
    found: dict[Sizes, set[GroupingKind]] = {}
    for kind, members in kinds.items():
        for sizes in members:
            found.setdefault(expand(sizes, tokens), set()).add(kind)
    return found


def _fixed_sizes(tokens: int) -> list[int]:
    if tokens <= SHORT_TOKENS:
        return [*_FIXED_SIZES, tokens]
    affordable = [size for size in _FIXED_SIZES if tokens * tokens / size <= _LONG_WORK]
    return [*affordable[::3], tokens]


def _placement_limit(case: Case, tokens: int, options: GroupingOptions) -> int:
    if tokens > SHORT_TOKENS:
        return 0
    if options.exhaustive:
        return placement_count(tokens)
    if not case.every_placement:
        return _SAMPLED_PLACEMENTS
    return _MOST_PLACEMENTS if placement_count(tokens) <= _MOST_PLACEMENTS else _WIDE_SAMPLE


def _placements(tokens: int, limit: int, rng: random.Random) -> Iterator[Sizes]:
    """Single tokens, but for one delta of two or more. Past the limit, the narrow ones come first: load makes those."""
    if limit == 0:
        return
    spans = [(start, width) for width in range(2, tokens + 1) for start in range(tokens - width + 1)]
    if len(spans) > limit:
        spans = spans[: limit // 2] + rng.sample(spans[limit // 2 :], limit - limit // 2)
    yield from ((*[1] * start, width, 1) for start, width in spans)


def _random(tokens: int, rng: random.Random) -> Iterator[Sizes]:
    for _ in range(_RANDOM_GROUPINGS if tokens <= SHORT_TOKENS else 1):
        largest = rng.choice((2, 4, 8, 16)) if tokens <= SHORT_TOKENS else tokens // 25
        yield tuple(rng.randint(1, largest) for _ in range(tokens))


def write_sizes(sizes: Sizes) -> str:
    """`1x12,5,1`: twelve single tokens, a delta of five, and single tokens to the end."""
    runs = [(size, len(list(run))) for size, run in itertools.groupby(sizes)]
    if len(runs) > 1 and runs[-1][1] == 1 and runs[-1][0] < runs[-2][0] and runs[-2][1] > 1:
        runs.pop()  # a last, short delta is what is left of a repeated size
    return ",".join([*(f"{size}x{count}" if count > 1 else str(size) for size, count in runs[:-1]), str(runs[-1][0])])


def read_sizes(text: str) -> Sizes:
    """The reverse of `write_sizes`. Raises ValueError."""
    sizes: list[int] = []
    for run in text.split(","):
        size, times, count = run.partition("x")
        repeats = int(count) if times else 1
        if int(size) < 1 or not 1 <= repeats <= 1_000_000 - len(sizes):
            raise ValueError(f"{run} is out of range")
        sizes += [int(size)] * repeats
    return tuple(sizes)
