"""Shrink a failing trial: less output and fewer merged tokens, with the same fault."""

import itertools
from collections.abc import Awaitable, Callable, Iterator, Sequence

from experiments.parity.cases import Sizes
from experiments.parity.compare import read_typed
from experiments.parity.groupings import SHORT_TOKENS
from experiments.parity.probe import Output, PlayedOutput, Probe, Token
from swarm.formats import Format, Generation
from swarm.formats.patterns import SLOT, has_markup
from swarm.wire import parse_arguments
from swarm.wire.apis import AgentApiName

_NARROW = 4
"""Every cut of up to this width is tried. Wider cuts get a few tries each, which bounds the cost of long outputs."""
_WIDE_MISSES = 2
_BUDGET = 100_000
"""The work that one failure may cost, in tokens. Only long outputs reach it."""
_TOKENS_PER_DELTA = 20
"""A delta costs vLLM about as much as this many tokens inside one."""

TryCut = Callable[[int, int], Awaitable[bool | None]]
"""Tries to cut from a start to an end. True: the cut was kept. False: the fault went away. None: not a valid cut."""


def complexity(trial: PlayedOutput) -> tuple[bool, int, int]:
    """Unary comes first, then the fewest merged tokens, then the earliest."""
    merged = [(position, size) for position, size in enumerate(trial.sizes or ()) if size > 1]
    return trial.sizes is not None, sum(size for _, size in merged), merged[0][0] if merged else 0


async def shrink(probe: Probe, api: AgentApiName, failure: PlayedOutput) -> PlayedOutput:
    """The output stays as well-formed as it was, so the fault cannot turn into the model's."""
    shrinker = _Shrinker(probe, api, failure)
    await shrinker.drop_calls()
    await _sweep(lambda: len(shrinker.best.output.tokens), shrinker.drop_words)
    if shrinker.best.sizes and shrinker.best.output.length <= SHORT_TOKENS:
        await _sweep(lambda: shrinker.best.output.length, shrinker.split_deltas)
    return shrinker.best


async def _sweep(length: Callable[[], int], change: TryCut) -> None:
    """Try cuts of half the length, then of a quarter, and so on."""
    width = length()
    while width := width // 2:
        start = misses = 0
        while start < length() and (misses < _WIDE_MISSES or (width <= _NARROW and length() <= SHORT_TOKENS)):
            kept = await change(start, start + width)
            misses += 1 if kept is False else 0
            start += 0 if kept else width


class _Shrinker:
    def __init__(self, probe: Probe, api: AgentApiName, failure: PlayedOutput) -> None:
        self.best = failure
        self._probe, self._api = probe, api
        self._budget = _BUDGET
        self._markers = {marker.encode() for marker in (*probe.format.control_markers, *probe.format.tags)}
        self._markup = _markup_of(probe.format)

    async def drop_calls(self) -> None:
        while len((before := self._read(self.best.output)).calls) > 1:
            for start, end in self._repeats():
                output, sizes = self._without(start, end)
                fewer = (before.calls[:index] + before.calls[index + 1 :] for index in range(len(before.calls)))
                if self._read(output).calls in fewer and await self._keep_if_alike(output, sizes):
                    break
            else:
                return

    def _repeats(self) -> Iterator[tuple[int, int]]:
        """Spans from a marker to its next use before the same token. Each call but the last is such a span."""
        last_seen: dict[tuple[Token, Token], int] = {}
        for position, pair in enumerate(itertools.pairwise(self.best.output.tokens)):
            if pair[0].spelling in self._markers:
                if pair in last_seen:
                    yield last_seen[pair], position
                last_seen[pair] = position

    async def drop_words(self, start: int, end: int) -> bool | None:
        """Cut from the reasoning, the text or the values of arguments, and from nothing else."""
        if any(token.spelling in self._markers for token in self.best.output.tokens[start:end]):
            return None
        output, sizes = self._without(start, min(end, len(self.best.output.tokens)))
        if any(output.text.count(part) != self.best.output.text.count(part) for part in self._markup):
            return None
        before, after = self._read(self.best.output), self._read(output)
        if _outline(after) != _outline(before) or _bulk(after) >= _bulk(before) or "\ufffd" in output.text:
            return None
        return await self._keep_if_alike(output, sizes)

    async def split_deltas(self, start: int, end: int) -> bool | None:
        """Give each of these tokens a delta of its own."""
        deltas = self._delta_of_each_token()
        sizes = _sizes([-1 - at if start <= at < end else delta for at, delta in enumerate(deltas)])
        return None if sizes == self.best.sizes else await self._keep_if_alike(self.best.output, sizes)

    def _without(self, start: int, end: int) -> tuple[Output, Sizes | None]:
        output, deltas = self.best.output, self._delta_of_each_token()
        shorter = Output(output.tokens[:start] + output.tokens[end:], output.truncated)
        return shorter, _sizes(deltas[:start] + deltas[end:]) if self.best.sizes else None

    def _delta_of_each_token(self) -> list[int]:
        return [delta for delta, size in enumerate(self.best.sizes or ()) for _ in range(size)]

    def _read(self, output: Output) -> Generation:
        return read_typed(self._probe.format, output.text)

    async def _keep_if_alike(self, output: Output, sizes: Sizes | None) -> bool:
        assert self.best.fault
        if self._budget <= 0:
            return False
        self._budget -= output.length + _TOKENS_PER_DELTA * len(sizes or ())
        needs_unary = self.best.fault.kind == "unlike_unary"
        unary = (await self._probe.play(self._api, output, None)).reply if needs_unary else None
        trial = await self._probe.play(self._api, output, sizes, unary)
        if trial.fault is None or trial.fault.kind != self.best.fault.kind:
            return False
        self.best = trial
        return True


def _markup_of(format: Format) -> list[str]:
    """Its fixed text, with the white space in it: a parser may need what our reader forgives."""
    calls = (pattern for form in format.calls[:1] for pattern in (form.section, form.call, form.argument))
    parts = [*format.tags, *format.frames, *(part for pattern in calls for part in SLOT.split(pattern)[::2])]
    return list(filter(has_markup, parts))


def _sizes(delta_of_each_token: Sequence[int]) -> Sizes:
    return tuple(len(list(tokens)) for _, tokens in itertools.groupby(delta_of_each_token))


def _outline(generation: Generation) -> object:
    """What a cut must leave as it is."""
    calls = [
        (call.name, call.id, call.closed, call.malformed, _argument_names(call.arguments)) for call in generation.calls
    ]
    return generation.closed_thinking, bool(generation.reasoning.strip()), bool(generation.text.strip()), calls


def _argument_names(arguments: str) -> list[tuple[str, bool]] | str:
    parsed = parse_arguments(arguments)
    return arguments[:2] if parsed is None else [(name, value == "") for name, value in parsed.items()]


def _bulk(generation: Generation) -> int:
    arguments = (str(parse_arguments(call.arguments) or call.arguments) for call in generation.calls)
    return len(generation.reasoning) + len(generation.text) + sum(map(len, arguments))
