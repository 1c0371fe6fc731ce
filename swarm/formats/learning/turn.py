"""Learn what frames a turn: where the model's own output begins, its think markers, and the tokens that end it."""

import re
from typing import NamedTuple

from swarm.formats.format import FormatRefused, Thinking
from swarm.formats.learning.atoms import between, common_start
from swarm.formats.learning.probes import FIRST_CALL, FOLLOW_UP, NUMBER, REASONING, TEXT, ProbeTurn, TemplateProber
from swarm.formats.patterns import MARKER, any_of
from swarm.formats.values import skip_space

_THINK_TAG = re.compile(r"</?([\w:|]*think[\w:|]*)>")


class Opening(NamedTuple):
    """How a turn starts."""

    header: str
    """From the end of the question to the first thing that the model may write."""
    thinking: Thinking | None
    is_replayed: bool = False
    """The template renders past reasoning."""
    continues_last_turn: bool = False
    """It leaves the thinking of a last turn open, so only a turn that is followed shows a whole one."""

    def output(self, turn: str) -> str:
        """A rendered turn, less its header."""
        return turn[len(common_start(turn, self.header)) :]

    def answer(self, turn: str) -> str:
        """A rendered turn, less its header and its thinking, which may be empty or half there."""
        output = self.output(turn)
        if not self.thinking:
            return output
        for part in (self.thinking.open, REASONING, TEXT if self._holds_text(output) else "", self.thinking.close):
            if found := any_of([part]).match(output, skip_space(output, 0)):
                output = output[found.end() :].removeprefix(part[len(part.rstrip()) :])
        return output

    def _holds_text(self, output: str) -> bool:
        """Some templates put a text that comes with calls in the place of the reasoning."""
        return bool(self.thinking and output.startswith(self.thinking.open + TEXT + self.thinking.close))


def learn_opening(prober: TemplateProber) -> Opening:
    prompts = [prompt for prompt in map(prober.prompt, (True, None, False)) if prompt]
    plain = prober.turn(ProbeTurn(text=TEXT)).partition(TEXT)[0]
    if turn := _turn_with_reasoning(prober):
        return _replayed(turn, prompts, plain)
    header = min((common_start(prompt, plain) for prompt in prompts), key=len, default="")
    # The markers may still show in a prompt, or in the instructions.
    if not (tag := _THINK_TAG.search("".join([*prompts, plain])) or _THINK_TAG.search(prober.everything)):
        return Opening(header, None)
    think_open, think_close = f"<{tag[1]}>", f"</{tag[1]}>"
    padding = next((p.partition(think_open)[2] for p in prompts if p.rstrip().endswith(think_open)), "")
    header = header.partition(think_open)[0].partition(think_close)[0]
    is_left_open = think_open in plain and think_close not in plain
    return Opening(header, Thinking(open=think_open + padding, close=think_close), continues_last_turn=is_left_open)


def _turn_with_reasoning(prober: TemplateProber) -> str | None:
    # Some templates keep the reasoning only where it led to a call.
    for turn in (ProbeTurn(REASONING, TEXT), ProbeTurn(REASONING, calls=(FIRST_CALL,))):
        if REASONING in (rendered := prober.turn(turn)):
            return rendered
    usual = prober.style
    prober.style = usual._replace(reasoning="block")
    # A template that knows no such block prints the list as it is.
    if REASONING in (rendered := prober.turn(ProbeTurn(REASONING, TEXT))) and "type" not in rendered:
        before, after = rendered.partition(REASONING)[0], between(rendered, REASONING, TEXT)
        if MARKER.search(before) and MARKER.search(after):
            return rendered
    prober.style = usual
    return None


def _replayed(turn: str, prompts: list[str], plain: str) -> Opening:
    before, _, after = turn.partition(REASONING)
    after = after.partition(TEXT)[0]
    headers = [prompt for prompt in prompts if before.startswith(prompt) and before[len(prompt) :].strip()]
    header = min(headers, key=len) if headers else before[: _start_of_last_tag(before, after)]
    think_open = before[len(header) :]
    if prompts[0].startswith(before) and (words := prompts[0][len(before) :]).strip() and not MARKER.search(words):
        # The prompt opens the thinking with words that a past turn lacks.
        header, think_open = before, words
    text_open = plain.removeprefix(header)
    if TEXT in turn and text_open.strip() and after.endswith(text_open) and after.removesuffix(text_open).strip():
        close = after.removesuffix(text_open)
    else:
        # It takes as many markers to close the thinking as to open it.
        markers = list(MARKER.finditer(after))[: max(1, len(MARKER.findall(think_open)))]
        close = after[: skip_space(after, markers[-1].end())] if markers else after
    return Opening(header, Thinking(open=think_open, close=close), is_replayed=True)


def _start_of_last_tag(before: str, after: str) -> int:
    """A tag such as `<|open|>think<|sep|>` is several markers, and its last one also ends the closing tag."""
    markers = list(MARKER.finditer(before))
    own = [marker for marker in markers[-2:] if marker is not markers[-1] or marker[0] not in after]
    return own[-1].start() if own else len(before)


class TextEnding(NamedTuple):
    """What follows the text of a turn without calls."""

    before_token: str
    token: str
    is_left_out: bool
    """The template writes the token only when another turn follows."""


def learn_ending(prober: TemplateProber, eos_token: str) -> TextEnding:
    rest = _own_part(prober, prober.turn(ProbeTurn(text=TEXT)).partition(TEXT)[2], eos_token)
    if markers := list(MARKER.finditer(rest)):
        return TextEnding(rest[: markers[-1].start()], markers[-1][0], False)
    if len(words := rest.split()) == 1 and not words[0][0].isalnum():
        return TextEnding(rest.partition(words[0])[0], words[0], False)
    # The model then stops by writing the start of the next turn.
    following = between(prober.turn(ProbeTurn(text=TEXT), followed=True), TEXT, FOLLOW_UP)
    if marker := MARKER.search(following):
        return TextEnding(following[: marker.start()], marker[0], True)
    raise FormatRefused("No token marks the end of a turn.")


def end_of_calls(prober: TemplateProber, turn: ProbeTurn, rest: str, ending: TextEnding) -> tuple[str, str]:
    """Split `rest`, which follows the last argument of `turn`, into the model's markup and its end token."""
    if ending.token in rest:
        return rest.partition(ending.token)[0], ending.token
    if ending.is_left_out:
        followed = prober.turn(turn, followed=True).rpartition(str(NUMBER))[2]
        added = MARKER.findall(followed)[len(MARKER.findall(rest)) :]
        return rest, added[0] if added else ending.token
    markers = list(MARKER.finditer(rest))
    return (rest[: markers[-1].start()], markers[-1][0]) if markers else (rest, ending.token)


def _own_part(prober: TemplateProber, rest: str, eos_token: str) -> str:
    """Leave out what some templates add after the last turn, unasked."""
    prompt = prober.prompt(True).strip()
    if rest.rstrip().endswith(prompt) and (first := MARKER.match(prompt)):
        return rest.rstrip().removesuffix(prompt) + first[0]
    shortened = rest.rstrip().removesuffix(eos_token)
    return shortened if MARKER.search(shortened) else rest
