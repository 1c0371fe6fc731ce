"""The model outputs that parity plays."""

import itertools
import re
from collections.abc import Iterator
from typing import Annotated

import msgspec

from swarm.formats.patterns import MARKER, fill
from swarm.lab.choice import shipped_family
from swarm.lab.family import Family
from swarm.lab.solver import Call
from swarm.lab.templates import IN_MAKERS_SHAPE

TOKEN_BREAK = "¦"
"""In an output, this ends a token and is not played. Inside a marker, it makes the marker ordinary text."""

MAX_OUTPUT_CHARACTERS = 250_000

Sizes = tuple[Annotated[int, msgspec.Meta(ge=1)], ...]
"""The tokens in each delta. The last size repeats."""


class Case(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One raw output. What should arrive is read from it by its family's format."""

    name: Annotated[str, msgspec.Meta(min_length=1)]
    output: Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_OUTPUT_CHARACTERS)]
    """All that follows the prompt, without the end token."""
    dialect: str | None = None
    """None tells it from the output's markers."""
    truncated: bool = False
    """The output ends at the token limit, and not with the end token."""
    sizes: Sizes = ()
    """A grouping to try beside the usual ones."""
    every_placement: bool = True
    """Try a merged delta in every place, if the output has up to 51 tokens, and not in a sample of places."""

    def __post_init__(self) -> None:
        self.output.encode()  # raises a ValueError for bytes on a command line that were not UTF-8


_THOUGHT = "Look."
_READ = Call("Read", {"path": "main.py"})
_K2_IDS = {
    "id-no-prefix": "Read:0",
    "id-hyphenated": "functions.mcp__files-read:12",
    "id-sanitised": "functions_Read_0",
    "id-repeated": "functions.Read:0__2",
    "id-no-number": "functions.Read",
    "id-random": "call_8f2c1a",
}
_NEED_THINKING = ("think-only", "no-think-close", "cut-in-thinking")
_EXHAUSTIVE = ("text", "one-call", "parallel-calls", "end-no-response-close", "end-no-message-close", "end-bare")


def built_in_cases(dialect: str | Family) -> list[Case]:
    """Most are as short as they can be, since the placements of a merged delta grow with the square of the length."""
    family = shipped_family(dialect) if isinstance(dialect, str) else dialect
    outputs = [*_common_outputs(family), *_own_outputs(family)]
    needless = () if family.think_close else _NEED_THINKING
    return [
        Case(
            name=name,
            output=output,
            dialect=family.name,
            truncated=name.startswith("cut-"),
            every_placement=name in _EXHAUSTIVE,
        )
        for name, output in outputs
        if name not in needless
    ]


def _turn(family: Family, text: str = "", *calls: Call, thought: str = _THOUGHT) -> str:
    ids = [f"functions.{call.name}:{number}" for number, call in enumerate(calls)]
    return _thinking(family, thought) + family.write_answer(text, calls, ids)


def _thinking(family: Family, thought: str = _THOUGHT) -> str:
    """The model opens its thinking where the prompt does not."""
    thinking = family.format.thinking
    opening = family.think_open if thinking and thinking.prompt == "neither" else ""
    return opening + thought + family.think_close if family.think_close else ""


def _common_outputs(family: Family) -> Iterator[tuple[str, str]]:
    one_call = _turn(family, "", _READ)
    yield "text", _turn(family, "All is well.")
    yield "think-only", _thinking(family)
    yield "one-call", one_call
    yield "text-and-call", _turn(family, "One more file.", _READ)
    yield "parallel-calls", _turn(family, "", Call("Read", {"path": "main"}), Call("Glob", {"pattern": "*"}))
    yield "empty-arguments", _turn(family, "", Call("List", {}))
    yield "typed-arguments", _turn(family, "", Call("Edit", {"at": [1, {"n": None}], "all": True, "new": '"}\\\n'}))
    yield "long-9kb", _turn(family, "", Call("Write", {"content": _source_text(9_000)}))
    yield "long-100kb", _turn(family, "", Call("Write", {"content": _source_text(100_000)}))
    yield "unicode", _turn(family, "é好", Call("Read", {"path": "😀ü"}), thought="看🙂")
    yield "no-think-close", one_call.replace(family.think_close, "")
    yield "space-around-markers", _spaced(family, one_call)
    yield "marker-in-arguments", _turn(family, "", Call("Grep", {"pattern": _marker_like(family)}))
    yield "marker-start-in-text", _turn(family, "if a <| b or c <")
    yield "cut-in-thinking", _thinking(family, "I will look at the").removesuffix(family.think_close)
    yield "cut-in-arguments", one_call.partition(".py")[0]


def _own_outputs(family: Family) -> Iterator[tuple[str, str]]:
    thinking, text_close = _thinking(family), family.format.text.close
    if family.format.calls[0].id:
        for name, call_id in _K2_IDS.items():
            yield name, thinking + family.write_answer("", [_READ], [call_id])
        calls = [_READ, Call("Glob", {"pattern": "*"})]
        yield "id-bad-then-good", thinking + family.write_answer("", calls, ["functions_Read_0", "functions.Glob:1"])
    if text_close.strip() and family.format.turn_close.strip():
        text = _turn(family, "All is well.")
        yield "end-no-response-close", text.replace(text_close, "")
        yield "end-no-message-close", text.removesuffix(family.format.turn_close)
        yield "end-bare", text.partition(text_close)[0]
        yield "end-in-tools", _turn(family, "One more file.", _READ).replace(text_close, "")


def _source_text(characters: int) -> str:
    """Numbered lines, so that a lost or doubled piece shows."""
    lines = (f"result = transform(previous, position={number})\n" for number in itertools.count())
    return "".join(itertools.islice(lines, characters // 40))[:characters]


def _spaced(family: Family, output: str) -> str:
    """White space between the parts of a turn. Inside an argument that is not JSON it would be part of the value."""
    form = family.format.calls[0]
    if family.name in IN_MAKERS_SHAPE and not form.argument:
        return re.sub("|".join(map(re.escape, family.plain_tokens)), lambda found: f" {found[0]}\n", output)
    tails = (form.argument.rpartition("}")[2], form.call.rpartition("}")[2])
    ends = [end.strip() for end in (family.think_close, family.format.text.close, *tails) if MARKER.search(end)]
    return re.sub("|".join(map(re.escape, ends)) or r"\Z", lambda found: f"{found[0]}\n", output)


def _marker_like(family: Family) -> str:
    """Text about markers, as a model writes it when it works on a parser. Only its tokens tell it from markup."""
    form, tokens = family.format.calls[0], {*family.special_tokens, *family.plain_tokens}
    # Beside a bare value, a call's own closing tag is seldom a token, and then no parser could tell the two apart.
    markup = fill(form.section, calls=form.call) if form.argument else form.section + form.call
    of_call = [marker for marker in MARKER.findall(markup) if marker in tokens]
    markers = [*MARKER.findall(family.think_close)[:1], *of_call[-1:]]
    return " ".join(marker[0] + TOKEN_BREAK + marker[1:] for marker in markers) or "<a> [B]"
