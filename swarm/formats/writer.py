"""Write the raw output that a model of a format would."""

import json
from collections.abc import Sequence
from typing import Any

from swarm.errors import UsageError
from swarm.formats.arguments import CDATA, LIST_ITEM
from swarm.formats.format import CallForm, Format, PromptState
from swarm.formats.generation import RawCall
from swarm.formats.patterns import fill
from swarm.formats.values import PROGRAM_QUOTES
from swarm.wire import parse_arguments

_JSON_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}


def write_turn(
    format: Format,
    reasoning: str = "",
    text: str = "",
    calls: Sequence[RawCall] = (),
    *,
    prompt: PromptState | None = None,
) -> str:
    """All that follows the prompt, less `format.end_token()`. `prompt` defaults to what the family's prompt does."""
    answer, thinking = write_answer(format, text, calls), format.thinking
    if thinking is None:
        return answer
    prompt = prompt or thinking.prompt
    if prompt == "opens":
        return reasoning + thinking.close + answer
    return thinking.open + reasoning + thinking.close + answer if reasoning and prompt == "neither" else answer


def write_answer(format: Format, text: str = "", calls: Sequence[RawCall] = ()) -> str:
    """All between the thinking and the end token. A call's arguments are JSON, and it gets an id if it needs one."""
    frame = (calls and format.preamble) or format.text
    written = frame.open + text + frame.close if text or frame.always or not calls else ""
    if calls and not format.calls:
        raise UsageError(f"The format `{format.name}` does not say how a call is written.")
    return written + (write_calls(format.calls[0], calls) if calls else "") + format.turn_close


def write_calls(form: CallForm, calls: Sequence[RawCall]) -> str:
    written = (_call(form, call, index) for index, call in enumerate(calls, form.first_index))
    return fill(form.section, calls=form.separator.join(written))


def _call(form: CallForm, call: RawCall, index: int) -> str:
    slots = {"name": _escaped(form, call.name or ""), "index": str(index)}
    # Nine letters and digits are the strictest shape that a family demands.
    call_id = call.id if call.id is not None else fill(form.id, **slots) or f"call{index:05}"
    members = parse_arguments(call.arguments) if form.argument else None
    arguments = call.arguments
    if members is not None:
        arguments = form.argument_separator.join(_argument(form, *member) for member in members.items())
    return fill(form.call, **slots, id=call_id, arguments=arguments)


def _argument(form: CallForm, key: str, value: Any) -> str:
    is_string = isinstance(value, str)
    if form.quote:
        written = _literal(value, form.quote)
    elif form.has_elements and isinstance(value, dict | list):
        members = value.items() if isinstance(value, dict) else [(LIST_ITEM, item) for item in value]
        written = "".join(_argument(form, *member) for member in members)
    elif is_string:
        written = value.join(CDATA) if form.cdata and any(sign in value for sign in "<&\n") else value
    else:
        written = json.dumps(value, ensure_ascii=False)
    kind = _JSON_TYPES.get(type(value), "null")
    return fill(form.argument, key=_escaped(form, key), value=written, type=kind, is_string=json.dumps(is_string))


def _literal(value: Any, quote: str) -> str:
    if quote in PROGRAM_QUOTES:
        return repr(value) if quote == "'" else json.dumps(value, ensure_ascii=False)
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_literal(item, quote)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_literal(item, quote) for item in value) + "]"
    return quote + value + quote if isinstance(value, str) else json.dumps(value)


def _escaped(form: CallForm, word: str) -> str:
    return word.replace("&", "&amp;").replace('"', "&quot;") if form.escapes else word
