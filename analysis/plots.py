"""The five plots. They are built without pyplot, so they need no display and leave no state behind."""

import textwrap
from bisect import bisect_right
from collections import Counter, defaultdict
from itertools import accumulate, cycle
from statistics import median
from typing import cast

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from analysis import plot_style as style
from analysis import wording
from analysis.design import Arm
from analysis.study import Study
from analysis.tally import FAULTS, MOST_SPANS, OUTCOMES, THINK_ONLY_STOPS, Outcome, Timeline, TimelineSpan, count_by
from swarm.diagnose import CAUSES, INFRASTRUCTURE
from swarm.record import SCRIPTED_NOTICE
from swarm.stats.rates import Count, clustered_interval, total

DESCRIPTIONS = {
    "rates": "The failure rate of each arm, with its interval and its runs",
    "effects": "The differences from the baseline, with their intervals",
    "causes": "The causes of failure in each arm",
    "concurrency": "The failure rate against concurrency",
    "timeline": "A timeline of each agent's attempts in one run",
}
_VERDICT_COLOURS = {"differs": style.RED, "equivalent": style.GREEN, "inconclusive": style.GREY}
_SPAN_COLOURS = {
    "ok": style.PALE,
    "think-only stop": style.RED,
    "other failure": style.PURPLE,
    "HTTP error or cut": style.BLUE,
    "failure, cured by the proxy": style.GREEN,
    "the proxy's own try": style.MINT,
    "the client hung up": style.GREY,
}
_BY_FATE = {"cured": "failure, cured by the proxy", "hidden": "the proxy's own try", "abandoned": "the client hung up"}
_SMALLEST_AXIS = 0.03
_MOST_SERIES = 6
_MOST_BINS = 4
_ATTEMPTS_A_BIN = 40
_MOST_AGENTS = 32


def draw(name: str, study: Study, outcome: str) -> Figure | None:
    """None if the study has no data for it, as a single run has none for effects."""
    plot = dict(zip(DESCRIPTIONS, (_rates, _effects, _causes, _concurrency, _timeline), strict=True))[name]
    with matplotlib.rc_context(style.STYLE):
        if not (axes := plot(study, OUTCOMES[outcome])):
            return None
        if study.scripted:
            axes.figure.supxlabel(textwrap.fill(SCRIPTED_NOTICE, 64), x=0.01, ha="left", size=9, color=style.GREY)
    return cast(Figure, axes.figure)


def _rates(study: Study, outcome: Outcome) -> Axes | None:
    comparison, runs = study.comparisons[outcome.name], study.runs_by_arm()
    if not (rates := comparison.rates):
        return None
    untested = {contrast.arm: ", not tested" for contrast in comparison.contrasts if not contrast.tested}
    rows = [(rate.arm, wording.percent(rate.rate) + untested.get(rate.arm, "")) for rate in rates]
    axes, widest = style.plot_of_rows(outcome.title, rows), _SMALLEST_AXIS
    for row, rate in enumerate(rates[: style.MOST_ROWS]):
        colour = style.GREY if rate.arm in untested else style.BLUE
        of_runs = [count.rate for count in outcome.counts(runs[rate.arm]).values()] if rate.runs > 1 else []
        axes.plot(of_runs, [row + 0.2] * len(of_runs), "|", color=style.GREY, alpha=0.6, markersize=5)
        axes.plot(rate.interval, [row, row], color=colour, linewidth=2)
        axes.plot(rate.rate, row, "o", color=colour, clip_on=False)
        widest = max(widest, rate.interval[1], *of_runs)
    axes.set_xlim(-0.015 * widest, 1.04 * widest)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    rate_key = Line2D([], [], marker="o", color=style.BLUE, label=f"rate and {wording.level(comparison)} interval")
    run_key = Line2D([], [], marker="|", linestyle="", color=style.GREY, label="one run")
    style.add_legend(axes, [rate_key, run_key] if len(study.runs) > len(runs) else [rate_key])
    return axes


def _effects(study: Study, outcome: Outcome) -> Axes | None:
    """For a factorial, its main effects and interactions. Otherwise each arm against the baseline."""
    comparison, margin = study.comparisons[outcome.name], 100 * study.design.margin
    if not (contrasts := [*comparison.main_effects, *comparison.interactions] or comparison.contrasts):
        return None
    what = "main effects, then interactions" if comparison.main_effects else "each arm less the baseline"
    rows = [(contrast.arm, wording.decision(contrast)) for contrast in contrasts]
    axes = style.plot_of_rows(f"{outcome.label.capitalize()}: {what}", rows)
    axes.axvspan(-margin, margin, color=style.GREEN, alpha=0.15, linewidth=0, zorder=0)
    axes.axvline(0, color=style.GREY, linewidth=0.8)
    ends = [-margin, margin]
    for row, contrast in enumerate(contrasts[: style.MOST_ROWS]):
        colour = _VERDICT_COLOURS.get(wording.decision(contrast), style.PALE)
        axes.plot([100 * limit for limit in contrast.interval], [row, row], color=colour, linewidth=2)
        axes.plot(100 * contrast.difference, row, "s", color=colour, mfc=colour if contrast.tested else "white")
        # An interval without bounds runs off the plot, rather than squeezing the others.
        ends += [100 * contrast.difference, *(100 * limit for limit in contrast.interval if abs(limit) < 1)]
    edge = 0.06 * (max(ends) - min(ends))
    axes.set(xlim=(min(ends) - edge, max(ends) + edge), xlabel="Percentage points. To the left, fewer failures.")
    interval = Line2D([], [], marker="s", color=style.GREY, label=f"{wording.level(comparison)} interval")
    style.add_legend(axes, [interval, Patch(color=style.GREEN, alpha=0.15, label="too small to matter")])
    return axes


def _causes(study: Study, outcome: Outcome) -> Axes | None:
    counts = {
        arm: count_by(runs, lambda kind: kind.cause if kind.first and (kind.is_answered or kind.is_faulty) else None)
        for arm, runs in study.runs_by_arm().items()
    }
    if not (causes := [cause for cause in CAUSES if cause != "none" and any(of[cause] for of in counts.values())]):
        return None
    rows = [(arm, f"{found.total() - found['none']:,} of {found.total():,}") for arm, found in counts.items()]
    axes = style.plot_of_rows("Causes of failure, as a share of first attempts", rows)
    shown = list(counts.values())[: style.MOST_ROWS]
    lefts = np.zeros(len(shown))
    for cause, colour in zip(causes, cycle(style.SERIES)):
        shares = [found[cause] / (found.total() or 1) for found in shown]
        axes.barh(range(len(shown)), shares, 0.36, left=lefts, color=style.GREY if cause == "unknown" else colour)
        lefts += shares
    axes.set_xlim(0, 1.04 * max(_SMALLEST_AXIS, lefts.max()))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    keys = zip(causes, axes.containers, strict=True)
    style.add_legend(axes, [Patch(color=bars[0].get_facecolor(), label=cause) for cause, bars in keys])
    return axes


def _concurrency(study: Study, outcome: Outcome) -> Axes | None:
    """By the level that was set, if the experiment varied it. Otherwise by what happened within one run."""
    measured = {rate.arm for rate in study.comparisons[outcome.name].rates}
    alike: dict[frozenset[tuple[str, str]], list[Arm]] = defaultdict(list)
    for arm in study.design.arms:
        if arm.name in measured and arm.concurrency:
            alike[frozenset(item for item in arm.levels.items() if item[0] != "concurrency")].append(arm)
    if series := [arms for arms in alike.values() if len({arm.concurrency for arm in arms}) > 1]:
        axes = _by_level(study, series, outcome)
    elif study.timeline and any(span.first and span.symptom not in INFRASTRUCTURE for span in study.timeline.spans):
        axes = _within_run(study, study.timeline, outcome)
    else:
        return None
    axes.set(xlim=(-0.5, len(axes.get_xticks()) - 0.5), ylim=(0, min(1.0, 1.12 * axes.get_ylim()[1])))
    axes.set_ylabel(f"Rate and {wording.level(study.comparisons[outcome.name])} interval")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y")
    return axes


def _by_level(study: Study, series: list[list[Arm]], outcome: Outcome) -> Axes:
    shown = series[:_MOST_SERIES]
    cut = f" (the first {len(shown)} of {len(series)} settings)" if len(series) > len(shown) else ""
    axes = style.new_plot(f"{outcome.label.capitalize()} against concurrency{cut}", 3.6 + 0.2 * len(shown))
    levels = sorted({arm.concurrency or 0 for arms in shown for arm in arms})
    rates, runs = {rate.arm: rate for rate in study.comparisons[outcome.name].rates}, study.runs_by_arm()
    varying = [name for name in shown[0][0].levels if len({arms[0].levels.get(name) for arms in shown}) > 1]
    peaks = [0.0] * len(levels)
    for index, arms in enumerate(shown):
        points = {}
        for arm in arms:
            place = levels.index(arm.concurrency or 0)
            points[place + 0.06 * (index - (len(shown) - 1) / 2)] = rates[arm.name].rate, *rates[arm.name].interval
            peaks[place] = max(peaks[place], *(run.load_reached for run in runs[arm.name]))
        label = ", ".join(f"{name}={arms[0].levels[name]}" for name in varying if name != "concurrency")
        _draw_rates(axes, points, style.SERIES[index], style.short(label, 48))
    labels = [f"{level}\n(reached {peak:g})" if peak else f"{level}" for level, peak in zip(levels, peaks, strict=True)]
    axes.set(xticks=range(len(labels)), xticklabels=labels, xlabel="Agents allowed to run at once")
    if len(shown) > 1:
        style.add_legend(axes, axes.get_lines(), columns=1)
    return axes


def _within_run(study: Study, run: Timeline, outcome: Outcome) -> Axes:
    starts, ends = sorted(span.started for span in run.spans), sorted(span.ended for span in run.spans)
    firsts = [
        (max(1, bisect_right(starts, span.started) - bisect_right(ends, span.started)), span)
        for span in run.spans
        if span.first and span.symptom not in INFRASTRUCTURE and span.fate != "abandoned"
    ]
    width = -(-max((load for load, _ in firsts), default=1) // min(_MOST_BINS, 2 + len(firsts) // _ATTEMPTS_A_BIN))
    bins: dict[int, dict[str, Counter[bool]]] = defaultdict(lambda: defaultdict(Counter))
    for load, span in firsts:
        failed = span.think_only_stop if outcome is THINK_ONLY_STOPS else span.symptom in FAULTS
        bins[(load - 1) // width][span.agent][failed] += 1
    axes = style.new_plot(f"{outcome.label.capitalize()} against concurrency{_which_run(study, run)}", 3.8)
    points, labels = {}, []
    for place, (index, agents) in enumerate(sorted(bins.items())):
        counts = [Count(failed[True], failed.total()) for failed in agents.values()]
        points[float(place)] = total(counts).rate, *clustered_interval(counts, study.design.alpha, pooled=True)
        reach = f"{index + 1}" if width == 1 else f"{index * width + 1} to {(index + 1) * width}"
        labels.append(f"{reach}\n({total(counts).failures:,}/{total(counts).requests:,})")
    _draw_rates(axes, points, style.BLUE)
    across = "Requests in flight as an attempt began.\nThis was not set, so it shows no cause."
    axes.set(xticks=range(len(labels)), xticklabels=labels, xlabel=across)
    return axes


def _draw_rates(axes: Axes, points: dict[float, tuple[float, float, float]], colour: str, label: str = "") -> None:
    """`points` has the rate and both ends of its interval, by place."""
    places = sorted(points)
    rates, lows, highs = np.reshape([points[place] for place in places], (-1, 3)).T
    axes.vlines(places, lows, highs, color=colour, linewidth=2)
    axes.plot(places, rates, "o:", color=colour, linewidth=1, label=label, clip_on=False)


def _timeline(study: Study, outcome: Outcome) -> Axes | None:
    """Where not all agents fit, those that had a failure are shown first."""
    if not (run := study.timeline):
        return None
    spans = sorted(run.spans, key=lambda span: span.started)
    everyone = list(dict.fromkeys(span.agent for span in spans))
    failing = {span.agent for span in spans if span.symptom != "ok"}
    agents = sorted(sorted(everyone, key=lambda agent: agent not in failing)[:_MOST_AGENTS], key=everyone.index)
    spans = [span for span in spans if span.agent in agents]
    cut = f" ({len(agents)} of {len(everyone):,} agents)" if len(everyone) > len(agents) else ""
    axes = style.new_plot(f"Each agent's attempts{_which_run(study, run)}{cut}", 2.6 + 0.22 * len(agents))
    starts, pauses = without_idle_time(spans)
    end = max(start + span.ended - span.started for start, span in zip(starts, spans, strict=True)) or 1.0
    for row, agent in enumerate(agents):
        own = [(start, span) for start, span in zip(starts, spans, strict=True) if span.agent == agent]
        own.sort(key=lambda placed: placed[1].symptom != "ok")  # Failures are drawn last, so that nothing hides them.
        bars = [(start, max(span.ended - span.started, end / 120)) for start, span in own]
        colours = [_SPAN_COLOURS[_kind_of(span)] for _, span in own]
        axes.broken_barh(bars, (row - 0.36, 0.72), facecolors=colours, edgecolor="white", linewidth=0.3)
        if agent in run.lost_agents:
            axes.plot(max(map(sum, bars)) + end / 50, row, "x", color=style.INK, markeredgewidth=1.6)
    axes.vlines(pauses, -0.6, len(agents) - 0.4, color=style.GREY, linewidth=0.8, linestyles=":")
    axes.set_yticks(range(len(agents)), [style.short(agent, 14) for agent in agents], size=9)
    across = "Seconds, without the idle time at the dotted lines" if pauses else "Seconds"
    axes.set(xlim=(0, end * 1.05), ylim=(len(agents) - 0.4, -0.6), xlabel=across)
    style.add_legend(axes, _timeline_keys(set(map(_kind_of, spans)), set(agents) & set(run.lost_agents)))
    return axes


def _timeline_keys(kinds: set[str], lost_agents: set[str]) -> list[Patch | Line2D]:
    keys = [Patch(color=colour, label=kind) for kind, colour in _SPAN_COLOURS.items() if kind in kinds]
    lost = Line2D([], [], marker="x", linestyle="", color=style.INK, label="agent lost")
    return [*keys, lost] if lost_agents else [*keys]


def without_idle_time(spans: list[TimelineSpan]) -> tuple[list[float], list[float]]:
    """The starts of sorted spans once each long pause is cut to the length of a usual span, and where the cuts are."""
    usual = median(span.ended - span.started for span in spans) or 1.0
    busy_until = accumulate((span.ended for span in spans), max, initial=spans[0].started)
    starts, pauses, removed = [], [], spans[0].started
    for span, last_end in zip(spans, busy_until, strict=False):
        if span.started - last_end > 5 * usual:
            pauses.append(last_end - removed + usual / 2)
            removed += span.started - last_end - usual
        starts.append(span.started - removed)
    return starts, pauses


def _which_run(study: Study, run: Timeline) -> str:
    which = f" in one run: {style.short(run.arm, 40)}, block {run.block}" if len(study.runs) > 1 else ""
    return which + (f", first {MOST_SPANS:,} attempts" if len(run.spans) >= MOST_SPANS else "")


def _kind_of(span: TimelineSpan) -> str:
    if span.fate in _BY_FATE:
        return _BY_FATE[span.fate]
    if span.symptom in INFRASTRUCTURE:
        return "HTTP error or cut"
    return "ok" if span.symptom == "ok" else "think-only stop" if span.think_only_stop else "other failure"
