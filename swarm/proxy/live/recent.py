"""The latest failures, within limits of number and size."""

from collections import Counter

from swarm.proxy.live.failure import Failure
from swarm.proxy.live.timeline import FailureKind

MOST_FAILURES = 50
MOST_BYTES = 32 * 2**20


class RecentFailures:
    """Room is made at the cost of the kind that takes the most, so a flood of one kind leaves the rare ones alone."""

    def __init__(self) -> None:
        self.oldest_first: list[Failure] = []

    def add(self, failure: Failure) -> None:
        self.oldest_first = sorted([*self.oldest_first, failure], key=lambda each: each.time)
        if len(self.oldest_first) > MOST_FAILURES:
            commonest = Counter(each.kind for each in self.oldest_first).most_common(1)[0][0]
            self.oldest_first.remove(self._of_kind(commonest)[0])
        while (sizes := self._sizes()).total() > MOST_BYTES:
            oldest, *newer = self._of_kind(sizes.most_common(1)[0][0])
            if newer:
                self.oldest_first.remove(oldest)
            else:
                oldest.request = None

    def find(self, id: str) -> Failure | None:
        return next((each for each in self.oldest_first if each.id == id), None)

    def _of_kind(self, kind: FailureKind) -> list[Failure]:
        return [each for each in self.oldest_first if each.kind == kind]

    def _sizes(self) -> Counter[FailureKind]:
        sizes = Counter[FailureKind]()
        for each in self.oldest_first:
            sizes[each.kind] += len(each.request or b"")
        return sizes
