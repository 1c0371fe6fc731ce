"""Name the turn or the field for which a server refuses a request.

A refusal comes every time, so bisection finds the first turn with which the history is refused. A field of that turn
is named if mending it, or leaving it out, makes the server accept the history up to there.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from xxhash import xxh3_64_hexdigest

from replay_formats.conversation import is_blank
from swarm.diagnose import INFRASTRUCTURE, JudgedAttempt
from swarm.errors import SwarmError
from swarm.isolate.cuts import group_turns
from swarm.isolate.request import Place, RawRequest, values_in
from swarm.isolate.trials import REFUSALS, ReplayArm, Sampler
from swarm.text import inline_code
from swarm.wire.apis import agent_api
from swarm.wire.documents import Json
from swarm.wire.reply import parse_arguments

_GO_ON = {"role": "user", "content": "Go on."}
_IDS = ("id", "call_id", "tool_call_id", "tool_use_id")
_TRIES = 3


@dataclass(frozen=True)
class Refusal:
    place: str
    """Such as `messages[2].tool_calls[0].id`."""
    finding: str
    request: RawRequest
    """Its history ends with the turn that is refused."""
    example: JudgedAttempt
    is_in_history: bool = True


class RefusalSearch:
    def __init__(self, sampler: Sampler, request: RawRequest) -> None:
        self._sampler, self._request, self._form = sampler, request, agent_api(request.api).form
        self.sent = 0

    async def find(self) -> Refusal | None:
        """None if no one turn or field is the reason."""
        request, key = self._request, self._form.history_key
        if (example := await self._refusal_of(request)) is None:
            return None
        if await self._refusal_of(self._beginning(0)):
            for field in request.body:
                if field not in ("model", key) and not await self._refusal_of(request.without(field)):
                    finding = "Without that field it accepts the request."
                    return Refusal(field, finding, request, example, is_in_history=False)
            return None
        ends = [0, *accumulate(len(self._form.write_history(turn)) for turn in group_turns(request.conversation))]
        while len(ends) > 2:
            middle = len(ends) // 2
            if refused := await self._refusal_of(self._beginning(ends[middle])):
                ends, request, example = ends[: middle + 1], self._beginning(ends[middle]), refused
            else:
                ends = ends[middle:]
        start, end = ends
        for place, change, changed in _changes(request, key, range(start, end)):
            if not await self._refusal_of(changed):
                finding = f"With that {change}, it accepts the history up to there."
                return Refusal(_path(place), finding, request, example)
        before = f"after {_kind(request.history[start - 1])}" if start else "at the start"
        finding = f"That is {_kind(request.history[start])} {before}. It accepts the history before that turn."
        return Refusal(_path((key, start)), finding, request, example)

    def _beginning(self, length: int) -> RawRequest:
        """Many templates refuse a history that gives the model nothing to answer."""
        items = self._request.history[:length]
        is_open = items and (items[-1].get("role") in ("user", "tool") or "output" in items[-1])
        return self._request.with_history(items if is_open else [*items, _GO_ON])

    async def _refusal_of(self, request: RawRequest) -> JudgedAttempt | None:
        for _ in range(_TRIES):
            self.sent += 1
            (sample,) = await self._sampler.sample([ReplayArm("refusal", request)])
            if sample.verdict.cause in REFUSALS and sample.attempt.reply.error:
                return sample
            if sample.verdict.symptom not in INFRASTRUCTURE:
                return None
        raise SwarmError(f"The search for what the server refuses broke off: {sample.verdict.evidence}")


def _changes(request: RawRequest, key: str, turn: range) -> Iterator[tuple[Place, str, RawRequest]]:
    """Each field of the turn mended, then each left out, then each item left out. Parallel calls change together."""
    mended: defaultdict[object, dict[Place, Any]] = defaultdict(dict)
    present: defaultdict[object, list[Place]] = defaultdict(list)
    for index in turn:
        item = request.history[index]
        lacking = {"content": None, "reasoning_content": None} if item.get("tool_calls") else {}
        for place, value in values_in(lacking | item, (key, index)):
            field = (_kind(item), *(step for step in place if isinstance(step, str)))
            if (plain := _plain(place[-1], value)) != value:
                mended[_IDS if place[-1] in _IDS else field][place] = plain
            if isinstance(place[-1], str) and place[2] in item and place[-1] not in ("role", "type"):
                present[field].append(place)
    for values in mended.values():
        changed = request
        for place, value in values.items():
            changed = changed.with_value(place, value)
        yield next(iter(values)), "given a plain value", changed
    items: list[list[Place]] = [[(key, index)] for index in turn if len(turn) > 1]
    for places in [*present.values(), *items]:
        changed = request
        for place in places:
            changed = changed.without_value(place)
        yield places[0], "left out", changed


def _plain(name: str | int, value: Any) -> Any:
    """The form that the strictest template takes."""
    if name in _IDS and value:
        return xxh3_64_hexdigest(ascii(value).encode())[:9]
    if name == "arguments":
        return value if isinstance(value, str) and parse_arguments(value) is not None else "{}"
    if name in ("content", "reasoning_content") and is_blank(value):
        return _GO_ON["content"]
    return value


def _kind(item: Json) -> str:
    return f"a turn of the kind {inline_code(str(item.get('role') or item.get('type')))}"


def _path(place: Place) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place).removeprefix(".")
