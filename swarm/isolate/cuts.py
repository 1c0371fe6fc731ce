"""The ways to make a request smaller. Each keeps calls and their results together."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from replay_formats import AssistantTurn, Conversation, Message, OpaqueItem, ToolResult
from replay_formats.conversation import continues_turn
from swarm.isolate.request import Place, RawRequest, values_in
from swarm.wire.documents import Json, member

_LONGEST_TEXT = 200
_PROSE = frozenset(
    {"content", "text", "output", "reasoning", "reasoning_content", "description", "instructions", "system", "thinking"}
)


@dataclass(frozen=True)
class Cuts:
    """The parts of one kind that a request has, and the request without any set of them."""

    count: int
    without: Callable[[frozenset[int]], RawRequest]


def turns(request: RawRequest) -> Cuts:
    """A turn is a message, or all that the assistant said at once together with the results of its calls."""
    groups = group_turns(request.conversation)

    def without(gone: frozenset[int]) -> RawRequest:
        return request.with_conversation([item for at, group in enumerate(groups) if at not in gone for item in group])

    return Cuts(len(groups), without)


def calls(request: RawRequest) -> Cuts:
    """The calls of turns that make several. One of each turn stays, since removing all is the turn's removal."""
    groups = group_turns(request.conversation)
    parallel = [(at, ids) for at, group in enumerate(groups) if len(ids := _call_ids(group)) > 1]
    places = [(at, call_id) for at, ids in parallel for call_id in ids]

    def without(gone: frozenset[int]) -> RawRequest:
        dropped = [{places[part][1] for part in gone if places[part][0] == at} for at in range(len(groups))]
        for at, ids in parallel:
            if len(dropped[at]) == len(ids):
                dropped[at].remove(ids[-1])
        kept = (_without_calls(group, ids) for group, ids in zip(groups, dropped, strict=True))
        return request.with_conversation([item for group in kept for item in group])

    return Cuts(len(places), without)


def tools(request: RawRequest) -> Cuts:
    """A tool that the history calls stays declared."""
    called = {call.name for turn in request.conversation if isinstance(turn, AssistantTurn) for call in turn.calls}
    called |= {_function_name(other.item) for other in request.conversation if isinstance(other, OpaqueItem)}
    unused = [at for at, tool in enumerate(request.tools) if _function_name(tool) not in called - {""}]

    def without(gone: frozenset[int]) -> RawRequest:
        dropped = {unused[part] for part in gone}
        return request.with_fields({"tools": [tool for at, tool in enumerate(request.tools) if at not in dropped]})

    return Cuts(len(unused), without)


def long_texts(request: RawRequest) -> Cuts:
    """Prose is cut to its beginning. Arguments stay whole, so that they stay valid."""
    places = [(place, value) for place, value in values_in(request.body) if _is_long_prose(place, value)]

    def without(gone: frozenset[int]) -> RawRequest:
        cut = request
        for part in gone:
            place, text = places[part]
            cut = cut.with_value(place, text[:_LONGEST_TEXT])
        return cut

    return Cuts(len(places), without)


def _function_name(call_or_tool: Json) -> str:
    return str((member(call_or_tool, "function") or call_or_tool).get("name") or "")


def group_turns(conversation: Conversation) -> list[list[Message]]:
    groups: list[list[Message]] = []
    owners: dict[str, int] = {}
    for message in conversation:
        if groups and isinstance(message, ToolResult):
            # Whatever came between a call and its result goes with them, so that the order is kept.
            start = owners.get(message.call_id, len(groups) - 1)
            groups[start:] = [[*(earlier for group in groups[start:] for earlier in group), message]]
            owners = {call_id: min(at, start) for call_id, at in owners.items()}
            continue
        if not (groups and continues_turn(message)):
            groups.append([])
        groups[-1].append(message)
        owners |= dict.fromkeys(_call_ids([message]), len(groups) - 1)
    return groups


def _call_ids(group: Conversation) -> list[str]:
    return list(dict.fromkeys(call.id for turn in group if isinstance(turn, AssistantTurn) for call in turn.calls))


def _without_calls(group: Conversation, ids: set[str]) -> Iterator[Message]:
    for message in group:
        if isinstance(message, AssistantTurn):
            yield replace(message, calls=tuple(call for call in message.calls if call.id not in ids))
        elif not (isinstance(message, ToolResult) and message.call_id in ids):
            yield message


def _is_long_prose(place: Place, value: object) -> bool:
    is_prose = place[-1] in _PROSE or place == ("input",)
    # Cutting inline thinking would take its closing tag.
    return is_prose and isinstance(value, str) and len(value) > _LONGEST_TEXT and not value.startswith("<think>")
