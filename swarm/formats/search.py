"""Find calls that a server delivered as text or as reasoning, whatever the model's format."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise, zip_longest
from typing import NamedTuple

from msgspec.structs import replace

from swarm.formats.call_form import envelope_of
from swarm.formats.format import CallForm, Format
from swarm.formats.generation import RawCall
from swarm.formats.patterns import MARKER, SLOT, any_of, fill, has_markup
from swarm.formats.scanner import CallScanner
from swarm.formats.shipped import FORMATS
from swarm.formats.values import json_reach
from swarm.wire import parse_arguments

_OBJECT_START = re.compile(r'\{(?=\s*+")')
_NAME_KEYS, _ARGUMENT_KEYS = {"name", "tool_name"}, {"arguments", "parameters"}
_OTHER_KEYS = {"type", "id", "tool_call_id", "index"}
_TOOL_NAME = re.compile(r"[\w.:/-]{1,256}")
# Families that are not shipped name their tags alike: <seed:tool_call>, <TOOLCALL>, <|START_ACTION|>.
_ANY_CALL_TAG = r"(?i:</?\|?(?:\w{1,20}:|start_|end_)?(?:(?:tool|function)_?(?:calls?|use)\w{0,20}|tools|action)\|?>)"
_UNFINISHED_TAG = re.compile(r"</?\|?[\w:]{0,40}\|?\Z")
_LONGEST_MARKUP = 200


class _Found(NamedTuple):
    start: int
    end: int
    call: RawCall | None
    """None for a call that breaks off in a value. What that value quotes is no call."""


def calls_in(text: str, format: Format | None = None) -> list[RawCall]:
    """The whole calls of any shipped family, of `format`, or in JSON, in order. A wrapper or its half may be missing.

    Each has its `span`. The spans of calls in a row touch, and together cover all the markup around them.
    """
    runs: list[list[_Found]] = []
    markup, covered = _markup_of(format), 0
    found = [*_formed_calls(text, format), *_json_calls(text)]
    for each in sorted(
        found, key=lambda each: (each.start, not each.call, each.call and each.call.unmarked, -each.end)
    ):
        if each.start < covered:
            continue
        covered = each.end
        if each.call and runs and markup.between.fullmatch(text, runs[-1][-1].end, each.start):
            runs[-1].append(each)
        elif each.call:
            runs.append([each])
    calls: list[RawCall] = []
    for run, following in zip_longest(runs, runs[1:]):
        taken = calls[-1].span[1] if calls and calls[-1].span else 0
        calls += markup.around(text, run, taken, following[0].start if following else len(text))
    return calls


def call_start(text: str, format: Format | None = None) -> int | None:
    """Where a stream must be held from, as a call's markup begins there or may be about to. Bare JSON has none."""
    if format is None and not re.search(r"[<\[\]]", text):
        return None
    markup = _markup_of(format)
    if opener := markup.opener.search(text):
        return opener.start()
    for start in range(max(0, len(text) - markup.longest_opener), len(text)):
        if text[start:] in markup.opener_starts or _UNFINISHED_TAG.match(text, start):
            return start
    return None


class _Markup:
    """What stands around and between calls."""

    def __init__(self, formats: list[Format]) -> None:
        forms = [form for format in formats for form in format.calls]
        wrappers = [side for form in forms for side in (*form.section.split("{calls}"), *_outer_tags(form))]
        tag = f"(?:{any_of(filter(has_markup, wrappers)).pattern}|{_ANY_CALL_TAG})"
        separator = any_of(part for form in forms for part in re.findall(r"<[^<]+", form.separator)).pattern
        ending = any_of(part for format in formats for part in (format.turn_close, *format.end_tokens)).pattern
        self.between = re.compile(rf"(?:[\s,;\[\]]|{separator}|{tag})*+")
        self._before = re.compile(rf"(?:(?:(?P<tag>{tag})|{separator})\s*+)++\Z")
        self._after = re.compile(rf"(?:\s*+(?:{ending}|(?P<tag>{tag})))*+")
        variants = [variant for form in forms for variant in _variants(form)]
        heads = [form.section for form in forms] + [fill(each.call, arguments=each.argument) for each in variants]
        openers = tuple(dict.fromkeys(filter(None, map(_first_markup, heads))))
        self.opener = re.compile("|".join([*map(re.escape, openers), _ANY_CALL_TAG]))
        self.opener_starts = {opener[:length] for opener in openers for length in range(1, len(opener))}
        self.longest_opener = max(map(len, openers))

    def around(self, text: str, run: list[_Found], first: int, last: int) -> Iterator[RawCall]:
        """Calls in a row, with spans that take in their brackets and tags, from `first` to `last` at most."""
        start, end = run[0].start, run[-1].end
        bracket = re.compile(r"\[\s*+\Z").search(text, max(first, start - _LONGEST_MARKUP), start)
        if bracket and (closing := re.compile(r"\s*+\]").match(text, end, last)):
            start, end = bracket.start(), closing.end()
        before = self._before.search(text, max(first, start - _LONGEST_MARKUP), start)
        after = self._after.match(text, end, last)
        assert after
        is_tagged = bool((before and before["tag"]) or after["tag"])
        edges = [before.start() if before else start, *(each.start for each in run[1:]), after.end()]
        for each, span in zip(run, pairwise(edges), strict=True):
            assert each.call
            yield replace(each.call, span=span, unmarked=each.call.unmarked and not is_tagged)


@lru_cache(maxsize=16)
def _markup_of(own: Format | None) -> _Markup:
    return _Markup([*filter(None, [own]), *FORMATS.values()])


def _outer_tags(form: CallForm) -> list[str]:
    """The tags with which a call itself opens and closes, where they hold nothing of it."""
    parts = SLOT.split(form.call)
    opening, closing = parts[0].partition("{")[0].strip(), parts[-1].rpartition("}")[2].strip()
    return [tag for tag in (opening, closing) if MARKER.fullmatch(tag)]


def _first_markup(pattern: str) -> str:
    found = re.search(rf"{MARKER.pattern}|<[^\s{{][^{{\n]*", pattern.partition("{calls}")[0])
    return found[0] if found else ""


def _json_calls(text: str) -> Iterator[_Found]:
    end = 0
    while opening := _OBJECT_START.search(text, end):
        end, is_whole = json_reach(text, opening.start())
        if is_whole and (call := _call_in_object(text[opening.start() : end])):
            yield _Found(opening.start(), end, call)


def _call_in_object(written: str) -> RawCall | None:
    """An object with any other key, such as a tool's `description`, is data."""
    members = parse_arguments(written) or {}
    if members.keys() - _OTHER_KEYS == {"function"} and isinstance(members["function"], dict):
        members = members["function"]
    names, holders = list(members.keys() & _NAME_KEYS), list(members.keys() & _ARGUMENT_KEYS)
    if not (len(names) == len(holders) == 1 and len(members.keys() - _OTHER_KEYS) == 2):
        return None
    name, arguments = members[names[0]], members[holders[0]]
    arguments = parse_arguments(arguments) if isinstance(arguments, str) else arguments
    if not (isinstance(name, str) and _TOOL_NAME.fullmatch(name) and isinstance(arguments, dict)):
        return None
    return RawCall(name=name, arguments=json.dumps(arguments), unmarked=True)


def _formed_calls(text: str, format: Format | None) -> Iterator[_Found]:
    for clue, form in _searches(format):
        if clue not in text:
            continue
        unmarked = not has_markup(form.section + form.call)
        for start, end, call in _scanner(form).scan(text):
            # With no tag before it, a word that a blank parts from the markup is prose: `usage: tool [ARGS] {}`.
            if not call or (form.call.startswith("{name}") and text.startswith(f"{call.name} ", start)):
                continue
            is_sound = not call.malformed and parse_arguments(call.arguments) is not None
            if is_sound and call.closed:
                yield _Found(start, end, replace(call, unmarked=unmarked))
            elif call.name and not (is_sound or call.closed or unmarked) and call.arguments not in ("", "{}"):
                yield _Found(start, end, None)


@lru_cache(maxsize=16)
def _searches(own: Format | None) -> list[tuple[str, CallForm]]:
    """Each form with a clue, without which a text need not be scanned. Bare JSON is found more widely without."""
    shipped = [form for format in FORMATS.values() for form in format.calls]
    forms = [*(own.calls if own else ()), *(form for form in shipped if not _is_bare_json(form))]
    return [(_clue(form), form) for form in dict.fromkeys(variant for form in forms for variant in _variants(form))]


def _is_bare_json(form: CallForm) -> bool:
    return bool(envelope_of(form)) and not has_markup(form.section + form.call)


def _variants(form: CallForm) -> Iterator[CallForm]:
    """A form, the same without its opening tag, and without its closing one too, as a server may remove both."""
    yield form
    opening = MARKER.match(form.call)
    if not opening or envelope_of(form):
        return
    headless = replace(form, section="{calls}", call=fill(form.call[opening.end() :], id=form.id or "{id}"), id="")
    if has_markup(headless.call):
        yield headless
    if re.match(r"\w+[:.]", headless.call):
        yield replace(headless, call=MARKER.sub("", headless.call))


def _clue(form: CallForm) -> str:
    head = form.call.partition("{arguments}")[0]
    head = head if has_markup(head) else form.section.partition("{calls}")[0] + head
    literals = SLOT.split(form.argument if head.strip() == "{name}" else head)[::2]
    tags = [tag for literal in literals for tag in MARKER.findall(literal) or re.findall(r"<[^\s=]+", literal)]
    return max(tags or re.findall(r"\w+\S?|\S", " ".join(literals)), key=len, default="")


@lru_cache(maxsize=256)
def _scanner(form: CallForm) -> CallScanner:
    return CallScanner([form], anywhere=True)
