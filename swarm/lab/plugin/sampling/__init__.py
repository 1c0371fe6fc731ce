"""From scores to tokens, through vLLM's own sampler, logits processors and grammar mask."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import torch
import xgrammar  # type: ignore[import-not-found]

from swarm.lab.plugin.sampling.play import SampledPlay


class Sampling:
    def __init__(self, vllm_config: Any) -> None:
        self._sampler: Any
        if find_spec("vllm.v1.sample.sampler"):
            from swarm.lab.plugin.sampling.first_runner import FirstRunnerSampler

            self._sampler = FirstRunnerSampler(vllm_config)
        else:
            from swarm.lab.plugin.sampling.second_runner import SecondRunnerSampler

            self._sampler = SecondRunnerSampler(vllm_config)

    def extend(self, plays: Sequence[SampledPlay], scores: Any, grammar_output: Any) -> None:
        """Add one token to each play, from its row of `scores`. A play that misses a step gets its state anew."""
        rows = {play.id: row for row, play in enumerate(plays)}
        logits = scores.to(torch.float32, copy=True)
        for index, request_id in enumerate(grammar_output.structured_output_request_ids if grammar_output else ()):
            if request_id in rows:
                mask = torch.tensor(grammar_output.grammar_bitmask[index])
                xgrammar.apply_token_bitmask_inplace(logits[rows[request_id]], mask)
        for play, row, token in zip(plays, scores, self._sampler.sample(plays, logits), strict=True):
            play.output.append(token)
            play.scores = row
