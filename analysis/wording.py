"""Numbers and contrasts in words, the same in the terminal and in reports."""

from collections.abc import Sequence
from math import ceil, log10

from analysis.comparison import Comparison, Contrast, Rate
from swarm.record import Table

Row = list[str | int | float]


def percent(share: float) -> str:
    return "<0.01%" if 1e-11 < share < 0.0001 else f"{_digits(100 * share)}%"


def points(difference: float) -> str:
    return f"{'+' if difference > 0 else ''}{_digits(100 * difference)}"


def p_value(p: float) -> str:
    return "<0.0001" if p < 0.0001 else f"{p:.4f}" if p < 0.1 else f"{p:.2f}"


def level(comparison: Comparison) -> str:
    return f"{100 * (1 - comparison.alpha):g}%"


def decision(contrast: Contrast) -> str:
    return contrast.verdict if contrast.tested else "not tested"


def rate_range(rate: Rate) -> str:
    return " to ".join(map(percent, rate.interval))


def points_range(contrast: Contrast) -> str:
    return " to ".join(map(points, contrast.interval))


def rates_table(title: str, comparison: Comparison) -> Table:
    rows: list[Row] = [
        [rate.arm, percent(rate.rate), rate_range(rate), rate.failures, rate.requests, rate.runs]
        for rate in comparison.rates
    ]
    return Table(title, ["Arm", "Rate", f"{level(comparison)} interval", "Failures", "Requests", "Runs"], rows)


def contrast_tables(comparison: Comparison) -> list[Table]:
    """Those that have rows. Differences are in percentage points."""
    baseline = comparison.contrasts[0].baseline if comparison.contrasts else ""
    families = [
        (f"Each arm less {baseline}", "Arm", comparison.contrasts),
        ("Main effects: each level less the baseline's, over all other factors", "Level", comparison.main_effects),
        ("Interactions: how much one level adds to the other's effect", "Effect", comparison.interactions),
    ]
    columns = ["Points", f"{level(comparison)} interval", "p", "Holm p", "Verdict"]
    return [Table(title, [first, *columns], list(map(_row, found))) for title, first, found in families if found]


def ratio_cells(contrast: Contrast) -> list[str]:
    """For a contrast of logarithms."""
    ratio, low, high = (f"{10**value:.3g}" for value in (contrast.difference, *contrast.interval))
    return [ratio, f"{low} to {high}", p_value(contrast.p_adjusted), decision(contrast)]


def contrast_notes(comparison: Comparison) -> list[str]:
    """Contrasts with the same note share a line."""
    arms: dict[str, list[str]] = {}
    for contrast in (*comparison.contrasts, *comparison.main_effects, *comparison.interactions):
        if contrast.note:
            arms.setdefault(contrast.note, []).append(contrast.arm)
        if contrast.unit == "group":
            arms.setdefault(f"compared over {contrast.units} engine swaps, not over blocks", []).append(contrast.arm)
    return [f"{listed(list(dict.fromkeys(names)))}: {note}." for note, names in arms.items()]


def method(comparison: Comparison) -> str:
    test = "a sign-flip test" if comparison.test == "sign-flip" else "an anytime-valid betting test"
    return (
        f"The unit is the run, and p is from {test} within blocks. An arm differs if its Holm p is at most "
        f"{comparison.alpha:g}, and is equivalent if its interval lies within {100 * comparison.margin:g} points of 0."
    )


def listed(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _row(contrast: Contrast) -> Row:
    p_values = [p_value(p) if contrast.tested else "-" for p in (contrast.p, contrast.p_adjusted)]
    return [contrast.arm, points(contrast.difference), points_range(contrast), *p_values, decision(contrast)]


def _digits(value: float) -> str:
    """One decimal, but a bound that is just off zero must not read as zero."""
    if abs(value) < 1e-9:
        return "0.0"
    return f"{value:.1f}" if abs(value) >= 0.05 else f"{value:.{ceil(-log10(abs(value)))}f}"
