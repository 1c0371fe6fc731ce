"""Remember facts about models, whose names come from clients and so have no end."""

import math
import time
from collections.abc import Hashable
from typing import Generic, TypeVar

_Fact = TypeVar("_Fact")

MOST_FACTS = 256
REFUSAL_SECONDS = 600.0
"""How long a server is believed to lack something. It may be upgraded while a proxy stands before it."""


class Memory(Generic[_Fact]):
    """Holds the facts that were used last. Keys are kept as their hashes, since they may be long or secret."""

    def __init__(self) -> None:
        self._facts: dict[int, tuple[_Fact, float]] = {}

    def recall(self, key: Hashable) -> _Fact | None:
        entry = self._facts.pop(hash(key), None)
        if entry is None or entry[1] <= time.monotonic():
            return None
        self._facts[hash(key)] = entry
        return entry[0]

    def keep(self, key: Hashable, fact: _Fact, seconds: float = math.inf) -> None:
        self._facts.pop(hash(key), None)
        self._facts[hash(key)] = fact, time.monotonic() + seconds
        if len(self._facts) > MOST_FACTS:
            del self._facts[next(iter(self._facts))]
