"""What a model family writes. A pattern is literal text with slots, such as `<function={name}>`."""

import re
from typing import Annotated, Literal, TypeAlias

import msgspec

from swarm.errors import SwarmError
from swarm.formats.patterns import MARKER, SLOT, has_markup

PromptState: TypeAlias = Literal["opens", "closes", "neither"]
"""What the end of a prompt does to the thinking."""

MAX_PATTERN_LENGTH = 400
MAX_TOKENS = 64

_Pattern: TypeAlias = Annotated[str, msgspec.Meta(max_length=MAX_PATTERN_LENGTH)]
_Token: TypeAlias = Annotated[str, msgspec.Meta(pattern=r"\S", max_length=MAX_PATTERN_LENGTH)]
_Tokens: TypeAlias = Annotated[tuple[_Token, ...], msgspec.Meta(max_length=MAX_TOKENS)]


class FormatRefused(SwarmError):
    """No format that can be trusted was learned. The message gives the reason."""


class _Data(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Frame(_Data, frozen=True, kw_only=True):
    """What stands before and after a text."""

    open: _Pattern = ""
    close: _Pattern = ""
    always: bool = False
    """It is written around an empty text too."""


class Thinking(_Data, frozen=True, kw_only=True):
    """What stands before and after the reasoning, white space included."""

    open: _Pattern
    close: _Token
    prompt: PromptState = "neither"
    """What the family's prompt does by default. With `neither`, the model opens its thinking itself."""


class CallForm(_Data, frozen=True, kw_only=True):
    """One way to write calls."""

    call: _Pattern
    """One call, with the slots `{arguments}` and `{name}` or `{id}`, and perhaps `{index}`."""
    section: _Pattern = "{calls}"
    """What wraps all calls of a turn. A call with markup of its own is also read without it."""
    separator: _Pattern = ""
    id: _Pattern = ""
    """The shape of `{id}`, where that alone names the function."""
    first_index: int = 0
    argument: _Pattern = ""
    """One argument, with `{key}` and `{value}`, and perhaps `{type}` or `{is_string}`. Empty for a JSON object.

    With `{key}` again after `{value}` it is an element. Objects are then nested elements, and lists are `item`s.
    """
    argument_separator: _Pattern = ""
    quote: _Pattern = ""
    """What encloses a string, where values are literals as in a program. Empty where a string is bare text."""
    cdata: bool = False
    """A string with markup or a line break is wrapped in CDATA."""
    escapes: bool = False
    """Names and keys have `&` and `"` escaped as in XML."""

    def __post_init__(self) -> None:
        _check_slots("call", self.call, {"arguments"}, {"name", "id", "index"})
        _check_slots("section", self.section, {"calls"})
        if self.id:
            _check_slots("id", self.id, {"name"}, {"index"})
        if self.argument:
            _check_slots("argument", self.argument, {"value"}, {"key", "type", "is_string"})
            before, _, after = self.argument.partition("{value}")
            if before.count("{key}") != 1 or SLOT.findall(after) not in ([], ["key"]):
                raise ValueError("`argument` needs `{key}` once before `{value}`, and no slot but `{key}` after it")
            if not (self.quote or after.strip()):
                raise ValueError("`argument` needs something after `{value}` that ends it, or else a `quote`")
        if "{name}" not in self.call and not (self.id and "{id}" in self.call):
            raise ValueError("`call` needs `{name}`, or else `{id}` and the shape of an `id`")
        if SLOT.search(self.call.partition("{arguments}")[2]) and (
            self.argument or '{"' not in "".join(self.call.split())
        ):
            raise ValueError("`call` must have its other slots before `{arguments}`, unless it is a JSON object")

    @property
    def has_elements(self) -> bool:
        return "{key}" in self.argument.partition("{value}")[2]


class Format(_Data, frozen=True, kw_only=True):
    """One family's output: thinking, text, calls, and the end of the turn."""

    name: _Token
    origin: Literal["shipped", "learned", "given"] = "given"
    thinking: Thinking | None = None
    """None for a model that does not think."""
    text: Frame = Frame()
    preamble: Frame | None = None
    """The frame of a text that calls follow, if that is another one."""
    calls: Annotated[tuple[CallForm, ...], msgspec.Meta(max_length=16)] = ()
    """All are read, and the first is written. Empty where the form of a call is not known."""
    turn_close: _Pattern = ""
    """What comes last before the end token."""
    end_tokens: _Tokens
    """The tokens that end a turn. The first is written."""
    end_after_calls: _Pattern = ""
    """The one of them that is written after calls, if that is another one."""
    markers: _Tokens = ()
    """Control markers, which never belong in a reply's text."""
    model_pattern: _Pattern = ""
    """A regular expression that finds a shipped family in a model's name, whatever the case."""
    signature: _Tokens = ()
    """Markup that only this shipped family writes."""
    notes: tuple[str, ...] = ()
    """What its source did not show."""

    def __post_init__(self) -> None:
        if not self.end_tokens:
            raise ValueError("`end_tokens` needs at least one token")
        if self.end_after_calls and self.end_after_calls not in self.end_tokens:
            raise ValueError("`end_after_calls` must be one of `end_tokens`")
        try:
            re.compile(self.model_pattern)
        except (re.error, OverflowError) as error:
            raise ValueError(f"`model_pattern` is not a regular expression: {error}") from None

    @property
    def frames(self) -> list[str]:
        """All that it writes around thinking and text."""
        framed: list[Thinking | Frame | None] = [self.thinking, self.text, self.preamble]
        return [*(side for frame in framed if frame for side in (frame.open, frame.close)), self.turn_close]

    @property
    def tags(self) -> tuple[str, ...]:
        """Every fixed tag in its patterns. A vocabulary may have a token for each."""
        forms = [part for form in self.calls for part in (form.section, form.call, form.argument, form.quote)]
        return tuple(dict.fromkeys(MARKER.findall(" ".join([*self.frames, *forms]))))

    @property
    def control_markers(self) -> tuple[str, ...]:
        """Its `markers`, or every tag where it lists none."""
        return self.markers or self.tags

    @property
    def call_opener(self) -> str:
        if not self.calls:
            return ""
        section, call = (SLOT.split(pattern)[0].strip() for pattern in (self.calls[0].section, self.calls[0].call))
        opening = call if has_markup(call) or not section else section
        return marker[0] if (marker := MARKER.match(opening)) else opening

    def end_token(self, *, after_calls: bool = False) -> str:
        return (after_calls and self.end_after_calls) or self.end_tokens[0]

    def end_token_of(self, generated: str) -> str | None:
        """The token with which the model ended this output, if it did."""
        return next(filter(generated.rstrip().endswith, self.end_tokens), None)


def _check_slots(field: str, pattern: str, needed: set[str], allowed: set[str] | None = None) -> None:
    slots = SLOT.findall(pattern)
    for slot in sorted(needed):
        if slots.count(slot) != 1:
            raise ValueError(f"`{field}` needs the slot `{{{slot}}}` once")
    if foreign := set(slots) - needed - (allowed or set()):
        raise ValueError(f"`{field}` cannot have the slot `{{{min(foreign)}}}`")
