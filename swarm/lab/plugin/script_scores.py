"""The scripted model's scores, as the rows that a real model would give."""

from collections.abc import Sequence
from typing import Any

import torch

from swarm.lab.scoring import FLOOR, ScoredReply


def rows_of(replies: Sequence[ScoredReply], vocabulary_size: int) -> Any:
    cells = [(row, token, score) for row, reply in enumerate(replies) for token, score in reply.scores().items()]
    rows, tokens, scores = map(torch.tensor, zip(*cells, strict=True))
    return torch.full((len(replies), vocabulary_size), FLOOR).index_put_((rows, tokens), scores)
