"""Compare the two replies to each request, and say what changed."""

import shlex
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from swarm.diagnose.verdicts import judge_recording, recorded_format
from swarm.engines.backends import newer_than_tested
from swarm.engines.parser_advice import ParserAdvice, parser_advice
from swarm.record import SCRIPTED_NOTICE, Table, open_run
from swarm.render.outcomes import counted
from swarm.replay.folder import BASELINE_FOLDER, Answer, Sample, read_answers, request_file
from swarm.stats.clustered import Cluster, ClusteredEstimate, clustered_estimate

_HEADLINES = {
    "worse": "The endpoint is worse than the baseline.",
    "better": "The endpoint is better than the baseline.",
    "equivalent": "The endpoint is equivalent to the baseline.",
    "inconclusive": "The replay is inconclusive. More conversations, or a larger --budget, would narrow the interval.",
}


class Pair(NamedTuple):
    name: str
    api: str
    before: Answer
    after: Answer

    @property
    def failures(self) -> tuple[bool, bool]:
        return self.before.fails_beside(self.after), self.after.fails_beside(self.before)


class Change(NamedTuple):
    """A request that only one side failed. The replies are plain text."""

    title: str
    before: str
    after: str
    command: str | None


class Comparison:
    """It ends at the first conversation that is not finished, so that quick replies do not count before slow ones."""

    def __init__(self, sample: Sample, before: Mapping[str, Answer | None], after: Mapping[str, Answer | None]) -> None:
        self.pairs, self.clusters, self.unanswered = list[Pair](), list[Cluster](), 0
        for conversation in sample.conversations:
            if not all(name in after and (name in before or not sample.has_baseline) for name in conversation):
                break
            pairs = [
                Pair(name, api, old, new)
                for name, (api, recorded) in conversation.items()
                if (old := before[name] if sample.has_baseline else recorded) and (new := after[name])
            ]
            counts = Counter(pair.failures for pair in pairs)
            self.clusters += [Cluster(len(pairs), counts[False, True], counts[True, False])] if pairs else []
            self.pairs += pairs
            self.unanswered += len(conversation) - len(pairs)
        self.estimate: ClusteredEstimate = clustered_estimate(self.clusters, sample.margin)
        if self.estimate.verdict != "worse" and self.unanswered > sample.margin * len(self.pairs):
            # Any of those requests may fail.
            self.estimate = self.estimate._replace(verdict="inconclusive")


@dataclass(frozen=True)
class ReplayResult:
    sample: Sample
    comparison: Comparison
    changes: list[Change]
    """The new failures first."""
    advice: ParserAdvice | None
    notes: list[str]

    @property
    def headline(self) -> str:
        return _HEADLINES[self.comparison.estimate.verdict]

    @property
    def sentences(self) -> list[str]:
        (_, difference, (low, high)), pairs = self.comparison.estimate, self.comparison.pairs
        before, after = (len([pair for pair in pairs if pair.failures[side]]) for side in (0, 1))
        return [
            f"It failed {after:,} of {counted(len(pairs), 'request')}, and the "
            f"{'baseline' if self.sample.has_baseline else 'recorded server'} {before:,}.",
            f"The difference is {difference:+.1%} (95% interval {low:+.1%} to {high:+.1%}), over "
            f"{counted(len(self.comparison.clusters), 'conversation')} with {self.sample.concurrency} in flight.",
            *([self.advice.text] if self.advice else []),
        ]

    @property
    def tables(self) -> list[Table]:
        before, after = self._causes(0), self._causes(1)
        causes: list[list[str | int | float]] = [
            [*kind, before[kind], after[kind], f"{after[kind] - before[kind]:+,}"] for kind in after | before
        ]
        costs: list[list[str | int | float]] = [
            [title, *(self._median(side, measure) for side in ("before", "after"))]
            for title, measure in (("generated tokens", "tokens"), ("seconds", "seconds"))
        ]
        by_cause = Table("Failures by cause", ["symptom", "cause", "baseline", "endpoint", "change"], causes)
        return [*([by_cause] if causes else []), Table("The median reply", ["", "baseline", "endpoint"], costs)]

    def as_json(self) -> dict[str, Any]:
        return {
            "requests": len(self.comparison.pairs),
            **self.comparison.estimate._asdict(),
            "conversations": len(self.comparison.clusters),
            "concurrency": self.sample.concurrency,
            "left_out": self.sample.left_out,
            "unanswered": self.comparison.unanswered,
            "tables": self.tables,
            "changes": [change._asdict() for change in self.changes],
            "parser_advice": self.advice,
            "notes": self.notes,
        }

    def _causes(self, side: int) -> Counter[tuple[str, str]]:
        failed = [(pair.before, pair.after)[side] for pair in self.comparison.pairs if pair.failures[side]]
        return Counter((answer.symptom, answer.cause) for answer in failed)

    def _median(self, side: str, measure: str) -> str:
        values = [value for pair in self.comparison.pairs if (value := getattr(getattr(pair, side), measure))]
        return f"{round(median(values), 2):,g}" if values else "-"


def read_replay(folder: Path) -> ReplayResult:
    sample, run, baseline = Sample.read(folder), open_run(folder), folder / BASELINE_FOLDER
    replies, info = list(judge_recording(run)), run.info
    comparison = Comparison(sample, read_answers(baseline), {each.attempt.agent: Answer.of(each) for each in replies})
    old_endpoint = open_run(baseline).info.endpoint if sample.has_baseline else None
    changes = [_change(pair, folder, info.endpoint) for pair in comparison.pairs if pair.failures == (False, True)]
    changes += [_change(pair, baseline, old_endpoint) for pair in comparison.pairs if pair.failures == (True, False)]
    notes = [f"Left out: {counted(count, 'request')} {reason}." for reason, count in sample.left_out.items()]
    if comparison.unanswered:
        notes.append(f"Not compared: {counted(comparison.unanswered, 'request')} that one side did not answer.")
    if sample.is_biased:
        notes.append("Many of these requests were kept for having failed, so the rates are not those of all traffic.")
    untested = newer_than_tested(sample.engine or "", info.server_version)
    notes += filter(None, [untested, SCRIPTED_NOTICE if info.scripted else None])
    advice = parser_advice(replies, recorded_format(info), sample.engine, info.server_version)
    return ReplayResult(sample, comparison, changes, advice, notes)


def _change(pair: Pair, folder: Path, endpoint: str | None) -> Change:
    """`folder` and `endpoint` are those of the side that failed."""
    change, failed = ("fails", pair.after) if pair.failures[1] else ("no longer fails", pair.before)
    words = ["swarm", "isolate", str(request_file(folder, pair.name)), "--api", pair.api, "--endpoint", endpoint or ""]
    title = f"{pair.name} {change}: {failed.symptom} ({failed.cause})"
    return Change(title, pair.before.shown, pair.after.shown, shlex.join(words) if endpoint else None)
