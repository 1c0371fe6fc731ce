"""Find the calls in a text, whole or broken, in one pass."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from swarm.formats.call_form import CallFormReader
from swarm.formats.format import CallForm
from swarm.formats.generation import RawCall
from swarm.formats.habits import NO_HABITS, ParserHabits
from swarm.formats.patterns import MARKER, SLOT, any_of, expression, has_markup
from swarm.formats.values import skip_space


class Stretch(NamedTuple):
    """A part of the text that is not prose. It has no call if it is an empty section."""

    start: int
    end: int
    call: RawCall | None


def _is_mention(text: str, stretch: Stretch) -> bool:
    """Markup that follows a lone backtick, and makes no whole call, is only talked about."""
    is_whole = stretch.call and stretch.call.closed and not stretch.call.malformed
    return not is_whole and text.endswith("`", 0, stretch.start) and not text.endswith("``", 0, stretch.start)


def _empty_section_of(forms: list[CallFormReader]) -> re.Pattern[str]:
    sections = (
        rf"{expression(form.section_open)}\s*+(?:{any_of([form.section_close]).pattern}|\Z)"
        for form in forms
        if has_markup(form.section_open) and not form.wraps_each_call
    )
    return re.compile("|".join(sections) or "(?!)")


class CallScanner:
    def __init__(
        self, forms: Sequence[CallForm], habits: ParserHabits = NO_HABITS, *, shared: str = "", anywhere: bool = False
    ) -> None:
        """Markers in `shared` also frame other things, so alone they announce no call.

        A call without any markup counts only where the text begins, unless it may be `anywhere`.
        """
        self._forms = [CallFormReader(form, habits) for form in forms]

        def cues_in(pattern: str) -> list[str]:
            return [marker for marker in MARKER.findall(pattern) if marker not in shared]

        sections = [form.section_open for form in self._forms if has_markup(form.section_open)]
        heads = [form.head for form in self._forms if form.stands_alone]
        first_cues = [cue for pattern in (*sections, *heads) for cue in cues_in(pattern)[:1]]
        cues = [cue for pattern in (*sections, *heads) for cue in cues_in(pattern)]
        closers = [part for form in self._forms for part in (form.tail, form.section_close) if has_markup(part)]
        # What opens with no markup is only found together with the call's name.
        worded = [
            form.section_open + call.call.partition("{arguments}")[0]
            for form, call in zip(self._forms, forms, strict=True)
            if (anywhere or form.section_open.strip(" \n[")) and not has_markup(form.section_open + form.head)
        ]
        self.section = any_of(sections)
        opening_cues = [cue for cue in first_cues if cue not in " ".join(closers)]
        self.opener = any_of([*sections, *heads, *opening_cues, *worded])
        self._trigger = any_of([*sections, *heads, *cues, *worded])
        self._cue = any_of(cues)
        self._boundary = any_of([*sections, *heads, *first_cues, *worded, *closers])
        self._empty_section = _empty_section_of(self._forms)

    def scan(self, text: str) -> Iterator[Stretch]:
        at, start = 0, skip_space(text, 0)
        while at <= len(text):
            for stretch in self._stretches_at(text, start):
                at = max(at, stretch.end)
                if not _is_mention(text, stretch):
                    yield stretch
            trigger = self._trigger.search(text, at)
            if not trigger:
                return
            start, at = trigger.start(), trigger.start() + 1

    def _stretches_at(self, text: str, start: int) -> Iterator[Stretch]:
        heads = [(head, form) for form in self._forms if (head := form.first.match(text, start))]
        if heads:
            head, form = max(heads, key=lambda found: found[0].end())
            run = list(self._run_of_calls(text, head, form))
            # Only its closing bracket tells a bare list of calls from code, such as `[f() for _ in range(3)]`.
            is_open_list = form.section_open.strip() == "[" and not text.endswith("]", 0, run[-1].end)
            if is_open_list:
                run = [each._replace(call=each.call and replace(each.call, closed=False)) for each in run]
            yield from run
        elif empty := self._empty_section.match(text, start):
            yield Stretch(start, empty.end(), None)
        elif self._cue.match(text, start) or self.section.match(text, start):
            yield self._broken_call(text, start)

    def _run_of_calls(self, text: str, head: re.Match[str] | None, form: CallFormReader) -> Iterator[Stretch]:
        while head:
            start = head.start()
            call, end = form.read(text, head.end(), form.first.slots(head), self._boundary)
            following = [(found, other) for other in self._forms if (found := self._next_head(text, end, form, other))]
            if following:
                head, form = max(following, key=lambda found: found[0].end())
            else:
                head, end = None, closing.end() if (closing := form.closing.match(text, end)) else end
            yield Stretch(start, end, call)

    @staticmethod
    def _next_head(text: str, at: int, last: CallFormReader, form: CallFormReader) -> re.Match[str] | None:
        head = form.next.match(text, at) if form is last or form.stands_alone else None
        return head if head and head.end() > at else None

    def _broken_call(self, text: str, start: int) -> Stretch:
        """A call was announced, but no head follows."""
        at = skip_space(text, section.end()) if (section := self.section.match(text, start)) else start
        if section and self.section.match(text, at):
            return Stretch(start, at, None)
        cue = self._cue.match(text, at)
        opened = [form for form in self._forms if cue and form.head.lstrip().startswith(cue[0])]
        form = (opened or self._forms)[0]
        body, end, closed = form.rest_of_call(text, cue.end() if cue else at, self._boundary)
        _, *first_slot = SLOT.split(form.head)[:2]
        if opened and first_slot and not re.search(r"[\s{<]", body):
            # Only the name or the id is there. If the output stops in it, it is unfinished rather than bad.
            call = form.call({first_slot[0]: body}, "", closed)
            return Stretch(start, end, replace(call, bad_id=call.bad_id and closed))
        arguments = self._cue.split(body)[-1].strip()
        return Stretch(start, end, RawCall(name=None, arguments=arguments, closed=closed, malformed=True))
