"""The scripted model as scores, for vLLM's sampler to choose from."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

FLOOR = -80.0
"""The score of a token that the script has no use for. A `logit_bias` of 100 still lifts it."""

_UNWANTED = 1e-9
"""The chance of a reply that the script gives only when the other is forbidden."""
_DETOUR = -40.0
_SKIPS = 4
_MOST_FILLERS = 64


@dataclass
class _Path:
    tokens: Sequence[int]
    chance: float
    position: int = 0


class ScoredReply:
    """Scores the next token of the replies that are still possible, so that each is drawn with its chance.

    Where a setting forbids all of them, the likeliest leaves out a few tokens. At its end it pads with `filler`.
    """

    def __init__(
        self,
        replies: Sequence[tuple[Sequence[int], float]],
        filler: int,
        think_close: int | None,
        on_end: Callable[[list[int]], None],
    ) -> None:
        """Each reply has its end token, and comes with its chance. `on_end` gets the tokens that were chosen."""
        self._paths = [_Path(tokens, max(chance, _UNWANTED)) for tokens, chance in replies]
        self._filler, self._think_close, self._on_end = filler, think_close, on_end
        self._chosen: list[int] = []
        self._strays = 0

    def scores(self) -> dict[int, float]:
        """Log chances by token. Every other token has `FLOOR`."""
        chances: dict[int, float] = defaultdict(float)
        total = sum(path.chance for path in self._paths)
        for path in self._paths:
            chances[path.tokens[path.position]] += path.chance / total
        ahead = self._ahead(max(self._paths, key=lambda path: path.chance))
        detours = {token: _DETOUR - 5 * skipped for skipped, token in reversed(list(enumerate(ahead)))}
        # A grammar may allow the filler for ever.
        if self._strays < _MOST_FILLERS and all(path.position == len(path.tokens) - 1 for path in self._paths):
            detours = {self._filler: _DETOUR}
        return detours | {token: math.log(chance) for token, chance in chances.items()}

    def accept(self, token: int) -> None:
        """A token that no reply has in sight counts as put in between."""
        self._chosen.append(token)
        if any(token == path.tokens[-1] for path in self._paths):
            self._on_end(self._chosen)
        if taken := [path for path in self._paths if path.tokens[path.position] == token]:
            self._paths = taken
        self._strays += not taken
        for path in self._paths:
            in_sight = taken or token in self._ahead(path) or token == self._think_close
            if in_sight and token in path.tokens[path.position :]:
                path.position = min(path.tokens.index(token, path.position) + 1, len(path.tokens) - 1)

    @staticmethod
    def _ahead(path: _Path) -> Sequence[int]:
        """Without the end token, which would turn a forbidden call into a stop."""
        return path.tokens[path.position + 1 : min(path.position + 1 + _SKIPS, len(path.tokens) - 1)]
