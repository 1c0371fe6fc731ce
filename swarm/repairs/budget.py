"""Keep further tries from piling onto a server that fails them too."""

import time

from swarm.wire.memory import Memory

FULL = 40.0
_SECONDS_TO_REGAIN_ONE = 5
_FOR_A_SOUND_REPLY = 0.2


class RetryBudget:
    """Credit for each model. Only a try that fails spends any, so a burst of curable faults is cured in full."""

    def __init__(self) -> None:
        self._credit = Memory[tuple[float, float]]()

    def allows(self, model: str, tries_made: int) -> bool:
        """With half of the credit spent, a reply gets one further try. With all of it spent, it gets none."""
        return self._left(model) >= (FULL / 2 if tries_made else 1)

    def note(self, model: str, *, is_sound: bool, is_further_try: bool) -> None:
        if is_further_try:
            self._add(model, 1 if is_sound else -1)
        elif is_sound:
            self._add(model, _FOR_A_SOUND_REPLY)

    def _left(self, model: str) -> float:
        credit, since = self._credit.recall(model) or (FULL, time.monotonic())
        return min(FULL, credit + (time.monotonic() - since) / _SECONDS_TO_REGAIN_ONE)

    def _add(self, model: str, credit: float) -> None:
        self._credit.keep(model, (max(0.0, self._left(model) + credit), time.monotonic()))
