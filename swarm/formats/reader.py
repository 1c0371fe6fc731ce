"""Read a model's raw output by its format. Any text can be read, in time that is linear in its length."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import takewhile

from swarm.formats.format import Format, PromptState
from swarm.formats.generation import Generation, RawCall
from swarm.formats.habits import NO_HABITS, ParserHabits, habits_for
from swarm.formats.patterns import MARKER, any_of, has_markup
from swarm.formats.quoting import MASK, without_quotes
from swarm.formats.scanner import CallScanner, Stretch
from swarm.formats.search import calls_in
from swarm.formats.values import skip_space

_THINK_TAGS = re.compile(r"\s*+<think>(.*?)</think>", re.DOTALL)
# Markup that a reader passed over shows that the format was not the model's.
_CONTROL = r"<[/\w]{0,20}+[|\uff5c][^<>\s]{1,60}+[>\s]|\[/?[A-Z]{3,20}+(?:_[A-Z]{2,20}+)++\]|\[/?THINK\]"
_CALL_TAG = r"</?[\w:.-]{0,30}?(?i:tool|function|invoke|call|arg_|param|think|action)[\w:.-]{0,30}+[>=\s]"
_CALL_OBJECT = r'"(?:\w{0,10}name|tool)"\s*+:\s*+"[^"]{1,256}+"\s*+,\s*+"(?:arguments|args|parameters|input)"'
_CALL_LIST = r"\A\s*+\[\s*+[\w.]{1,256}+\(\s*+(?:\w{1,256}+\s*+=|\))"
_END_TOKEN = r"</s>|<[\w:]{0,20}?(?:eo[st]|end_of_\w{1,20}+)>"
_MARKUP = re.compile("|".join([_CONTROL, _END_TOKEN, _CALL_TAG, _CALL_OBJECT, _CALL_LIST]))
_ANY_CLOSING_TAG = re.compile(r"</[^<>\s]{1,60}+>")


class OutputReader:
    """A format, compiled. It reports what the model wrote, not what a server would make of it."""

    def __init__(self, format: Format, habits: ParserHabits = NO_HABITS) -> None:
        self._format, self._habits = format, habits
        self._scanner = CallScanner(format.calls, habits, shared=" ".join([*format.frames, *format.end_tokens]))
        think_open, think_close = (format.thinking.open, format.thinking.close) if format.thinking else ("", "")
        frames = [format.text, format.preamble or format.text]
        text_opens, text_closes = [frame.open for frame in frames], [frame.close for frame in frames]
        between_calls = [part for form in format.calls for part in (form.separator, form.section.split("{calls}")[1])]
        around_text = [*text_opens, *text_closes, format.turn_close, *between_calls]
        self._think_open, self._think_close = any_of([think_open]), any_of([think_close])
        self._text_start = any_of(text_opens)
        self._text_open, self._text_close = (any_of(filter(has_markup, side)) for side in (text_opens, text_closes))
        self._framing = any_of(filter(has_markup, [think_close, *around_text]))
        self._turn_end = any_of(format.end_tokens)
        # Where one marker ends every kind of message, it does not show that the model was thinking.
        others = " ".join([*around_text, *(form.call for form in format.calls)])
        is_shared = think_close.strip() in others or think_close.strip().startswith(format.end_tokens)
        self._close_proves_thinking = not is_shared

    def read(self, output: str, prompt_tail: str | None = None) -> Generation:
        """Read decoded raw tokens. The end of the prompt, as text, tells whether thinking was open."""
        if end := self._format.end_token_of(output):
            output = output.rstrip().removesuffix(end)
        reasoning, closed, answer = self._split(output, prompt_tail)
        calls: list[RawCall] = []
        prose, at, parts_before_calls = [], 0, 0
        for start, stop, call in [*self._calls_in(answer), Stretch(len(answer), len(answer), None)]:
            prose.append(self._without_header(answer[at:start]) if call and call.malformed else answer[at:start])
            if not calls:
                parts_before_calls = len(prose)
            calls += [call] if call else []
            at = stop
        if opening := self._text_start.match(prose[0], skip_space(prose[0], 0)):
            prose[0] = prose[0][opening.end() :]
        parts = [self._framing.sub("", part) for part in prose]
        kept = parts_before_calls if self._habits.drops_text_after_call else len(parts)
        return Generation(
            reasoning=reasoning,
            closed_thinking=closed,
            text="".join(parts[:kept]),
            calls=tuple(calls),
            text_after_calls="".join(parts[kept:]),
        )

    def accounts_for(self, output: str, prompt_tail: str | None = None) -> bool:
        """Whether all markup in the output was read. If not, what looks like text or thinking may be a call."""
        generation = _plain_reader_of(self._format).read(output, prompt_tail)
        knows_calls = bool(self._format.calls) or not generation.text.strip()
        return knows_calls and not _holds_unread_markup(generation, self._format.tags)

    def prompt_state(self, prompt_tail: str) -> PromptState:
        """What the end of a prompt does to the thinking."""
        last_turn = self._turn_end.split(prompt_tail)[-1]
        signs: list[tuple[re.Pattern[str], PromptState]] = [(self._think_open, "opens"), (self._text_open, "closes")]
        signs += [(self._think_close, "closes")] if self._close_proves_thinking else []
        found = [(match.end(), state) for sign, state in signs for match in sign.finditer(last_turn)]
        end, state = max(found, default=(0, "neither"))
        # With another marker after it, it belonged to an earlier message.
        return "neither" if MARKER.search(last_turn, end) else state

    def shows_thinking(self, output: str, prompt_tail: str | None = None) -> bool:
        """Whether the output or the prompt proves that thinking was open. Else `read` goes by the family's habit."""
        return bool(
            self._think_open.match(output, skip_space(output, 0))
            or self._closes_thinking(output)
            or (prompt_tail and self.prompt_state(prompt_tail) == "opens")
        )

    def _calls_in(self, answer: str) -> Iterable[Stretch]:
        """Some templates render no past call, as Granite 3's. Whole calls in tags are then still read."""
        if self._format.calls:
            return self._scanner.scan(answer)
        plain, found = without_quotes(answer), calls_in(answer)
        return [
            Stretch(*call.span, call)
            for call in found
            if call.span and not call.unmarked and plain[call.span[0]] != MASK
        ]

    def _without_header(self, prose: str) -> str:
        """Where every text is framed, what stands unframed before a broken call is the start of that call."""
        if not has_markup(self._format.text.open):
            return prose
        framed = max((close.end() for close in self._text_close.finditer(prose)), default=0)
        return prose if self._text_open.search(prose, framed) else prose[:framed]

    def _split(self, output: str, prompt_tail: str | None) -> tuple[str, bool, str]:
        """The thinking, whether it was closed, and the rest."""
        if opening := self._think_open.match(output, skip_space(output, 0)):
            return self._end_of_thinking(output[opening.end() :])
        if self._habits.reads_think_tags and (tagged := _THINK_TAGS.match(output)):
            return tagged[1], True, output[tagged.end() :]
        return self._end_of_thinking(output.lstrip()) if self._is_open(output, prompt_tail) else ("", True, output)

    def _is_open(self, output: str, prompt_tail: str | None) -> bool:
        """Whether output that does not open its thinking starts inside it."""
        if not (thinking := self._format.thinking):
            return False
        state = self.prompt_state(prompt_tail) if prompt_tail and thinking.open.strip() else None
        if state in ("opens", "closes"):
            return state == "opens"
        if self._closes_thinking(output):
            return True
        # A text that is closed but was never opened was opened by the prompt.
        orphan = self._text_close.search(output) and not self._text_open.search(output)
        return state is None and thinking.prompt == "opens" and not orphan

    def _end_of_thinking(self, output: str) -> tuple[str, bool, str]:
        section = self._scanner.section.search(output) if self._habits.section_ends_thinking else None
        limit = section.start() if section else len(output)
        close = self._think_close.search(output, 0, limit)
        if text := self._text_open.search(output, 0, close.start() if close else limit):
            return output[: text.start()], True, output[text.start() :]
        if close and not self._call_ends_thinking(output[:limit], close):
            return output[: close.start()], True, output[close.end() :]
        call = next(self._scanner.scan(output), None)
        start = call.start if call else len(output)
        return self._framing.sub("", output[:start]), False, output[start:]

    def _closes_thinking(self, output: str) -> bool:
        close = self._think_close.search(output) if self._close_proves_thinking else None
        return close is not None and not self._is_in_a_value(output, close)

    def _call_ends_thinking(self, output: str, close: re.Match[str]) -> bool:
        """A call before the close is a draft, and so part of the thinking, unless nothing follows or it quotes it."""
        nothing_follows = not output[close.end() :].strip()
        return (nothing_follows and bool(self._call_ends(output, close))) or self._is_in_a_value(output, close)

    def _is_in_a_value(self, output: str, close: re.Match[str]) -> bool:
        ends = [end for end in self._call_ends(output, close) if end >= close.end()]
        return any(not self._scanner.opener.search(output, close.end(), end) for end in ends)

    def _call_ends(self, output: str, close: re.Match[str]) -> list[int]:
        """Where the closed calls end that begin before the thinking's close."""
        if not self._scanner.opener.search(output, 0, close.start()):
            return []
        begun = takewhile(lambda stretch: stretch.start < close.start(), self._scanner.scan(output))
        return [end for _, end, call in begun if call and call.closed]


@lru_cache(maxsize=256)
def reader_of(format: Format) -> OutputReader:
    """A format's reader, with the habits of vLLM's parser for it. It is compiled on first use."""
    return OutputReader(format, habits_for(format))


_plain_reader_of = lru_cache(maxsize=256)(OutputReader)


def _holds_unread_markup(generation: Generation, known: Sequence[str]) -> bool:
    """Whether control tokens or something like a call is left over. A broken call may hold the `known` markers."""
    # Thinking that was closed may mention anything. Thinking that was not may hide the whole answer.
    open_thinking = "" if generation.closed_thinking else generation.reasoning
    if _MARKUP.search(generation.text) or _MARKUP.search(open_thinking) or _ANY_CLOSING_TAG.search(open_thinking):
        return True
    broken = " ".join(call.arguments for call in generation.calls if call.malformed)
    return any(found[0] not in known for found in _MARKUP.finditer(broken))
