"""Turn the scripted model's replies into tokens, a few each step."""

import itertools
import logging
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import msgspec

from swarm.lab.folder import ActiveScript, LabFolder, LoggedGeneration
from swarm.lab.model import Draw, Grammar, Options, ScriptedModel
from swarm.lab.scoring import ScoredReply
from swarm.lab.script import BEHAVIOURS, MODEL_FAILED, Dictation, Fault, LabScript

_NEVER = 1e-12
"""The chance given to a token that the script rules out, since JSON has no minus infinity."""


class Tokenizer(Protocol):
    """The part of a Hugging Face tokenizer that the lab uses."""

    def __len__(self) -> int: ...
    def encode(self, text: str, *, add_special_tokens: bool) -> list[int]: ...
    def decode(self, token_ids: Sequence[int]) -> str: ...


@dataclass
class Play:
    """One request's reply in progress."""

    tokens: list[int]
    """With the end token."""
    sizes: Iterator[int]
    exact: bool = False
    """Whether each step must reach vLLM's parsers as a delta of its own."""
    forks: dict[int, dict[int, float]] = field(default_factory=dict)
    """For each position at which the script has a choice, the chance of each token."""
    position: int = 0

    def advance(self) -> list[int]:
        """The tokens of the next step. A request that ignores the end token gets it again and again."""
        step = self.tokens[self.position : self.position + next(self.sizes)] or self.tokens[-1:]
        self.position += len(step)
        return step

    def logprobs(self, position: int, width: int) -> list[tuple[int, float]]:
        """The token at `position` and then the `width` likeliest, as vLLM lists them. The end token is never far."""
        token = self.tokens[min(position, len(self.tokens) - 1)]
        chances = self.forks.get(position, {token: 1.0})
        candidates = dict.fromkeys([*sorted(chances, key=lambda t: -chances[t]), self.tokens[-1], *range(width)])
        return [(t, math.log(max(chances.get(t, 0), _NEVER))) for t in (token, *itertools.islice(candidates, width))]


class Player:
    """Starts a play for each new request, under the script that is in the lab's folder at that moment."""

    def __init__(self, folder: LabFolder, tokenizer: Tokenizer) -> None:
        self._folder = folder
        self._tokenizer = tokenizer
        self._vocabulary_size = len(tokenizer)
        self._orders = b""
        self._follow_orders()

    @property
    def script(self) -> LabScript:
        return self._model.script

    def start(
        self, request_id: str, prompt: Sequence[int], extra_arguments: Mapping[str, Any], grammar: Grammar | None = None
    ) -> Play:
        self._follow_orders()
        try:
            if "lab_output" in extra_arguments:
                return self._dictated(msgspec.convert(extra_arguments, Dictation))
            if dictation := Dictation.in_prompt(text := self._tokenizer.decode(prompt)):
                return self._dictated(dictation)
            draw = self._model.draw(text, grammar)
        except Exception as error:  # one odd request must not take the engine down
            logging.getLogger(__name__).exception("The scripted model failed on %s", request_id)
            family = self._model.family
            draw = Draw(family.think_close + family.write_answer(f"{MODEL_FAILED}: {error!r}", (), ()))
        self._log(request_id, draw.text, draw.fault)
        return self._drawn(draw)

    def start_scored(
        self,
        request_id: str,
        prompt: Sequence[int],
        extra_arguments: Mapping[str, Any],
        grammar: Grammar | None,
        *,
        restricted: bool,
    ) -> tuple[ScoredReply, int] | None:
        """A reply for the sampler, with the seed of its draws. None for a request that `start` is to play.

        `restricted` says that the request or the server has a setting that forbids or favours tokens.
        """
        self._follow_orders()
        script = self.script
        is_wanted = restricted and not script.literal and script.tokens_per_step == 1
        if not (is_wanted if script.sampler is None else script.sampler) or "lab_output" in extra_arguments:
            return None
        try:
            if Dictation.in_prompt(text := self._tokenizer.decode(prompt)):
                return None
            options = self._model.options(text, grammar)
        except Exception:  # `start` meets the same error, and reports it
            return None
        return self._scored(request_id, options), options.seed

    def _scored(self, request_id: str, options: Options) -> ScoredReply:
        script, fault = self.script, BEHAVIOURS[self.script.behaviour].fault
        healthy, faulty = self._encode(options.healthy), []
        replies = [(healthy, 1.0)]
        if options.faulty is not None:
            faulty = self._encode(options.faulty)
            replies = [(healthy, 1 - script.rate), (faulty, script.rate)]
            if fault != "bad_call_id":
                # Where its stop is forbidden, it goes on to the answer.
                shared = len(os.path.commonprefix([options.healthy, options.faulty]))  # noqa: RUF071
                replies.append((faulty[:-1] + self._encode(options.healthy[shared:]), 0.0))

        def log(tokens: Sequence[int]) -> None:
            self._log(request_id, self._tokenizer.decode(tokens[:-1]), fault if tokens == faulty else None)

        (filler, *_), close = (
            self._tokenizer.encode(text, add_special_tokens=False) for text in ("\n", self._model.family.think_close)
        )
        return ScoredReply(replies, filler, close[-1] if close else None, log)

    def _log(self, request_id: str, text: str, fault: Fault | None) -> None:
        with self._folder.generations.open("ab") as log:
            log.write(msgspec.json.encode(LoggedGeneration(_response_id(request_id), text, fault)) + b"\n")

    def _follow_orders(self) -> None:
        if (written := self._folder.orders.read_bytes()) != self._orders:
            orders = msgspec.json.decode(written, type=ActiveScript)
            self._orders, self._model = written, ScriptedModel(orders.family, orders.script)

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False) + self._ending(lambda: text)

    def _ending(self, output: Callable[[], str]) -> list[int]:
        return self._tokenizer.encode(self._model.family.end_token_after(output), add_special_tokens=False)

    def _drawn(self, draw: Draw) -> Play:
        play = Play(self._encode(draw.text), itertools.repeat(self._model.script.tokens_per_step))
        if draw.other is not None:
            pairs = enumerate(zip(play.tokens, self._encode(draw.other), strict=False))
            forks = ((at, {ours: draw.chance, other: 1 - draw.chance}) for at, (ours, other) in pairs if ours != other)
            play.forks = dict(itertools.islice(forks, 1))
        return play

    def _dictated(self, dictation: Dictation) -> Play:
        output, sizes = dictation.lab_output, dictation.lab_sizes
        if not isinstance(output, str) and max(output, default=0) >= self._vocabulary_size:
            raise ValueError("lab_output holds a token id that the vocabulary lacks")
        if isinstance(output, str):
            tokens = self._encode(output)
        else:
            tokens = output + self._ending(lambda: self._tokenizer.decode(output))
        return Play(tokens, itertools.chain(sizes, itertools.repeat(sizes[-1])), exact=True)


def _response_id(request_id: str) -> str:
    """Take off what vLLM adds to the id that the client sees: a choice, prompt or turn index, and a random tail."""
    # An index is short, so an id whose own 16 digits hold no letter stays whole.
    return re.sub(r"^\d+_|([-_]\d{1,6})?-[0-9a-f]{8}$", "", request_id)
