"""From replays and tests to the parts of a result."""

from collections import Counter

from swarm.isolate.request import RawRequest
from swarm.isolate.result import Confirmation, Shrinking, Size, VariantResult, VariantStatus
from swarm.isolate.search import FreshTest
from swarm.isolate.shrink import Shrunk
from swarm.isolate.trials import Trials, failure_of


def variant_row(trials: Trials, name: str, change: str, reason: str | None = None) -> VariantResult:
    failures, replies = trials.tally(name)
    status: VariantStatus = "fails" if failures else "no failure seen" if replies else "not tested"
    if name in trials.unanswered:
        reason = f"the server did not answer it: {trials.unanswered[name]}"
    causes = Counter(failure.cause for failure in map(failure_of, trials.samples[name]) if failure)
    return VariantResult(
        name=name,
        change=change,
        status=status,
        failures=failures,
        replies=replies,
        errors=trials.errors[name],
        causes=dict(causes.most_common()),
        reason=None if replies else reason or "the budget ended first",
    )


def confirmation_of(test: FreshTest) -> Confirmation:
    baseline, cure = test.tallies
    return Confirmation(
        pairs=len(test.pairs),
        baseline_failures=baseline.failures,
        cure_failures=cure.failures,
        p=1 / test.e_value,
        alpha=test.alpha,
    )


def shrinking_of(original: RawRequest, shrunk: Shrunk) -> Shrinking:
    before, after = (Size(len(each.history), len(each.tools), len(each.data)) for each in (original, shrunk.request))
    cure_failures, cure_replies = shrunk.cured or (None, None)
    return Shrinking(
        before=before,
        after=after,
        failures=shrunk.fresh.failures,
        replies=shrunk.fresh.replies,
        cure_failures=cure_failures,
        cure_replies=cure_replies,
    )
