"""Decide, while a reply streams, which of its words may go to the client now.

Words wait only while they may be something that a repair will take out: a call, a think tag, or the end marker.
"""

import re
from dataclasses import dataclass, field

from swarm.diagnose.repetition import endless_loop
from swarm.formats import call_start, calls_in
from swarm.repairs.ask_again import may_generate
from swarm.repairs.flow import Flow
from swarm.repairs.stray_markup import is_mention, is_quoted
from swarm.repairs.terminator import CutTerminator, terminator_start
from swarm.repairs.think_tags import SplitThinkTags, closing_tags, lone_closing_tag, may_open, opening_tag

_REPAIRS_OF_STRAY_CALLS = frozenset({"text_calls", "rescue", "recover"})
_SIGN = re.compile("[<\\[\\]{\u25c1]")
_UNFINISHED_TAG = re.compile("[<\\[\u25c1][/|\\w:]{0,20}\\Z")
_CALL_KEYS = ('"name"', '"tool_name"', '"arguments"', '"parameters"')
# Data begins with these too often to wait for each.
_KEYS_OF_A_WHOLE_TEXT = (*_CALL_KEYS, '"function"', '"type"', '"id"')
_OBJECT = re.compile(r'(?:\[\s*+)?\{\s*+(?P<key>"\w*+"?|\Z)')
_NAME_IN_OBJECT = re.compile(r'"(?:tool_)?name"\s*+:\s*+"([^"]*+)"')
_NAME_FIRST = re.compile(r"\s*+\[?\s*+(?:functions\.|call:)?(?P<name>[\w.-]*+)(?P<next>\s*+[({:<]|\s*+\Z)")
_LONGEST_HEAD = 160
_RECENT = 300
_SHORTEST_LOOKED_AT, _ALWAYS_LOOKED_AT = 10, 400

_LOOP_CHECK_CHARACTERS = 1000
# A model may repeat itself for a while and find its way again, and a grid of digits is no loop.
_LOOP_REPEATS, _LOOP_CHARACTERS, _LOOP_CHARACTERS_OF_DATA = 10, 2500, 10_000
_LOOP_WINDOW = 64_000


@dataclass(slots=True)
class Words:
    """The reasoning or the text of one reply."""

    passed: list[str] = field(default_factory=list)
    held: str = ""
    is_begun: bool = False
    """More than white space has passed."""
    next_look: int = 0
    """A long call is read again only once it has grown by a share."""

    def take(self, length: int) -> str:
        taken, self.held = self.held[:length], self.held[length:]
        if taken:
            self.passed.append(taken)
            self.is_begun, self.next_look = self.is_begun or not taken.isspace(), 0
        return taken

    def all_passed(self) -> str:
        self.passed[:] = ["".join(self.passed)]
        return self.passed[0]

    def recent(self) -> str:
        """As much of what has passed as tells whether a quote is open. Reading all of it each time would be costly."""
        passed = self.all_passed()
        earlier = passed[:-_RECENT].rstrip("`")
        return ("```\n" if earlier.count("```") % 2 else "") + passed[len(earlier) :]

    def rest_of(self, whole: str) -> str:
        """What the client still lacks of the final words."""
        passed = self.all_passed()
        if not passed.strip():
            return whole.lstrip("\n") if passed else whole
        passed, whole = passed.lstrip(), whole.lstrip()
        return whole[len(passed) :] if whole.startswith(passed) else ""


class Screen:
    """Follows the words of one reply."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self.reasoning, self.text = Words(), Words()
        self._finds_calls = flow.may_call and not flow.steps.isdisjoint(_REPAIRS_OF_STRAY_CALLS)
        self._finds_think_tags = SplitThinkTags.name in flow.steps
        self._closing_tag: str | None = None
        """Set while the text is thinking."""
        self.moved_words = False
        """Words have gone from the text to the reasoning, so the server's own events no longer fit."""
        self._until_loop_check = _LOOP_CHECK_CHARACTERS
        self.loops = False

    def pass_if_plain(self, reasoning: str, text: str) -> bool:
        """The quick way for most words, while nothing is held."""
        words, said = (self.text, text) if text else (self.reasoning, reasoning)
        if (reasoning and text) or (said and not words.is_begun) or _SIGN.search(said):
            return False
        self.note_passed(reasoning, text)
        return True

    def note_passed(self, reasoning: str, text: str) -> None:
        self.reasoning.passed.append(reasoning)
        self.text.passed.append(text)
        self._count_thinking(len(reasoning))

    def add(self, reasoning: str, text: str) -> None:
        self.reasoning.held += reasoning
        self.text.held += text
        if text and self._finds_think_tags:
            self._find_thinking()
        if self._closing_tag:
            self._move_thinking(self._closing_tag)
        self._count_thinking(len(reasoning))

    def safe_lengths(self) -> tuple[int, int]:
        """How much of the held reasoning and text may go."""
        text, has_answer = self.text, self.text.is_begun or (bool(self.text.held.strip()) and not self._closing_tag)
        finds_calls = self._finds_calls and not has_answer
        reasoning = self._start_of_call(self.reasoning, may_be_bare=False) if finds_calls else None
        if self._closing_tag or (not text.is_begun and self._may_begin_markup(text.held)):
            return len(self.reasoning.held[:reasoning]), 0
        starts = [len(text.held), self._start_of_call(text, may_be_bare=True) if self._finds_calls else None]
        if self._finds_think_tags and (tag := _UNFINISHED_TAG.search(text.held)):
            starts.append(tag.start())
        if CutTerminator.name in self._flow.steps:
            starts.append(terminator_start(text.held))
        return len(self.reasoning.held[:reasoning]), min(start for start in starts if start is not None)

    def length_of_answer(self) -> int:
        """How much of the held text is no thinking."""
        return 0 if self._closing_tag else len(self.text.held)

    def _may_begin_markup(self, text: str) -> bool:
        """Blanks wait too, since a text block with nothing else in it is refused when the client sends it back."""
        if not text.strip() or (self._finds_think_tags and may_open(self._flow, text)):
            return True
        found = _NAME_FIRST.match(text) if self._finds_calls and len(text) < _LONGEST_HEAD else None
        if not found or found["next"].strip():
            return False
        return any(name.startswith(found["name"]) for name in (*(self._flow.terms.tools or ()), "functions.", "call"))

    def _start_of_call(self, words: Words, *, may_be_bare: bool) -> int | None:
        held = words.held
        if len(held) < words.next_look:
            return 0
        at = 0
        while (start := self._next_suspect(words, at, may_be_bare=may_be_bare)) is not None:
            # Most are a `<` that the next token clears, and looking back over all the text would be costly.
            if len(held) - start < _SHORTEST_LOOKED_AT:
                return start
            if not (cleared := self._cleared_length(words.recent() + held[:start], held[start:])):
                if start == 0 and len(held) > _ALWAYS_LOOKED_AT:
                    words.next_look = len(held) * 9 // 8
                return start
            at = start + cleared
        return None

    def _next_suspect(self, words: Words, at: int, *, may_be_bare: bool) -> int | None:
        held, tools = words.held, self._flow.terms.tools or ()
        framed = call_start(held[at:], self._flow.format)
        end = None if framed is None else at + framed
        if not may_be_bare or self._flow.terms.wants_json:
            return end
        if at == 0 and not words.is_begun and (first := _NAME_FIRST.match(held)) and first["name"] in tools:
            return 0
        for found in _OBJECT.finditer(held, at, len(held) if end is None else end):
            keys = _CALL_KEYS if words.is_begun or held[: found.start()].strip() else _KEYS_OF_A_WHOLE_TEXT
            if any(key.startswith(found["key"]) for key in keys):
                name = _NAME_IN_OBJECT.search(held, found.start(), found.start() + _LONGEST_HEAD)
                is_early = len(held) - found.start() < _LONGEST_HEAD or found["key"] in ('"arguments"', '"parameters"')
                if name[1] in tools if name else is_early:
                    return found.start()
        return end

    def _cleared_length(self, before: str, suspect: str) -> int:
        """How much of what looks like a call has turned out to be none."""
        if is_quoted(before) or is_mention(suspect):
            return 1
        ends = [call.span[1] for call in calls_in(suspect, self._flow.format) if call.span]
        goes_on = suspect[ends[-1] :].strip(" \t\r\n,;]") if ends else ""
        return ends[-1] if goes_on and not _SIGN.match(goes_on) else 0

    def _find_thinking(self) -> None:
        text = self.text
        if not text.is_begun and (opening := opening_tag(self._flow, text.held)):
            text.held, self._closing_tag = text.held[opening[0] :], opening[1]
        elif closing_tags(self._flow.format).search(text.held):
            passed = text.all_passed()
            has_reasoning = self.reasoning.is_begun or bool(self.reasoning.held.strip())
            closing = lone_closing_tag(self._flow, passed + text.held, has_reasoning=has_reasoning)
            if not closing or closing.start() < len(passed):
                return
            # What has gone out as text cannot be taken back, and is not sent a second time.
            self.reasoning.passed += text.passed
            text.passed, text.is_begun, self._closing_tag = [], False, closing[0]
        else:
            return
        self.moved_words, self._finds_think_tags = True, False

    def _move_thinking(self, closing_tag: str) -> None:
        thinking, found, self.text.held = self.text.held.partition(closing_tag)
        if found:
            self._closing_tag = None
        else:
            length = next((n for n in range(len(closing_tag), 0, -1) if thinking.endswith(closing_tag[:n])), 0)
            thinking, self.text.held = thinking[: len(thinking) - length], thinking[len(thinking) - length :]
        self.reasoning.held += thinking
        self._count_thinking(len(thinking))

    def _count_thinking(self, characters: int) -> None:
        self._until_loop_check -= characters
        if self._until_loop_check > 0:
            return
        self._until_loop_check = _LOOP_CHECK_CHARACTERS
        recent = self.reasoning.all_passed()[-_LOOP_WINDOW:] + self.reasoning.held
        if (loop := endless_loop(recent, at_the_limit=True, answered=False)) and not self.text.is_begun:
            least = _LOOP_CHARACTERS if re.search(r"[^\W\d]{2}|^[!\s]+$", loop.unit) else _LOOP_CHARACTERS_OF_DATA
            self.loops = loop.repeats >= _LOOP_REPEATS and len(loop.unit) * loop.repeats >= least and self._may_stop()

    def _may_stop(self) -> bool:
        """The server's first reply is stopped only if another try can take its place."""
        flow = self._flow
        may_be_stored = flow.api.stores_replies and flow.request.get("store") is not False
        return bool(flow.tries) or (may_generate(flow) and not may_be_stored)
