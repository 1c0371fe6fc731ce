"""The latest failures, within limits of number and size."""

from collections import Counter
from dataclasses import dataclass
from secrets import token_hex

from swarm.proxy.live.shown import ShownFailure
from swarm.proxy.live.timeline import Kind

MOST_FAILURES = 50
MOST_BYTES = 32 * 2**20
LARGEST_REQUEST = 8 * 2**20


@dataclass(eq=False, slots=True)
class Held:
    """A failure and its request, unless there was no room for that."""

    id: str
    kind: Kind
    shown: ShownFailure
    request: bytes | None

    @property
    def size(self) -> int:
        return len(self.request or b"")


class Shelf:
    """Room is made at the cost of the kind that takes the most, so a flood of one kind leaves the rare ones alone."""

    def __init__(self) -> None:
        self.held: dict[str, Held] = {}
        """By id, the oldest first."""

    def add(self, kind: Kind, shown: ShownFailure, request: bytes | None) -> None:
        # With a serial number, a command copied before a restart would fetch some other request.
        new = Held(token_hex(6), kind, shown, request)
        self.held[new.id] = new
        if len(self.held) > MOST_FAILURES:
            self._drop_oldest(self._counts().most_common(1)[0][0])
        while sum(each.size for each in self.held.values()) > MOST_BYTES:
            self._free_bytes()

    def _counts(self) -> Counter[Kind]:
        return Counter(each.kind for each in self.held.values())

    def _drop_oldest(self, kind: Kind) -> None:
        del self.held[next(each.id for each in self.held.values() if each.kind == kind)]

    def _free_bytes(self) -> None:
        sizes = Counter[Kind]()
        for each in self.held.values():
            sizes[each.kind] += each.size
        heaviest = sizes.most_common(1)[0][0]
        if self._counts()[heaviest] > 1:
            self._drop_oldest(heaviest)
        else:
            next(each for each in self.held.values() if each.kind == heaviest).request = None
