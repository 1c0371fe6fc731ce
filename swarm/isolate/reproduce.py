"""Make the failure happen again, alone or under load."""

from collections.abc import Sequence
from dataclasses import replace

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
    replays = _Replays(trials, requests)
    while trials.left:
        cycle_end = trials.spent + _ALONE_IN_A_CYCLE
        while trials.left and trials.spent < cycle_end and not _fails_alone(trials):
            await replays.once(ALONE)
            if trials.was_refused(ALONE):
                return None
        if trials.left and with_load and UNDER_LOAD not in trials.unanswered:
            await replays.once(UNDER_LOAD)
        if _fails_alone(trials) or trials.tally(UNDER_LOAD).failures >= _FAILURES_UNDER_LOAD:
            break
    if replays.failing is None:
        return None
    alone, loaded = trials.tally(ALONE).failures, trials.tally(UNDER_LOAD).failures
    condition = UNDER_LOAD if alone < _FAILURES_ALONE and loaded > alone else ALONE
    trials.keep(BASELINE, trials.samples[condition])
    trials.keep(condition, [])
    trials.errors[BASELINE] = trials.errors.pop(condition, 0)
    return replace(replays.failing, name=BASELINE, loaded=condition == UNDER_LOAD)


def _fails_alone(trials: Trials) -> bool:
    """One failure may be luck, which matters only if load brings failures too."""
    failures, replies = trials.tally(ALONE)
    return failures >= (_FAILURES_ALONE if trials.tally(UNDER_LOAD).failures else 1) and replies >= _REPLIES_BEFORE_LOAD


class _Replays:
    def __init__(self, trials: Trials, requests: Sequence[RawRequest]) -> None:
        self._trials, self._requests = trials, requests
        self._turn = {ALONE: 0, UNDER_LOAD: 0}
        self._replies_of: list[dict[str, int]] = [{ALONE: 0, UNDER_LOAD: 0} for _ in requests]
        self.failing: ReplayArm | None = None

    async def once(self, condition: str) -> None:
        index = self._turn[condition] % len(self._requests)
        request = self.failing.request if self.failing else self._requests[index]
        arm = ReplayArm(condition, request, loaded=condition == UNDER_LOAD)
        rounds = await self._trials.rounds([arm])
        if self.failing:
            return
        self._turn[condition] += 1
        self._replies_of[index][condition] += sum(map(len, rounds))
        if self._trials.tally(condition).failures:
            self.failing = arm
            # The healthy replies to the other requests say nothing of this one.
            for name, kept in self._replies_of[index].items():
                samples = self._trials.samples[name]
                self._trials.keep(name, samples[len(samples) - kept :])
