"""The state of one reply under any release's sampler."""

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
