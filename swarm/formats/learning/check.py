"""Hold a learned format against renders that it was not learned from."""

import ast
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from swarm.formats.format import Format, FormatRefused
from swarm.formats.generation import Generation, RawCall
from swarm.formats.learning.probes import (
    FIRST_CALL,
    NAMES,
    VALUES,
    MessageStyle,
    ProbeCall,
    ProbeTurn,
    Render,
    TemplateProber,
)
from swarm.formats.learning.turn import Opening
from swarm.formats.patterns import any_of
from swarm.formats.reader import OutputReader
from swarm.formats.scanner import CallScanner
from swarm.text import one_line
from swarm.wire import parse_arguments

_REASONING, _TEXT = "Qzfirst I weigh it.\nThen {act}: 1 < 2.", 'Qzhere is "one" line,\nand [another].'
_HARD = ProbeCall(
    NAMES[1],
    {
        "code": "if a < b && c:\n    print(\"it's {é}\", '\\n')",
        "digits": "42",
        "empty": "",
        "flag": False,
        "markup": "<b>bold</b>",
        "nested": {"list": [1.5, "two, three", {"deep": True}], "none": []},
        "size": -7,
    },
)
_BARE, _SHORT = ProbeCall("qz_no-arguments", {}), ProbeCall(NAMES[0], {"path": "a b.py"})


def check_by_reading_back(format: Format, prober: TemplateProber, opening: Opening, *, parallel: bool) -> None:
    """Refuse a format that misreads. What the template leaves out of a turn is not expected back."""
    turns = [ProbeTurn(_REASONING, _TEXT)]
    if format.calls:
        several = (_BARE, _HARD, _SHORT) if parallel else (_HARD,)
        turns += [ProbeTurn(_REASONING, calls=several), ProbeTurn(text=_TEXT, calls=(_SHORT if parallel else _BARE,))]
    reader = OutputReader(format)
    for turn in turns:
        output = _up_to_the_end(format, opening.output(prober.turn(turn, followed=opening.continues_last_turn)), turn)
        if turn.text and turn.calls and turn.calls[0].name not in output:
            continue
        if not output:
            raise FormatRefused(f"It fails on a turn that was to check the format: {prober.failure}")
        if misreading := next(_misreadings(format, turn, output, reader.read(output, opening.header)), None):
            raise FormatRefused(f"A fresh render does not read back: {misreading}.")


def _misreadings(format: Format, turn: ProbeTurn, output: str, read: Generation) -> Iterator[str]:
    reasoning, text = (part if part[:6] in output else "" for part in (turn.reasoning, turn.text))
    if text and format.thinking and output.startswith(format.thinking.open + text + format.thinking.close):
        reasoning, text = text, ""
    for part, found, wanted in (("reasoning", read.reasoning, reasoning), ("text", read.text, text)):
        if found.strip() != wanted:
            yield f"its {part} became {one_line(found, 90)!r}"
    if len(read.calls) != len(turn.calls):
        yield f"{len(read.calls)} of {len(turn.calls)} calls"
    for call, wanted_call in zip(read.calls, turn.calls, strict=True):
        if not _is_same_call(call, wanted_call):
            yield f"a call became `{one_line(f'{call.name} {call.arguments}', 120)}`"


def render_call(format: Format, render: Render) -> str:
    """A turn with the first probe call, spelled as a server of this format would want it."""
    prober = TemplateProber(render)
    prober.style = MessageStyle(arguments="string", ids="named" if any(form.id for form in format.calls) else "plain")
    return prober.turn(ProbeTurn(calls=(FIRST_CALL,)))


def misreads_probe_call(format: Format, rendered: str) -> bool:
    """Whether the first probe call stands in a text, and the format does not read it."""
    found = CallScanner(format.calls, anywhere=True).scan(rendered)
    return VALUES[0] in rendered and not any(call and _is_same_call(call, FIRST_CALL) for _, _, call in found)


def _up_to_the_end(format: Format, output: str, turn: ProbeTurn) -> str:
    # An end token may also stand between the messages of one turn.
    last_part = output.rfind(turn.calls[-1].name if turn.calls else _TEXT[:6])
    end = any_of(format.end_tokens).search(output, max(0, last_part))
    return output[: end.start()] if end else output


def _is_same_call(call: RawCall, wanted: ProbeCall) -> bool:
    arguments = parse_arguments(call.arguments)
    if not call.is_whole or call.name != wanted.name:
        return False
    return (typed_like(wanted.arguments, arguments) if call.untyped else arguments) == wanted.arguments


def typed_like(wanted: Any, read: Any) -> Any:
    """Where every value is text, a template spells the others as JSON or as Python does, or an empty one not at all."""
    if isinstance(read, str) and not isinstance(wanted, str):
        if not read and isinstance(wanted, list | dict):
            return type(wanted)()
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError):
                read = parse(read)
                break
    if isinstance(wanted, dict) and isinstance(read, dict):
        return {key: typed_like(wanted.get(key), value) for key, value in read.items()}
    if isinstance(wanted, list) and isinstance(read, list) and len(wanted) == len(read):
        return list(map(typed_like, wanted, read))
    return read
