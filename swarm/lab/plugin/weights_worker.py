"""The lab's worker with real weights in place of the script."""

import random
from collections.abc import Sequence
from typing import Any

from swarm.lab.plugin.network import Network
from swarm.lab.plugin.sampling.play import SampledPlay
from swarm.lab.plugin.worker import LabWorker, Speech


class WeightsWorker(LabWorker):
    def load_model(self, **_options: Any) -> None:
        self._network = Network(self.model_config.model, self.model_config.dtype)
        self._seeds = random.Random(self.model_config.seed)
        self._load_sampler()

    def _start(self, request_id: str, prompt: list[int], parameters: Any) -> Speech:
        seed = self._seeds.getrandbits(63) if parameters.seed is None else parameters.seed
        return SampledPlay(request_id, prompt, parameters, seed)

    def _finish(self, request_id: str) -> None:
        self._network.release(request_id)

    def _sample(self, plays: Sequence[SampledPlay], grammar_output: Any) -> None:
        scores = self._network.scores({play.id: play.prompt + play.output for play in plays})
        self._load_sampler().extend(plays, scores, grammar_output)

    def _pace(self, speeches: Sequence[Speech]) -> None:
        """The weights are slow enough."""
