"""Runs in the engine's environment: tokens a CPU second at 12 streams, with torch's own product and the lab's."""

import json
import sys
import time

import torch

from swarm.lab.plugin.network import Network

STREAMS, PROMPT_TOKENS, STEPS = 12, 8, 3


class PlainNetwork(Network):
    def _prepare_layers(self) -> None:
        """The weights stay as transformers loads them."""


def measure(network: Network) -> tuple[float, torch.Tensor]:
    """The speed, and the last step's chances."""
    sequences = {str(stream): [*range(1000, 1000 + PROMPT_TOKENS), 2000 + stream] for stream in range(STREAMS)}
    network.scores(sequences)
    started = time.process_time()
    for step in range(STEPS):
        sequences = {name: [*tokens, 3000 + step] for name, tokens in sequences.items()}
        scores = network.scores(sequences)
    return STREAMS * STEPS / (time.process_time() - started), scores.float().softmax(-1)


if __name__ == "__main__":
    torch.set_num_threads(1)
    (plain, theirs), (packed, ours) = (measure(kind(sys.argv[1], torch.bfloat16)) for kind in (PlainNetwork, Network))
    print(json.dumps({"plain": plain, "packed": packed, "distance": float((theirs - ours).abs().sum(-1).max() / 2)}))
