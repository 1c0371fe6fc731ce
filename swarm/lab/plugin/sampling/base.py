"""What the samplers of all releases have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass
class SampledPlay:
    """A reply in progress whose tokens the sampler chooses, one each step."""

    id: str
    prompt: list[int]
    parameters: Any
    """vLLM's `SamplingParams`."""
    seed: int
    output: list[int] = field(default_factory=list)
    """vLLM's logits processors keep a reference to this very list."""
    scores: Any = None
    """Those from which the last token was drawn."""
    exact = False

    @property
    def position(self) -> int:
        return len(self.output)

    def advance(self) -> list[int]:
        return self.output[-1:]

    def logprobs(self, position: int, width: int) -> list[tuple[int, float]]:
        """The last token and then the `width` likeliest, before any setting acts. That is vLLM's default too."""
        logprobs = self.scores.float().log_softmax(-1)
        listed = [self.output[position], *logprobs.topk(width).indices.tolist()]
        return list(zip(listed, logprobs[listed].tolist(), strict=True))


class BatchSampler(ABC):
    """Keeps the state that vLLM's model runner keeps for its sampler."""

    @abstractmethod
    def __init__(self, vllm_config: Any) -> None: ...

    @abstractmethod
    def sample(self, plays: Sequence[SampledPlay], logits: Any) -> list[int]:
        """One token a row. A play that is left out of a step loses its state, and gets it anew on its return."""
