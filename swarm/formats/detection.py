"""Recognise a family without guessing. Many share their end token and their think markers, so those prove none."""

import re
from functools import lru_cache

from swarm.formats.format import Format
from swarm.formats.quoting import without_quotes
from swarm.formats.reader import reader_of
from swarm.formats.search import calls_in
from swarm.formats.shipped import FORMATS

_LAST_CONTROL_TOKEN = re.compile(r"<[|\uff5c][^<>\s]{1,60}>\Z")
_TAIL_LENGTH = 64
_LONGEST_NAME = 256


def detect_format(model: str | None, generated: str | None = None) -> Format | None:
    """The family that the model's name gives and its output does not contradict, or that its output alone proves."""
    named = _by_name((model or "")[:_LONGEST_NAME])
    if generated is None:
        return next(iter(named), None)
    plain = without_quotes(generated)
    signatures = {name: [tag for tag in format.signature if tag in plain] for name, format in FORMATS.items()}
    shown = [tag for tags in signatures.values() for tag in tags]
    for format in named:
        own = {*format.control_markers, *format.end_tokens}
        if _lacks_thinking(format, plain):
            continue
        if own.intersection(shown) or not (shown or _contradicts(format, generated, plain)):
            return format
    if signed := [format for name, format in FORMATS.items() if signatures[name]]:
        return max(signed, key=lambda format: (bool(format.end_token_of(generated)), len(signatures[format.name])))
    return next((format for format in FORMATS.values() if _wrote_these_calls(format, generated, plain)), None)


@lru_cache(maxsize=256)
def _by_name(model: str) -> list[Format]:
    """Of `moonshotai/Kimi-K3`, the later part is the more exact."""
    fits = [
        (found.end(), format)
        for format in FORMATS.values()
        if format.model_pattern and (found := re.search(format.model_pattern, model, re.IGNORECASE))
    ]
    return [format for _, format in sorted(fits, key=lambda fit: -fit[0])]


def _lacks_thinking(format: Format, plain: str) -> bool:
    return "</think>" in plain and format.thinking is None


def _contradicts(format: Format, generated: str, plain: str) -> bool:
    """Whether the output ends as another family's does, or holds a whole call that this one cannot read."""
    tail, reader = generated.rstrip()[-_TAIL_LENGTH:], reader_of(format)
    is_own = tail.endswith((*format.end_tokens, *format.tags))
    if not is_own and (_LAST_CONTROL_TOKEN.search(tail) or any(other.end_token_of(tail) for other in FORMATS.values())):
        return True
    if reader.accounts_for(generated):
        return False
    spans = [call.span for call in calls_in(plain) if call.span and not call.unmarked]
    return bool(spans) and not any(call.is_whole for call in reader.read(plain[slice(*spans[0])]).calls)


def _wrote_these_calls(format: Format, generated: str, plain: str) -> bool:
    """`<tool_call>` is common, but what it holds and the end token together leave one way to read the output."""
    if not (format.call_opener in plain and format.end_token_of(generated)):
        return False
    reader = reader_of(format)
    calls = reader.read(generated).calls
    is_usual_form = any(call.untyped == bool(format.calls[0].argument) and call.is_whole for call in calls)
    return is_usual_form and not _lacks_thinking(format, plain) and reader.accounts_for(generated)
