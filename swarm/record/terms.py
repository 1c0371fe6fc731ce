"""Read what stored requests asked for, without parsing again the history that an earlier request already had."""

from bisect import bisect_right
from itertools import accumulate
from typing import NamedTuple

from msgspec import Raw
from msgspec.structs import replace

from swarm.record.parts import PartReader, Ref
from swarm.wire import Api, RequestTerms
from swarm.wire.apis import APIS

_REMEMBERED_REQUESTS = 256


class _History(NamedTuple):
    """The start of a request, up to some item of its history."""

    earlier_parts: bytes = b""
    """The parts before the one that grows."""
    head: bytes = b""
    """All that stands before the first item."""
    items: tuple[Raw, ...] = ()
    ends: tuple[int, ...] = ()
    """Where each item ends in the request."""
    size: int = 0


class TermsReader:
    """Give it the requests of one parts file, in order. Damage raises ValueError."""

    def __init__(self, parts: PartReader) -> None:
        self._parts = parts
        self._by_node: dict[int, _History] = {}

    def read(self, api: Api, request: list[Ref]) -> tuple[RequestTerms | None, bytes]:
        """Its terms, and its body with one empty item for all those that were known."""
        starts = [0, *accumulate(length for _, length in request)]
        known = self._known_start(request, starts)
        position = known.ends[-1] if known.items else 0
        rest = b"".join(self._parts.read(ref, position - start) for ref, start in zip(request, starts, strict=False))
        abridged = known.head + b"{}" + rest if known.items else rest
        if (terms := APIS[api].read_terms(abridged)) is None:
            return None, abridged
        new, ends = [bytes(item) for item in terms.history[1 if known.items else 0 :]], [0]
        for item in new:
            ends.append(rest.find(item, ends[-1]) + len(item))
        items, size = (*known.items, *map(Raw, new)), known.size + sum(map(len, new))
        if new and rest.startswith(new[-1], ends[-1] - len(new[-1])):
            growing = bisect_right(starts, position + ends[-1] - 1) - 1
            earlier = self._parts.join(request[:growing])
            head = known.head or rest[: ends[1] - len(new[0])]
            all_ends = (*known.ends, *(position + end for end in ends[1:]))
            self._by_node[request[growing][0]] = _History(earlier, head, items, all_ends, size)
            if len(self._by_node) > _REMEMBERED_REQUESTS:
                del self._by_node[next(iter(self._by_node))]
        return replace(terms, history=items, history_size=size), abridged

    def _known_start(self, request: list[Ref], starts: list[int]) -> _History:
        for index, ref in enumerate(request):
            node, shared = self._parts.beginning(ref)
            earlier = self._by_node.get(node)
            if earlier and earlier.earlier_parts == self._parts.join(request[:index]):
                count = bisect_right(earlier.ends, starts[index] + shared)
                size = earlier.size - sum(map(len, earlier.items[count:]))
                kept = earlier._replace(items=earlier.items[:count], ends=earlier.ends[:count], size=size)
                return kept if count else _History()
        return _History()
