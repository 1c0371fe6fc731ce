"""Evidence that what arrived as reasoning is the answer."""

import re

import msgspec

from swarm.diagnose.schema import misfit
from swarm.formats import Format, reader_of
from swarm.formats.quoting import without_quotes
from swarm.wire import RequestTerms

_END_OF_THINKING = r"</(?:\w{2,20}:)?think>|<channel\|>|\[/THINK\]"
_ENDS_THE_PROMPT = re.compile(rf"(?:{_END_OF_THINKING})\s*+\Z")
_BEFORE_AN_ANSWER = re.compile(rf"(?:{_END_OF_THINKING}|<\|channel\|>final<\|message\|>)\s*+[^<\s]")


def is_requested_answer(reasoning: str, terms: RequestTerms) -> bool:
    """Whether the reasoning is nothing but the JSON that the request asked for."""
    if not terms.wants_json:
        return False
    try:
        value = msgspec.json.decode(reasoning.strip().removeprefix("```json").strip("`"))
    except (ValueError, msgspec.DecodeError, RecursionError):
        return False
    return isinstance(value, dict | list) and misfit(value, terms.response_schema) is None


def prompt_closed_thinking(prompt_tail: str | None, dialect: Format | None) -> bool:
    """Whether the model began its turn with the thinking already behind it."""
    if not prompt_tail:
        return False
    return bool(
        _ENDS_THE_PROMPT.search(prompt_tail) or (dialect and reader_of(dialect).prompt_state(prompt_tail) == "closes")
    )


def goes_past_its_close(reasoning: str) -> bool:
    """Whether the reasoning holds the end of the thinking, and text after it. After a space it is only a word."""
    plain = without_quotes(reasoning)
    return any(plain[found.start() - 1 : found.start()] != " " for found in _BEFORE_AN_ANSWER.finditer(plain))
