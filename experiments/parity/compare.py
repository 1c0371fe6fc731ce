"""Hold a reply against the output that it came from."""

import json
from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from swarm.diagnose import Cause, Symptom, judge
from swarm.diagnose.calls import same_calls, undelivered
from swarm.diagnose.markers import leaked_marker
from swarm.formats import Format, Generation, RawCall, reader_of
from swarm.text import one_line
from swarm.wire import ReceivedCall, Reply, parse_arguments

MismatchKind = Symptom | Literal["extra_call", "changed_text", "changed_reasoning", "hidden_truncation", "unlike_unary"]

KIND_MEANINGS: dict[str, str] = {
    "http_error": "The server answered with an error.",
    "cut": "The stream broke before its end.",
    "truncated": "The reply claims a token limit that was not reached.",
    "think_only": "Only the reasoning arrived.",
    "empty": "Nothing arrived.",
    "leaked_marker": "A control marker arrived as text.",
    "broken_call": "A call arrived without a name or with arguments that are not a JSON object.",
    "lost_call": "A call is missing or changed, in the reply or in one part of a Responses stream.",
    "extra_call": "A call arrived that the model did not write.",
    "changed_text": "The text differs from what the model wrote.",
    "changed_reasoning": "The reasoning differs from what the model wrote.",
    "hidden_truncation": "The output hit the token limit, and the reply does not say so.",
    "unlike_unary": "The model wrote a malformed call, and the stream treats it unlike the unary reply.",
}
_USUAL_CAUSES: dict[MismatchKind, Cause] = {"leaked_marker": "parser_leak", "hidden_truncation": "length"}


class Mismatch(NamedTuple):
    """The gravest way in which a reply differs from its output."""

    kind: MismatchKind
    cause: Cause
    detail: str


def find_fault(
    output: str, truncated: bool, format: Format, reply: Reply, unary: Reply | None = None
) -> Mismatch | None:
    """None if the reply holds what the model wrote. White space around the text and the reasoning does not count."""
    generation = read_typed(format, output)
    difference = next(_differences(generation, truncated, reply, unary), None)
    if difference is None:
        return None
    kind, detail = difference
    verdict = judge(reply, output + ("" if truncated else format.end_tokens[0]), format)
    # Where the diagnosis sees the same loss, its words for it are used.
    if kind in ("lost_call", "changed_text") and verdict.symptom in ("think_only", "empty", "broken_call"):
        kind = verdict.symptom
    # The lab is on loopback, so a broken stream is the server's own doing.
    if kind == verdict.symptom and verdict.cause not in ("unknown", "transport"):
        return Mismatch(kind, verdict.cause, detail)
    return Mismatch(kind, _USUAL_CAUSES.get(kind, "parser_dropped"), detail)


def read_typed(format: Format, output: str) -> Generation:
    """Where a format writes every value as text, one that is JSON has that type: parity declares its tools so."""
    generation = reader_of(format).read(output)
    return replace(generation, calls=tuple(map(_typed, generation.calls)))


def _typed(call: RawCall) -> RawCall:
    if not call.untyped or (written := parse_arguments(call.arguments)) is None:
        return call
    for key, text in written.items():
        value = (parse_arguments(f'{{"value": {text}}}') or {}).get("value", text)
        written[key] = text if isinstance(value, str) else value
    return replace(call, arguments=json.dumps(written), untyped=False)


def _differences(
    generation: Generation, truncated: bool, reply: Reply, unary: Reply | None
) -> Iterator[tuple[MismatchKind, str]]:
    if reply.error or reply.cut:
        yield "http_error" if reply.error else "cut", one_line(reply.error or reply.cut or "")
    if truncated != reply.truncated:
        yield "hidden_truncation" if truncated else "truncated", f"the finish reason is {reply.finish_reason}"
    if all(call.closed and parse_arguments(call.arguments) is not None for call in generation.calls):
        yield from _call_differences(generation, reply)
    elif not truncated:
        # Nothing says what a malformed call should become, but it should become the same thing either way.
        if unary and not (same_calls(reply.calls, unary.calls) and reply.text.strip() == unary.text.strip()):
            yield "unlike_unary", f"streamed: {describe(reply)}; unary: {describe(unary)}"
        return
    yield from _text_differences(generation, reply)


def _text_differences(generation: Generation, reply: Reply) -> Iterator[tuple[MismatchKind, str]]:
    for where, text in (("the text", reply.text), ("the final response's text", reply.final_text)):
        if text is not None and text.strip() != generation.text.strip():
            leaked = leaked_marker(text) and not leaked_marker(generation.text)
            yield "leaked_marker" if leaked else "changed_text", f"{where} is {_quoted(text)}"
    if reply.reasoning.strip() != generation.reasoning.strip():
        yield "changed_reasoning", f"the reasoning is {_quoted(reply.reasoning)}"


def _call_differences(generation: Generation, reply: Reply) -> Iterator[tuple[MismatchKind, str]]:
    accounts = {"": reply.calls, **{f" in the {name}": calls for name, calls in reply.other_accounts.items()}}
    for where, calls in accounts.items():
        if undelivered(generation.calls, calls):
            yield "lost_call", f"{_calls(calls)} arrived{where}"
        elif len(calls) > len(generation.calls):
            yield "extra_call", f"{_calls(calls)} arrived{where}"


def describe(reply: Reply) -> str:
    """What a client received, on one line."""
    return (
        f"reasoning {_quoted(reply.reasoning)}, text {_quoted(reply.text)}, {_calls(reply.calls)}, "
        f"finish reason {reply.finish_reason or 'none'}"
    )


def _calls(calls: list[ReceivedCall]) -> str:
    return " and ".join(f"{one_line(call.name, 60)}({one_line(call.arguments, 90)})" for call in calls) or "no call"


def _quoted(text: str) -> str:
    return one_line(repr(text), 120)
