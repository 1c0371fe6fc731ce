"""Make calls that a client can run from those that the model wrote."""

import re
from itertools import count
from uuid import uuid4

from replay_formats import AssistantTurn
from swarm.diagnose.schema import fits, retyped
from swarm.formats import RawCall
from swarm.repairs.flow import Flow
from swarm.repairs.kimi_history import has_kimi_ids
from swarm.wire import ReceivedCall, parse_arguments
from swarm.wire.documents import Json, encode, member, objects
from swarm.wire.reply import NAMESPACE_JOINTS

# Templates that render a value with Python's `str` teach the model these.
_PYTHON_WORDS = {"True": True, "False": False, "None": None}


def valid_call(flow: Flow, written: RawCall) -> ReceivedCall | None:
    """The call, still without an id, if it is whole, names one function that may be called, and fits its schema."""
    tools = flow.terms.tools or {}
    names = [name for name in tools if name == written.name or (written.bad_id and _id_names(written.id or "", name))]
    arguments = parse_arguments(written.arguments)
    if len(names) != 1 or arguments is None or not written.closed or written.malformed:
        return None
    if names[0] in flow.terms.custom_tools or not _is_allowed(flow.request.get("tool_choice"), names[0]):
        return None
    typed = _typed(arguments, tools[names[0]], from_text=written.untyped)
    if typed is None or not (place := _declared_as(flow.request, names[0])):
        return None
    is_unchanged = encode(typed) == encode(arguments)
    return ReceivedCall("", place[1], written.arguments if is_unchanged else encode(typed).decode(), place[0])


def with_ids(flow: Flow, calls: list[ReceivedCall]) -> list[ReceivedCall]:
    """Give a new id to each call that lacks one of its own."""
    taken, seen, numbered = {call.id for call in calls}, {""}, []
    for position, call in enumerate(calls):
        call_id = _new_id(flow, call.name, position, taken) if call.id in seen else call.id
        seen.add(call_id)
        taken.add(call_id)
        numbered.append(type(call)(call_id, call.name, call.arguments, call.namespace))
    return numbered


def as_many_as_allowed(flow: Flow, calls: list[ReceivedCall]) -> list[ReceivedCall]:
    only_one = flow.request.get("parallel_tool_calls") is False or member(flow.request, "tool_choice").get(
        "disable_parallel_tool_use"
    )
    return calls[:1] if only_one else calls


def _new_id(flow: Flow, name: str, position: int, taken: set[str]) -> str:
    if not has_kimi_ids(flow.format):
        # Nine letters and digits suit every other template, Mistral's too.
        return uuid4().hex[:9]
    history = flow.api.form.read_history(flow.request)
    first = position + sum(len(turn.calls) for turn in history if isinstance(turn, AssistantTurn))
    return next(call_id for number in count(first) if (call_id := f"functions.{name}:{number}") not in taken)


def _typed(arguments: Json, schema: Json, *, from_text: bool) -> Json | None:
    readings = [arguments]
    if from_text:
        readings.append({key: _PYTHON_WORDS.get(str(text).strip(), text) for key, text in arguments.items()})
    return next(
        (typed for each in readings if (typed := retyped(each, schema)) is not None and fits(typed, schema)), None
    )


def _id_names(call_id: str, name: str) -> bool:
    """Whether the id is a mangled `functions.NAME:N`, such as `functions_Read_0__2`."""
    mangled_name = "[^a-zA-Z0-9]".join(re.split("[^a-zA-Z0-9]", name))
    return bool(re.fullmatch(rf"(?:functions[._])?{mangled_name}(?:[_:]+\d+)*", call_id))


def _is_allowed(choice: object, name: str) -> bool:
    """A request may narrow the choice to one tool, or to a list."""
    if not isinstance(choice, dict):
        return True
    listed = objects((member(choice, "allowed_tools") or choice).get("tools")) or [choice]
    names = {str(named) for tool in listed if (named := (member(tool, "function") or tool).get("name"))}
    return not names or name in names


def _declared_as(request: Json, written_name: str) -> tuple[str, str] | None:
    """The namespace and the name by which the client knows a tool, unless several tools answer to it."""
    places = set()
    for tool in objects(request.get("tools")):
        if (member(tool, "function") or tool).get("name") == written_name and "tools" not in tool:
            return "", written_name
        for inner in objects(tool.get("tools")):
            namespace, name = str(tool.get("name")), str(inner.get("name"))
            if written_name in (name, *(namespace + joint + name for joint in NAMESPACE_JOINTS)):
                places.add((namespace, name))
    return places.pop() if len(places) == 1 else None
