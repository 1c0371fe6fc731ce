"""False positives, coverage and power of `swarm compare`, over simulated experiments whose failures cluster.

python benchmarks/statistics_benchmark.py [--experiments 2000] [--json]
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import sqrt

import click
import numpy as np
from scipy.stats import fisher_exact

from analysis.comparison import Counts, answer, arm_rates, compare_counts, reason_to_stop
from analysis.design import Arm, Design, arm_questions
from swarm.stats.binomial import exact_interval
from swarm.stats.rates import Count
from swarm.stats.simulation import Swarm, vary

Measures = Iterator[tuple[str, float]]
SHARE_OF_BLOCKS = "share of the planned blocks run"


@dataclass(frozen=True)
class World:
    """The truth behind a simulated experiment."""

    design: Design
    rates: list[float]
    swarm: Swarm = field(default_factory=Swarm)
    engine_correlation: float = 0.0
    """Between requests that one start of an engine served."""

    def draw(self, random: np.random.Generator) -> Counts:
        design = self.design
        expected = np.tile(self.rates, (design.blocks, 1))
        if self.engine_correlation:
            groups = design.group_of(design.blocks - 1) + 1
            starts = vary(expected[:groups], self.engine_correlation, random)
            expected = starts[[design.group_of(block) for block in range(design.blocks)]]
        failures = self.swarm.failures(expected, random)
        return {
            (block, arm.name): Count(int(failures[block, index]), self.swarm.requests)
            for block in range(design.blocks)
            for index, arm in enumerate(design.arms)
        }


def arms(count: int) -> list[Arm]:
    return [Arm(name=f"arm{index}", engine=f"engine{index}") for index in range(count)]


def contrasts(world: World, counts: Counts) -> Measures:
    found = answer(arm_questions(world.design, {}), world.design, counts)
    truths = [rate - world.rates[0] for rate in world.rates[1:]]
    if 0 in truths:
        yield "false positives", any(c.verdict == "differs" for c, t in zip(found, truths, strict=True) if t == 0)
    if truths[0] and abs(truths[0]) <= world.design.margin * 1.001:
        yield "wrongly equivalent", found[0].verdict == "equivalent"
    elif truths[0]:
        yield "power", found[0].verdict == "differs"
    yield "coverage of the difference", found[0].interval[0] <= truths[0] <= found[0].interval[1]


def rates(world: World, counts: Counts) -> Measures:
    yield from contrasts(world, counts)
    low, high = arm_rates(world.design, counts)[0].interval
    yield "coverage of the rate", low <= world.rates[0] <= high


def beside_naive(world: World, counts: Counts) -> Measures:
    yield from rates(world, counts)
    totals = arm_rates(world.design, counts)
    table = [[total.failures, total.requests - total.failures] for total in totals]
    yield "(Fisher on requests: false positives)", fisher_exact(table).pvalue <= 0.05
    low, high = exact_interval(totals[0].failures, totals[0].requests)
    yield "(binomial interval on requests: coverage)", low <= world.rates[0] <= high


def beside_ungrouped(world: World, counts: Counts) -> Measures:
    yield from rates(world, counts)
    by_block = Design(arms=world.design.arms, blocks=world.design.blocks)
    yield (
        "(blocks as the unit: false positives)",
        compare_counts(by_block, counts, {}).contrasts[0].verdict == "differs",
    )


def factorial(world: World, counts: Counts) -> Measures:
    """The first factor has an effect and the second has none."""
    found = compare_counts(world.design, counts, {})
    yield "power for the real main effect", found.main_effects[0].verdict == "differs"
    yield "false positives for the other", found.main_effects[1].verdict == "differs"
    yield "false positives for the interaction", found.interactions[0].verdict == "differs"


def stopping_early(world: World, counts: Counts) -> Measures:
    for blocks in range(1, world.design.blocks + 1):
        seen = {key: count for key, count in counts.items() if key[0] < blocks}
        if reason_to_stop(world.design, seen, {}):
            break
    yield from contrasts(world, seen)
    yield SHARE_OF_BLOCKS, blocks / world.design.blocks


def scenarios() -> Iterator[tuple[str, World, Callable[[World, Counts], Measures]]]:
    two, six = Design(arms=arms(2)), Design(arms=arms(6))
    yield "10% and 10%", World(two, [0.1, 0.1]), beside_naive
    yield "10% and 10%, 6 blocks", World(Design(arms=arms(2), blocks=6), [0.1, 0.1]), rates
    yield "10% and 10%, correlations tripled", World(two, [0.1, 0.1], Swarm(12, 8, 0.09, 0.45)), rates
    yield "1% and 1%", World(two, [0.01, 0.01]), rates
    yield "six arms at 10%", World(six, [0.1] * 6), contrasts
    yield "2% and 0%, the edge of the margin", World(two, [0.02, 0.0]), rates
    for rate in (0.0, 0.02, 0.05, 0.2):
        yield f"10% and {rate:.0%}", World(two, [0.1, rate]), contrasts
    yield "six arms at 10%, but one at 0%", World(six, [0.1, 0.0, 0.1, 0.1, 0.1, 0.1]), contrasts
    grouped = Design(arms=arms(2), blocks=18, blocks_per_group=3)
    yield "10% and 10%, 6 engine swaps of 3 blocks", World(grouped, [0.1, 0.1], Swarm(), 0.03), beside_ungrouped
    cells = [Arm(name=a + b, levels={"a": a, "b": b}) for a in "01" for b in "01"]
    yield "2 x 2 factorial, 10% and 2%", World(Design(arms=cells, kind="factorial"), [0.1, 0.1, 0.02, 0.02]), factorial
    sequential = Design(arms=arms(2), blocks=30, early_stop=True)
    for rate in (0.1, 0.05, 0.0):
        yield f"early stop within 30 blocks, 10% and {rate:.0%}", World(sequential, [0.1, rate]), stopping_early


@click.command(help=__doc__)
@click.option("--experiments", type=click.IntRange(min=1), default=2000, show_default=True, help="For each scenario.")
@click.option("--seed", default=1, show_default=True)
@click.option("--json", "as_json", is_flag=True)
def main(experiments: int, seed: int, as_json: bool) -> None:
    results = {}
    for number, (name, world, measure) in enumerate(scenarios()):
        random = np.random.default_rng([seed, number])
        totals: Counter[str] = Counter()
        for _ in range(experiments):
            totals.update({key: float(value) for key, value in measure(world, world.draw(random))})
        results[name] = {key: total / experiments for key, total in totals.items()}
        click.echo(name, err=as_json)
        for key, share in results[name].items():
            error = "" if key == SHARE_OF_BLOCKS else f" +- {1.96 * sqrt(share * (1 - share) / experiments):.1%}"
            click.echo(f"  {key:<44}{share:7.1%}{error}", err=as_json)
    if as_json:
        click.echo(json.dumps({"experiments": experiments, "seed": seed, "scenarios": results}, indent=2))


if __name__ == "__main__":
    main()
