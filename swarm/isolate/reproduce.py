"""Make the failure happen again, alone or under load."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from swarm.diagnose import JudgedAttempt
from swarm.isolate.request import RawRequest
from swarm.isolate.trials import ALONE, BASELINE, UNDER_LOAD, ReplayArm, Trials

_ALONE_IN_A_CYCLE = 8
_FAILURES_ALONE = 2
# A server that lacks a parser is recognised by this many replies, and should be before it is put under load.
_REPLIES_BEFORE_LOAD = 3
# Replays under load cost many times more, so they are the baseline only when the failure clearly prefers them.
_FAILURES_UNDER_LOAD = 4


async def reproduce(trials: Trials, requests: Sequence[RawRequest], *, with_load: bool) -> ReplayArm | None:
    """Replay the requests in turn, and stay with the first that fails. Returns it as the baseline, if there is one.

    The replays are tallied as `ALONE` and `UNDER_LOAD`. Those of the baseline's condition then become `BASELINE`.
    """
    failing, turns = None, Counter[str]()
    replies: defaultdict[tuple[int, str], list[JudgedAttempt]] = defaultdict(list)
    for condition in _conditions(trials, with_load=with_load):
        index = turns[condition] % len(requests) if failing is None else failing
        turns[condition] += 1
        rounds = await trials.rounds([ReplayArm(condition, requests[index], loaded=condition == UNDER_LOAD)])
        replies[index, condition] += [replay.sample for each in rounds for replay in each.values()]
        if failing is None and trials.tally(condition).failures:
            failing = index
            # The healthy replies to the other requests say nothing of this one.
            for name in (ALONE, UNDER_LOAD):
                trials.keep(name, replies[index, name].copy())
    if failing is None:
        return None
    alone, loaded = trials.tally(ALONE).failures, trials.tally(UNDER_LOAD).failures
    condition = UNDER_LOAD if alone < _FAILURES_ALONE and loaded > alone else ALONE
    trials.keep(BASELINE, trials.samples[condition])
    trials.keep(condition, [])
    trials.errors[BASELINE] = trials.errors.pop(condition, 0)
    return ReplayArm(BASELINE, requests[failing], loaded=condition == UNDER_LOAD)


def _conditions(trials: Trials, *, with_load: bool) -> Iterator[str]:
    """The condition of each next replay, until the failure is seen to prefer one."""
    while trials.left and not trials.was_refused(ALONE):
        for _ in range(_ALONE_IN_A_CYCLE):
            if trials.left and not (_fails_alone(trials) or trials.was_refused(ALONE)):
                yield ALONE
        if trials.left and with_load and trials.unanswered.keys().isdisjoint((ALONE, UNDER_LOAD)):
            yield UNDER_LOAD
        if _fails_alone(trials) or trials.tally(UNDER_LOAD).failures >= _FAILURES_UNDER_LOAD:
            return


def _fails_alone(trials: Trials) -> bool:
    """One failure may be luck, which matters only if load brings failures too."""
    failures, replies = trials.tally(ALONE)
    return failures >= (_FAILURES_ALONE if trials.tally(UNDER_LOAD).failures else 1) and replies >= _REPLIES_BEFORE_LOAD
