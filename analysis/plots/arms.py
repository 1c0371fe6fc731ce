"""Plots with a row for each arm."""

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from analysis import wording
from analysis.comparison import Comparison
from analysis.plots import style
from analysis.study import Study
from analysis.tally import Outcome, RunTally
from swarm.diagnose import CAUSES, Cause, Culprit
from swarm.stats.rates import total

_VERDICT_COLOURS = {
    "differs": style.RED,
    "equivalent": style.GREEN,
    "inconclusive": style.GREY,
    "not tested": style.PALE,
}
_CAUSE_COLOURS: dict[Cause, str] = {
    "bad_call_id": style.RED,
    "parser_dropped": style.BLUE,
    "parser_leak": style.SKY,
    "call_in_reasoning": "#003f63",
    "call_in_text": "#7b5cb8",
    "answer_in_reasoning": "#b9a6e0",
    "degenerate_output": "#7a4a21",
    "eos_after_think": style.GREEN,
    "eos_in_think": "#8ad3bd",
    "model_bad_arguments": style.PINK,
    "stop_string": style.ORANGE,
    "length": style.YELLOW,
    "unknown": style.GREY,
}
_SMALLEST_AXIS = 0.03


def rates(study: Study, outcome: Outcome, comparison: Comparison) -> Figure | None:
    if not (shown := comparison.rates[: style.MOST_ROWS]):
        return None
    title = style.with_cut(outcome.title, len(comparison.rates))
    figure, axes = style.plot_of_rows(title, [rate.arm for rate in shown])
    untested = {contrast.arm for contrast in comparison.contrasts if not contrast.tested}
    runs, widest = study.runs_by_arm(), _SMALLEST_AXIS
    for row, rate in enumerate(shown):
        colour = style.GREY if rate.arm in untested else style.BLUE
        of_runs = [count.rate for count in outcome.counts(runs[rate.arm]).values()] if rate.runs > 1 else []
        axes.plot(of_runs, [row + 0.28] * len(of_runs), "|", color=style.GREY, alpha=0.6, markersize=5)
        axes.plot(rate.interval, [row, row], color=colour, linewidth=2)
        axes.plot(rate.rate, row, "o", color=colour, clip_on=False)
        widest = max(widest, rate.interval[1], *of_runs)
    axes.set_xlim(-0.015 * widest, 1.04 * widest)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    labels = [f"{wording.percent(rate.rate)}{', not tested' * (rate.arm in untested)}" for rate in shown]
    style.label_rows_on_right(axes, labels)
    handles = [
        Line2D([], [], marker="o", color=style.BLUE, label=f"rate, with its {wording.level(comparison)} interval")
    ]
    if any(rate.runs > 1 for rate in shown):
        handles.append(Line2D([], [], marker="|", linestyle="", color=style.GREY, label="one run"))
    style.add_legend(axes, handles)
    return figure


def effects(outcome: Outcome, comparison: Comparison) -> Figure | None:
    """For a factorial, its main effects and interactions. Otherwise each arm against the baseline."""
    contrasts = [*comparison.main_effects, *comparison.interactions] or comparison.contrasts
    if not (shown := contrasts[: style.MOST_ROWS]):
        return None
    what = "main effects, then interactions" if comparison.main_effects else "each arm less the baseline"
    title = style.with_cut(f"{outcome.label.capitalize()}: {what}", len(contrasts))
    figure, axes = style.plot_of_rows(title, [contrast.arm for contrast in shown])
    margin = 100 * comparison.margin
    axes.axvspan(-margin, margin, color=style.GREEN, alpha=0.1, linewidth=0)
    axes.axvline(0, color=style.INK, linewidth=0.8)
    if comparison.main_effects and comparison.interactions:
        axes.axhline(len(comparison.main_effects) - 0.5, color=style.PALE, linewidth=0.8)
    for row, contrast in enumerate(shown):
        colour = _VERDICT_COLOURS[wording.decision(contrast)]
        axes.plot([100 * limit for limit in contrast.interval], [row, row], color=colour, linewidth=2)
        axes.plot(100 * contrast.difference, row, "s", color=colour, mfc=colour if contrast.tested else "white")
    # An interval without bounds runs off the plot, rather than squeezing the others.
    ends = [100 * end for c in shown for end in (c.difference, *c.interval) if abs(end) < 1 or end == c.difference]
    low, high = min(-margin, *ends), max(margin, *ends)
    axes.set_xlim(low - 0.06 * (high - low), high + 0.06 * (high - low))
    axes.set_xlabel("Percentage points. To the left, fewer failures.")
    labels = [f"{c.verdict}, Holm p {wording.p_value(c.p_adjusted)}" if c.tested else "not tested" for c in shown]
    style.label_rows_on_right(axes, labels)
    interval = Line2D([], [], marker="s", color=style.GREY, label=f"{wording.level(comparison)} interval")
    style.add_legend(axes, [interval, Patch(color=style.GREEN, alpha=0.15, label="equivalence margin")])
    return figure


def causes(study: Study) -> Figure | None:
    runs = study.runs_by_arm()
    names = list(runs)[: style.MOST_ROWS]
    title = style.with_cut("Causes of failure, as a share of first attempts", len(runs))
    figure, axes = style.plot_of_rows(title, names)
    lefts, handles = [0.0] * len(names), []
    for cause in (cause for cause, facts in CAUSES.items() if facts.culprit is not Culprit.NOBODY):
        colour = _CAUSE_COLOURS.get(cause, style.INK)
        shares = [_share(runs[name], cause) for name in names]
        if any(shares):
            axes.barh(range(len(names)), shares, 0.62, left=lefts, color=colour)
            handles.append(Patch(color=colour, label=cause))
            lefts = [left + share for left, share in zip(lefts, shares, strict=True)]
    if not handles:
        return None
    for row in (row for row, left in enumerate(lefts) if not left):
        axes.annotate("none", (0, row), (4, 0), textcoords="offset points", va="center", color=style.GREY, size=8.5)
    axes.set_xlim(0, 1.04 * max(lefts))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    style.add_legend(axes, handles)
    return figure


def _share(runs: list[RunTally], cause: Cause) -> float:
    count = total([run.share(lambda kind: kind.cause == cause) for run in runs])
    return count.rate if count.requests else 0.0
