"""What the lab's model is told to do. Every rate here is an input, never a measurement of a real model."""

import base64
import math
import re
import zlib
from typing import Annotated, ClassVar, Literal, NamedTuple

import msgspec

Fault = Literal["bad_call_id", "eos_after_think", "eos_in_think"]
Trigger = Literal["always", "foreign_id", "failed_turn", "missing_reasoning"]


class Behaviour(NamedTuple):
    """When the prompt shows `trigger`, the model commits `fault` at the script's rate."""

    description: str
    trigger: Trigger = "always"
    fault: Fault | None = None


BEHAVIOURS: dict[str, Behaviour] = {
    "well-formed": Behaviour("never errs"),
    "copies-foreign-id": Behaviour("copies the shape of a foreign call id", "foreign_id", "bad_call_id"),
    "stops-on-foreign-id": Behaviour("stops after thinking when a call id is foreign", "foreign_id", "eos_after_think"),
    "stops-at-random": Behaviour("stops after thinking, whatever the prompt", "always", "eos_after_think"),
    "stops-after-blank-line": Behaviour("stops after thinking and a blank line", "always", "eos_after_think"),
    "stops-in-thinking": Behaviour("stops before it closes its thinking", "always", "eos_in_think"),
    "stops-after-failed-turn": Behaviour(
        "stops after thinking when an earlier turn has no text and no call", "failed_turn", "eos_after_think"
    ),
    "stops-without-reasoning": Behaviour(
        "stops after thinking when an earlier call lacks its reasoning", "missing_reasoning", "eos_after_think"
    ),
    "literal": Behaviour("plays the given outputs"),
}
STOP_GAPS = {"stops-after-blank-line": "\n\n"}
"""What a behaviour writes between its thinking and a stop."""

MODEL_FAILED = "The lab's model failed"
"""Begins the reply to a request that the model could not play."""

_LONGEST_STEP_MS = 60_000
_DICTATED = "lab-dictation:"
_MOST_DICTATED_BYTES = 2**22


class LabScript(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The settings of the scripted model."""

    behaviour: str = "copies-foreign-id"
    """A name in `BEHAVIOURS`."""
    rate: float = 0.15
    """The chance of the behaviour's fault in a reply whose prompt shows the trigger."""
    seed: int = 0
    """With the prompt, and how often that prompt was seen, it fixes every draw."""
    step_ms: float = 5.0
    """The time of one engine step, in milliseconds."""
    tokens_per_step: int = 1
    """Tokens that each request gains in a step. More than one acts as speculative decoding does."""
    lockstep: bool = False
    """Wait until vLLM's HTTP process has read each step, so that a busy host cannot merge deltas."""
    literal: tuple[str, ...] = ()
    """Raw outputs of the `literal` behaviour, played in order of arrival. The last one repeats."""
    sampler: bool | None = None
    """Give scores to vLLM's sampler, in place of finished tokens. None does so where a setting restricts tokens."""

    def __post_init__(self) -> None:
        if self.behaviour not in BEHAVIOURS:
            raise ValueError(f"unknown behaviour {self.behaviour!r}; choose from {', '.join(BEHAVIOURS)}")
        if not 0 <= self.rate <= 1:
            raise ValueError(f"rate must be between 0 and 1, not {self.rate}")
        if math.isnan(self.step_ms) or not 0 <= self.step_ms <= _LONGEST_STEP_MS:
            raise ValueError(f"step_ms must be between 0 and {_LONGEST_STEP_MS}, not {self.step_ms}")
        if self.tokens_per_step < 1:
            raise ValueError(f"tokens_per_step must be at least 1, not {self.tokens_per_step}")
        if self.sampler and self.tokens_per_step > 1:
            raise ValueError("the sampler chooses one token a step, so tokens_per_step must be 1")
        if (self.behaviour == "literal") != bool(self.literal):
            raise ValueError("the behaviour 'literal' and a list of literal outputs go together")


class Dictation(msgspec.Struct, frozen=True):
    """How one request dictates its own reply, whatever the script: as its `vllm_xargs`, or as a word in its prompt."""

    lab_output: str | list[Annotated[int, msgspec.Meta(ge=0)]]
    """The raw output as text or token ids. The lab adds the end token."""
    lab_sizes: Annotated[tuple[Annotated[int, msgspec.Meta(ge=1)], ...], msgspec.Meta(min_length=1)] = (1,)
    """The tokens in each delta. The last size repeats."""

    TOO_LONG: ClassVar[str] = f"{_DICTATED}too-long"
    """Stands in the prompt for one that only `vllm_xargs` can carry, so that its loss is noticed."""

    def as_word(self) -> str:
        """It is encoded, so that the markers in it do not become tokens of the prompt."""
        return _DICTATED + base64.b64encode(zlib.compress(msgspec.json.encode(self))).decode()

    @classmethod
    def in_prompt(cls, prompt: str) -> "Dictation | None":
        """The last one that the prompt holds."""
        if cls.TOO_LONG in prompt:
            raise ValueError("the output is too long for a prompt, and this route passes no vllm_xargs")
        if not (words := re.findall(rf"{_DICTATED}([A-Za-z\d+/]{{16,}}=*)", prompt)):
            return None
        written = zlib.decompressobj().decompress(base64.b64decode(words[-1]), _MOST_DICTATED_BYTES)
        return msgspec.json.decode(written, type=cls)
