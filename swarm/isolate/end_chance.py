"""The chance that the model ends its turn once it has closed its thinking. It informs, and never decides.

It comes from the server's logprobs, which in vLLM are those before temperature and top-p.
"""

from collections.abc import Sequence
from math import exp
from statistics import fmean

import msgspec

from swarm.diagnose import JudgedAttempt
from swarm.diagnose.verdicts import PROMPT_TAIL_TOKENS
from swarm.formats import Format, reader_of
from swarm.formats.format import MAX_PATTERN_LENGTH, Thinking
from swarm.isolate.bypass import completions_request
from swarm.isolate.replayer import Replayer
from swarm.isolate.request import RawRequest
from swarm.wire.apis import CHAT
from swarm.wire.documents import json_object

THINK_CLOSE = "</think>"
_THINK_TAGS = Thinking(open="<think>", close=THINK_CLOSE, prompt="opens")
_THOUGHTS = 3
_TOP = 20
"""The most that vLLM gives by default."""


class EndChance(msgspec.Struct, frozen=True):
    chance: float
    at_most: bool = False
    """The end token was not among the likeliest, so this is the chance of the last that was."""


class _Alternative(msgspec.Struct):
    token: str
    logprob: float


class _Position(msgspec.Struct):
    token: str
    top_logprobs: list[_Alternative] = []


class _Logprobs(msgspec.Struct):
    content: list[_Position] | None = None
    top_logprobs: list[dict[str, float]] | None = None


class _Choice(msgspec.Struct):
    logprobs: _Logprobs | None = None


class _Reply(msgspec.Struct):
    choices: list[_Choice]


def thinking_of(format: Format) -> Thinking | None:
    """How the model frames its thinking, or None if it does not think."""
    if format:
        return format.thinking
    return _THINK_TAGS if THINK_CLOSE in format.control_markers else None


class EndChanceMeter:
    """Two ways to read the chance. Each gives None where the server does not allow it."""

    def __init__(self, replayer: Replayer, format: Format) -> None:
        self._replayer, self._format = replayer, format
        self._thinking = thinking_of(format) or _THINK_TAGS
        self._thoughts: list[str] = []
        self._model: str | None = None

    async def take_thinking(self, replies: Sequence[JudgedAttempt], model: object) -> None:
        """Choose the thinking that every prompt is continued with, that of failed replies first."""
        ranked = sorted(replies, key=lambda sample: sample.verdict.symptom == "ok")
        thoughts = dict.fromkeys(filter(None, (sample.attempt.reply.reasoning.strip() for sample in ranked)))
        self._thoughts, self._model = list(thoughts)[:_THOUGHTS], str(model)

    async def after_prompt(self, request: RawRequest, prompt: list[int]) -> EndChance | None:
        """Give the model the prompt and the thinking, and ask for one token."""
        tail = await self._replayer.session.examiner.decode(prompt[-PROMPT_TAIL_TOKENS:], self._model)
        state = reader_of(self._format).prompt_state(tail) if tail and self._format else self._thinking.prompt
        if state == "closes":
            return None
        opening, close = "" if state == "opens" else self._thinking.open, self._thinking.close
        chances = []
        for thought in self._thoughts:
            # A template may put white space after the close. The model can end its turn before that, or after it.
            texts = (opening + thought + ending for ending in dict.fromkeys([close.rstrip(), close]))
            positions = [await self._next_token(request, prompt, text) for text in texts]
            if not all(positions):
                return None
            chances.append(self._before_any_word(positions))
        return EndChance(fmean(c.chance for c in chances), any(c.at_most for c in chances)) if chances else None

    async def in_reply(self, request: RawRequest) -> EndChance | None:
        """Without prompt tokens, read it from one whole reply. It is unary, since a stream omits swallowed tokens."""
        request = request.as_chat() or request
        if request.api != CHAT.name:
            return None
        asking = request.unary().with_fields({"logprobs": True, "top_logprobs": _TOP})
        positions, written = iter((await self._ask(asking)).content or []), ""
        for position in positions:
            written = (written + position.token)[-MAX_PATTERN_LENGTH:]
            if written.rstrip().endswith(self._thinking.close.strip()):
                break
        blanks = []
        for position in positions:
            blanks.append({entry.token: entry.logprob for entry in position.top_logprobs})
            if position.token.strip():
                break
        return self._before_any_word(blanks) if blanks and all(blanks) else None

    async def _next_token(self, request: RawRequest, prompt: list[int], text: str) -> dict[str, float]:
        if (tokens := await self._replayer.session.examiner.source.encode(text, self._model)) is None:
            return {}
        logprobs = await self._ask(
            completions_request(request, prompt + tokens, 1, self._replayer.session.examiner.source).with_fields(
                {"logprobs": _TOP}
            )
        )
        return logprobs.top_logprobs[0] if logprobs.top_logprobs else {}

    def _before_any_word(self, positions: Sequence[dict[str, float]]) -> EndChance:
        """The chance of an end at any of these positions, each of which follows white space at the one before."""
        chance, at_most, reached = 0.0, True, 1.0
        for logprobs in positions:
            here = self._among(logprobs)
            chance, at_most = chance + reached * here.chance, at_most and here.at_most
            reached *= sum(exp(min(logprob, 0)) for token, logprob in logprobs.items() if token.isspace())
        return EndChance(min(chance, 1.0), at_most)

    async def _ask(self, request: RawRequest) -> _Logprobs:
        try:
            reply = msgspec.convert(json_object(await self._replayer.probe(request)), _Reply)
        except msgspec.ValidationError:
            return _Logprobs()
        return (reply.choices and reply.choices[0].logprobs) or _Logprobs()

    def _among(self, logprobs: dict[str, float]) -> EndChance:
        ends = [logprob for token, logprob in logprobs.items() if token.strip() in self._format.end_tokens]
        return EndChance(sum(exp(min(logprob, 0)) for logprob in ends or [min(logprobs.values())]), at_most=not ends)


async def end_chances(
    meter: EndChanceMeter, requests: dict[str, RawRequest], prompts: dict[str, list[int]]
) -> dict[str, EndChance]:
    """Measure each request, the baseline first. All are measured in one way, so that they can be compared."""
    for by_prompt in (True, False):
        if by_prompt and not requests.keys() <= prompts.keys():
            continue
        found = {}
        for name, request in requests.items():
            chance = await (meter.after_prompt(request, prompts[name]) if by_prompt else meter.in_reply(request))
            if chance:
                found[name] = chance
            elif not found:
                break
        if found:
            return found
    return {}
