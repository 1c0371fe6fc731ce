"""The result in rows and sentences, for the terminal and the bug report alike."""

from swarm.isolate.result import Isolation, Size, VariantResult
from swarm.record import Table
from swarm.render.outcomes import counted

PRIVATE_TEXT_WARNING = "The request and the model's output may hold private text. Read them before you share them."


def variants_table(result: Isolation) -> Table:
    tested = [variant for variant in (*result.variants, *result.workarounds) if variant.status != "not tested"]
    mixed = len({cause for variant in tested for cause in variant.causes}) > 1
    columns: dict[str, list[str]] = {
        "variant": [variant.name for variant in tested],
        "failed": [f"{variant.failures} of {variant.replies}" for variant in tested],
        "causes": [", ".join(variant.causes) if mixed else "" for variant in tested],
        "chance of a stop": [_chance(variant) for variant in tested],
        "errors": [str(variant.errors or "") for variant in tested],
        "result": [variant.status for variant in tested],
    }
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    return Table("Replays", list(filled), [list(row) for row in zip(*filled.values(), strict=True)])


def not_tested(result: Isolation) -> list[str]:
    """One line for each reason."""
    names: dict[str, list[str]] = {}
    for variant in (*result.variants, *result.workarounds):
        if variant.reason:
            names.setdefault(variant.reason, []).append(variant.name)
    return [f"Not tested: {', '.join(group)} ({reason})." for reason, group in names.items()]


def evidence(result: Isolation) -> list[str]:
    lines = []
    if test := result.confirmation:
        tested = result.conclusion.cure or result.conclusion.workaround
        lines.append(
            f"Confirmed on {test.pairs} fresh pairs: the {test.control} failed {test.baseline_failures} times and "
            f"{tested} {test.cure_failures} (anytime-valid p = {test.p:.2g})."
        )
    if shrunk := result.shrunk:
        line = (
            f"Shrunk from {_size(shrunk.before)} to {_size(shrunk.after)}. That failed in the same way in "
            f"{shrunk.failures} of {shrunk.replies} fresh replays"
        )
        cured = f", and in {shrunk.cure_failures} of {shrunk.cure_replies} with {result.conclusion.cure}"
        lines.append(f"{line}{cured if shrunk.cure_replies else ''}.")
    return lines


def cost(result: Isolation) -> str:
    spent = result.requests
    apart = {
        "for pairs and workarounds": spent.curing,
        "to shrink": spent.shrinking,
        "probes": spent.probes,
        "as background load": spent.background,
    }
    others = ", ".join(f"{count:,} {purpose}" for purpose, count in apart.items() if count)
    within = f"Requests: {spent.replays:,} of the budget of {spent.budget:,}."
    return f"{within} Apart from it: {others}." if others else within


def _size(size: Size) -> str:
    return f"{counted(size.messages, 'message')} and {counted(size.tools, 'tool')} ({size.bytes / 1000:,.1f} kB)"


def _chance(variant: VariantResult) -> str:
    if (end := variant.end_chance) is None:
        return ""
    return "<0.1%" if end.chance < 0.001 else f"{'<' if end.at_most else ''}{end.chance:.1%}"
