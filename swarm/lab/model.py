"""The scripted model: from a prompt's text to the reply it gives, and the one it might have given."""

import hashlib
import json
import random
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from swarm.lab.check_roles import check_move
from swarm.lab.client_roles import client_move
from swarm.lab.family import Family
from swarm.lab.framing import Transcript
from swarm.lab.script import BEHAVIOURS, STOP_GAPS, Fault, LabScript, Trigger
from swarm.lab.solver import Call, Move, SeenTurn, next_move

_NATIVE_ID = re.compile(r".+:\d+")

Grammar = Literal["object", "list", "forced_call", "optional_call"]
"""What the engine allows after the thinking: one JSON value of that kind, or calls in the family's own framing."""


@dataclass(frozen=True)
class Draw:
    """A reply, without its end token. The script allows at most one other reply to the same move."""

    text: str
    fault: Fault | None = None
    chance: float = 1.0
    other: str | None = None


@dataclass(frozen=True)
class Options:
    """The replies that the sampler chooses from, without their end token."""

    healthy: str
    faulty: str | None = None
    seed: int = 0
    """For the sampler's draws."""


def _foreign_ids(turns: Sequence[SeenTurn]) -> list[str]:
    return [call_id for turn in turns for call_id in turn.call_ids if not _NATIVE_ID.fullmatch(call_id)]


_SHOWS: dict[Trigger, Callable[[Sequence[SeenTurn]], bool]] = {
    "always": lambda turns: True,
    "foreign_id": lambda turns: bool(_foreign_ids(turns)),
    "failed_turn": lambda turns: any(t.role == "assistant" and not t.text.strip() and not t.calls for t in turns),
    "missing_reasoning": lambda turns: any(turn.calls and not turn.reasoning for turn in turns),
}


class ScriptedModel:
    """Plays one script. A reply depends on the seed, the prompt, and how often that prompt came before."""

    def __init__(self, family: Family, script: LabScript) -> None:
        self.family = family
        self.script = script
        self._times_seen: Counter[str] = Counter()
        self._literals_played = 0

    def draw(self, prompt: str, grammar: Grammar | None = None) -> Draw:
        if self.script.literal:
            self._literals_played += 1
            return Draw(self.script.literal[min(self._literals_played, len(self.script.literal)) - 1])
        rng = self._generator(prompt)
        luck = rng.random()
        transcript = self.family.read_prompt(prompt)
        move = _choose_move(transcript, rng)
        if grammar in ("object", "list"):
            return Draw(self._thinking(transcript, move) + _bare_json(move, grammar))
        healthy = self._write(transcript, move, _native_ids(transcript, move.calls))
        if grammar == "forced_call":  # it allows no fault, and no white space after the thinking
            thinking = self._thinking(transcript, move)
            return Draw(thinking + healthy.removeprefix(thinking).lstrip())
        fault = BEHAVIOURS[self.script.behaviour].fault
        if (grammar and fault == "bad_call_id") or (faulty := self._faulty(transcript, move, rng)) is None:
            return Draw(healthy)
        if luck < self.script.rate:
            return Draw(faulty, fault, self.script.rate, other=healthy)
        return Draw(healthy, None, 1 - self.script.rate, other=faulty)

    def options(self, prompt: str, grammar: Grammar | None = None) -> Options:
        """A grammar for calls rules no fault out here. That is left to the engine's mask."""
        if self.script.literal or grammar in ("object", "list"):
            return Options(self.draw(prompt, grammar).text)
        transcript = self.family.read_prompt(prompt)
        # Only the calls so far decide the move. So a retry or a continuation makes the call that the failed reply
        # announced, and two runs differ in their tokens by exactly what their failures cost.
        rng = random.Random(str([call.arguments for turn in transcript.turns for call in turn.calls]))
        move = _choose_move(transcript, rng)
        if grammar == "forced_call":
            move = _with_a_call(transcript, move, rng)
        healthy = self._write(transcript, move, _native_ids(transcript, move.calls))
        return Options(healthy, self._faulty(transcript, move, rng), self._generator(prompt).getrandbits(63))

    def _generator(self, prompt: str) -> random.Random:
        digest = hashlib.blake2b(prompt.encode(), digest_size=8).hexdigest()
        self._times_seen[digest] += 1
        return random.Random(f"{self.script.seed} {digest} {self._times_seen[digest]}")

    def _thinking(self, transcript: Transcript, move: Move) -> str:
        """The rest of the thinking with its close. A prompt for `/v1/completions` may hold part or all of it."""
        if self.family.think_close.strip() in transcript.begun:
            return ""
        opening = self.family.think_open if transcript.unopened else ""
        return opening + ("" if transcript.begun else move.reasoning) + self.family.think_close

    def _write(self, transcript: Transcript, move: Move, call_ids: Sequence[str]) -> str:
        answer, close = self.family.write_answer(move.text, move.calls, call_ids), self.family.think_close.strip()
        answered = transcript.begun.partition(close)[2] if close else ""
        return self._thinking(transcript, move) + answer.removeprefix(answered)

    def _faulty(self, transcript: Transcript, move: Move, rng: random.Random) -> str | None:
        """The reply with the fault in it, or None where the fault has no place to occur."""
        _, trigger, fault = BEHAVIOURS[self.script.behaviour]
        if not fault or not _SHOWS[trigger](transcript.turns):
            return None
        thinking = self._thinking(transcript, move)
        if fault == "eos_after_think":
            return thinking + STOP_GAPS.get(self.script.behaviour, "")
        if fault == "eos_in_think":
            return thinking.removesuffix(self.family.think_close) if thinking else None
        if not transcript.tools:
            return None
        # A last turn gets a call too, so that the rate is the same at every step of any conversation.
        move = _with_a_call(transcript, move, rng)
        example = _foreign_ids(transcript.turns)[-1]
        numbered = enumerate(move.calls, _calls_so_far(transcript))
        return self._write(transcript, move, [_copy_shape(example, transcript, call, n, rng) for n, call in numbered])


def _choose_move(transcript: Transcript, rng: random.Random) -> Move:
    names, turns = list(transcript.tools), transcript.turns
    return check_move(names, turns) or client_move(names, turns) or next_move(names, turns, rng, transcript.tools)


def _with_a_call(transcript: Transcript, move: Move, rng: random.Random) -> Move:
    calling = move if move.calls else next_move(list(transcript.tools), (), rng, transcript.tools)
    return Move(move.reasoning, calling.text, calling.calls)


def _bare_json(move: Move, grammar: Grammar) -> str:
    """A forced `tool_choice` wants a list of calls or one call's arguments, and a response format wants the text."""
    if not move.calls:
        return move.text
    calls = [{"name": call.name, "parameters": call.arguments} for call in move.calls]
    return json.dumps(calls if grammar == "list" else move.calls[0].arguments, ensure_ascii=False)


def _calls_so_far(transcript: Transcript) -> int:
    return sum(len(turn.calls) for turn in transcript.turns)


def _native_ids(transcript: Transcript, calls: Sequence[Call]) -> list[str]:
    return [f"functions.{call.name}:{n}" for n, call in enumerate(calls, _calls_so_far(transcript))]


def _copy_shape(example: str, transcript: Transcript, call: Call, number: int, rng: random.Random) -> str:
    """An id like the example: `functions_Grep_3` after `functions_Read_0`, and a new `call_…` after `call_8f2c`."""
    if named := re.match(rf"(.*?)(?<![^\W_])(?:{'|'.join(map(re.escape, transcript.tools))})_\d", example):
        return f"{named[1]}{call.name}_{number}"
    stem = re.sub(r"[^\W_]*\Z", "", example).replace(":", "_")
    return stem + "".join(rng.choices("0123456789abcdef", k=max(len(example) - len(stem), 4)))
