"""Decide which calls in a reply's raw tokens are safe to deliver. The client will run them, so doubt means no."""

import re
from uuid import uuid4

import msgspec
from msgspec.structs import replace

from replay_formats import AssistantTurn
from swarm.diagnose.calls import undelivered
from swarm.diagnose.schema import fits
from swarm.diagnose.symptom import disagreeing_account, leaked_marker
from swarm.formats import Format, RawCall, reader_of
from swarm.repairs.history import form_of, has_kimi_ids
from swarm.wire import ReceivedCall, Reply, parse_arguments
from swarm.wire.documents import Json, member, objects

# Templates that render a value with Python's `str` teach the model these.
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


def swallowed_calls(request: Json, reply: Reply, generated: str, dialect: Format) -> list[ReceivedCall]:
    """The whole, valid calls that the model made and the server did not deliver."""
    generation = reader_of(dialect).read(generated)
    missing = undelivered(generation.calls, reply.calls)
    # A call that arrived damaged, as text, or in only one account of a stream might be carried out twice.
    arrived_otherwise = len(generation.calls) - len(missing) != len(reply.calls) or disagreeing_account(reply)
    if (
        arrived_otherwise
        or leaked_marker(reply.text)
        or not (generation.closed_thinking or _closes_turn(generated, dialect))
    ):
        return []
    schemas = _schemas(request)
    number = _calls_in_history(request) + len(reply.calls)
    calls: list[ReceivedCall] = []
    for call in missing:
        call = _typed(call, schemas.get(call.name or "", {}))
        if name := _tool_of(call, schemas):
            while any(other.id == f"functions.{name}:{number}" for other in reply.calls):
                number += 1
            # Nine letters and digits suit every other template, Mistral's too.
            call_id = f"functions.{name}:{number}" if has_kimi_ids(dialect) else uuid4().hex[:9]
            calls.append(ReceivedCall(call_id, name, call.arguments))
            number += 1
    return calls[: 0 if reply.calls else 1] if request.get("parallel_tool_calls") is False else calls


def may_call_freely(request: Json) -> bool:
    """Whether the request has tools, leaves the choice to the model, and asks for one answer."""
    free = request.get("tool_choice") in (None, "auto", "required")
    return bool(request.get("tools")) and free and request.get("n") in (None, 1)


def _closes_turn(generated: str, dialect: Format) -> bool:
    """Whether the model went on to close its whole message, which it does not do after a draft in its thinking."""
    close = "".join(dialect.turn_close.split()) if dialect else ""
    return bool(close) and "".join(generated.split()).removesuffix(dialect.end_token_of(generated) or "").endswith(
        close
    )


def _typed(call: RawCall, schema: Json) -> RawCall:
    """Give each value that was written as text the type that its schema allows. Where that is in doubt, it stays."""
    if not call.untyped or (written := parse_arguments(call.arguments)) is None:
        return call
    values = {}
    for key, text in written.items():
        wanted = member(member(schema, "properties"), key)
        parsed = parse_arguments(f'{{"value": {_PYTHON_WORDS.get(str(text).strip(), text)}}}') or {}
        readings = [text, *(value for value in parsed.values() if len(parsed) == 1 and not isinstance(value, str))]
        if len(fitting := [value for value in readings if fits(value, wanted)]) != 1:
            return call
        values[key] = fitting[0]
    return replace(call, arguments=msgspec.json.encode(values).decode(), untyped=False)


def _tool_of(call: RawCall, schemas: dict[str, Json]) -> str | None:
    # Decoding may add blanks beside a control token, so arguments that hold one cannot be trusted.
    if not call.closed or call.malformed or call.untyped or leaked_marker(call.arguments):
        return None
    names = [name for name in schemas if name == call.name or (call.bad_id and _id_names(call.id or "", name))]
    arguments = parse_arguments(call.arguments)
    return names[0] if len(names) == 1 and arguments is not None and fits(arguments, schemas[names[0]]) else None


def _id_names(call_id: str, name: str) -> bool:
    """Whether the id is a mangled `functions.NAME:N`, such as `functions_Read_0__2`."""
    mangled_name = "[^a-zA-Z0-9]".join(re.split("[^a-zA-Z0-9]", name))
    return bool(re.fullmatch(rf"(?:functions[._])?{mangled_name}(?:[_:]+\d+)*", call_id))


def _schemas(request: Json) -> dict[str, Json]:
    functions = [member(tool, "function") or tool for tool in objects(request.get("tools"))]
    return {
        tool["name"]: member(tool, "parameters") or member(tool, "input_schema")
        for tool in functions
        if isinstance(tool.get("name"), str)
    }


def _calls_in_history(request: Json) -> int:
    history = form_of(request).read_history(request)
    return sum(len(turn.calls) for turn in history if isinstance(turn, AssistantTurn))
