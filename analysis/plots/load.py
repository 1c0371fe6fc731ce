"""Plots of concurrency and time."""

from bisect import bisect_right
from collections import defaultdict
from itertools import cycle
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from analysis import wording
from analysis.comparison import Comparison
from analysis.design import Arm
from analysis.plots import style
from analysis.study import Study
from analysis.tally import FAULTS, MOST_SPANS, THINK_ONLY_STOPS, Outcome, Timeline, TimelineSpan
from swarm.diagnose import INFRASTRUCTURE
from swarm.stats.rates import Count, clustered_interval, total

_SERIES_COLOURS = (style.BLUE, style.RED, style.GREEN, style.ORANGE, style.PINK, style.SKY)
_SPAN_COLOURS = {
    "ok": style.PALE,
    "think-only stop": style.RED,
    "other failure": style.ORANGE,
    "HTTP error or cut": style.BLUE,
}
_MOST_BINS = 6
_ATTEMPTS_A_BIN = 40
_MOST_AGENTS = 32


class _Point(NamedTuple):
    place: int
    rate: float
    interval: tuple[float, float]


def concurrency(study: Study, outcome: Outcome, comparison: Comparison) -> Figure | None:
    """By the level that was set, if the experiment varied it. Otherwise by what happened within one run."""
    measured = {rate.arm for rate in comparison.rates}
    alike: dict[tuple[tuple[str, str], ...], list[Arm]] = defaultdict(list)
    for arm in study.design.arms:
        if arm.name in measured and arm.concurrency:
            alike[tuple(sorted(item for item in arm.levels.items() if item[0] != "concurrency"))].append(arm)
    if series := [arms for arms in alike.values() if len({arm.concurrency for arm in arms}) > 1]:
        return _by_level(study, series, outcome, comparison)
    return _within_run(study, study.timeline, outcome, comparison) if study.timeline else None


def timeline(study: Study) -> Figure | None:
    if not (run := study.timeline):
        return None
    by_agent: dict[str, list[TimelineSpan]] = defaultdict(list)
    for span in sorted(run.spans, key=lambda span: span.started):
        by_agent[span.agent].append(span)
    agents = list(by_agent)[:_MOST_AGENTS]
    title = f"Each agent's attempts{_which_run(study, run)}"
    if len(by_agent) > len(agents):
        title += f" (the first {len(agents)} agents)"
    figure, axes = style.plot_of_rows(title, agents, row_height=0.24)
    end = max(span.ended for agent in agents for span in by_agent[agent]) or 1.0
    for row, agent in enumerate(agents):
        spans = by_agent[agent]
        bars = [(span.started, max(span.ended - span.started, end / 250)) for span in spans]
        colours = [_SPAN_COLOURS[_kind_of(span)] for span in spans]
        axes.broken_barh(bars, (row - 0.34, 0.68), facecolors=colours, edgecolor="white", linewidth=0.5)
        if agent in run.lost_agents:
            axes.plot(spans[-1].ended + end / 70, row, "x", color=style.INK, markeredgewidth=1.6)
    axes.set_xlim(0, end * 1.03)
    axes.set_xlabel("Seconds")
    kinds = {_kind_of(span) for agent in agents for span in by_agent[agent]}
    handles: list[Patch | Line2D] = [Patch(color=c, label=kind) for kind, c in _SPAN_COLOURS.items() if kind in kinds]
    if set(agents) & set(run.lost_agents):
        handles.append(Line2D([], [], marker="x", linestyle="", color=style.INK, label="agent lost"))
    style.add_legend(axes, handles)
    return figure


def _by_level(study: Study, series: list[list[Arm]], outcome: Outcome, comparison: Comparison) -> Figure:
    shown = series[: len(_SERIES_COLOURS)]
    cut = f" (the first {len(shown)} of {len(series)} settings)" if len(series) > len(shown) else ""
    figure, axes = style.new_plot(f"{outcome.label.capitalize()} against concurrency{cut}", 3.8)
    levels = sorted({arm.concurrency or 0 for arms in shown for arm in arms})
    rates, runs = {rate.arm: rate for rate in comparison.rates}, study.runs_by_arm()
    peaks: dict[int, float] = defaultdict(float)
    for index, (arms, colour) in enumerate(zip(shown, cycle(_SERIES_COLOURS))):
        points = []
        for arm in arms:
            place = levels.index(arm.concurrency or 0)
            points.append(_Point(place, rates[arm.name].rate, rates[arm.name].interval))
            for run in runs[arm.name]:
                reached = run.server_load.peak_running if run.server_load else 0
                peaks[place] = max(peaks[place], reached or run.peak_requests or 0)
        varying = [name for name in arms[0].levels if len({other[0].levels.get(name) for other in shown}) > 1]
        label = ", ".join(f"{name}={arms[0].levels[name]}" for name in varying if name != "concurrency")
        _draw(axes, points, colour, 0.06 * (index - (len(shown) - 1) / 2), style.short(label))
    labels = [f"{n}" + (f"\n(reached {peaks[place]:g})" if peaks[place] else "") for place, n in enumerate(levels)]
    _finish(axes, labels, "Agents allowed to run at once", comparison)
    if len(shown) > 1:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8.5)
    return figure


def _within_run(study: Study, run: Timeline, outcome: Outcome, comparison: Comparison) -> Figure | None:
    starts, ends = sorted(span.started for span in run.spans), sorted(span.ended for span in run.spans)
    firsts = [
        (max(1, bisect_right(starts, span.started) - bisect_right(ends, span.started)), span)
        for span in run.spans
        if span.first and span.symptom not in INFRASTRUCTURE
    ]
    if not firsts:
        return None
    width = -(-max(in_flight for in_flight, _ in firsts) // min(_MOST_BINS, 2 + len(firsts) // _ATTEMPTS_A_BIN))
    bins: dict[int, dict[str, Count]] = defaultdict(dict)
    for in_flight, span in firsts:
        agents = bins[(in_flight - 1) // width]
        failed = span.think_only_stop if outcome is THINK_ONLY_STOPS else span.symptom in FAULTS
        agents[span.agent] = total([agents.get(span.agent, Count(0, 0)), Count(failed, 1)])
    figure, axes = style.new_plot(f"{outcome.label.capitalize()} against concurrency{_which_run(study, run)}", 3.6)
    points, labels = [], []
    for place, (index, agents) in enumerate(sorted(bins.items())):
        counts = list(agents.values())
        points.append(_Point(place, total(counts).rate, clustered_interval(counts, comparison.alpha, pooled=True)))
        reach = f"{index + 1}" if width == 1 else f"{index * width + 1} to {(index + 1) * width}"
        labels.append(f"{reach}\n({total(counts).failures:,} of {total(counts).requests:,})")
    _draw(axes, points, style.BLUE)
    _finish(axes, labels, "Requests in flight as an attempt began. Observed, not set: it shows no cause.", comparison)
    return figure


def _draw(axes: Axes, points: list[_Point], colour: str, offset: float = 0.0, label: str = "") -> None:
    points = sorted(points)
    places = [point.place + offset for point in points]
    axes.vlines(places, *zip(*(point.interval for point in points), strict=True), color=colour, linewidth=2)
    axes.plot(places, [point.rate for point in points], "o:", color=colour, linewidth=1, label=label, clip_on=False)


def _finish(axes: Axes, labels: list[str], across: str, comparison: Comparison) -> None:
    axes.set_xticks(range(len(labels)), labels)
    axes.set_xlim(-0.5, len(labels) - 0.5)
    axes.set_ylim(0, min(1.0, 1.12 * axes.get_ylim()[1]))
    axes.set_xlabel(across)
    axes.set_ylabel(f"First attempts, with {wording.level(comparison)} interval")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y")


def _which_run(study: Study, run: Timeline) -> str:
    which = f" in one run: {style.short(run.arm)}, block {run.block}" if len(study.runs) > 1 else ""
    return which + (f", first {MOST_SPANS:,} attempts" if len(run.spans) >= MOST_SPANS else "")


def _kind_of(span: TimelineSpan) -> str:
    if span.symptom in INFRASTRUCTURE:
        return "HTTP error or cut"
    return "ok" if span.symptom == "ok" else "think-only stop" if span.think_only_stop else "other failure"
