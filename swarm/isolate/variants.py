"""The changes that are tried. Each alters one thing, and leaves the rest of the request as it is."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations

import msgspec

from replay_formats import (
    AssistantTurn,
    Reasoning,
    ReplayFormat,
    RequestOptions,
    without_failed_turns,
)
from replay_formats.history import replayed
from swarm.diagnose import Cause
from swarm.diagnose.factors import Party
from swarm.isolate.reproduce import ALONE
from swarm.isolate.request import RawRequest
from swarm.isolate.trials import ReplayArm
from swarm.repairs import Repair
from swarm.repairs.kimi_history import RenumberIds
from swarm.repairs.kimi_ids import restore_ids
from swarm.wire.apis import agent_api
from swarm.wire.documents import parse

UNARY, COMPLETIONS = "unary", "completions"

IN_THE_MODEL: frozenset[Cause] = frozenset({"bad_call_id", "eos_after_think", "eos_in_think", "model_bad_arguments"})
"""The tokens themselves went wrong, by the model's own doing or led by its prompt."""
IN_THE_PARSER: frozenset[Cause] = frozenset({"parser_dropped", "parser_leak", "call_in_reasoning"})

_STAND_IN_THINKING = "I will make the next call."
_LONG_SHOT = 0.02
_LIMIT_FACTOR = 4


@dataclass(frozen=True, kw_only=True)
class Variant:
    name: str
    change: str
    """What it does, as it would follow "with"."""
    apply: Callable[[RawRequest], RawRequest] = lambda request: request
    party: Party = Party.CLIENT
    """Who is at fault if it cures. The client's variants can act only through the prompt."""
    odds: float = 0.1
    """That it cures a failure whose cause is unknown."""
    suspect_in: Mapping[Cause, float] = field(default_factory=dict)
    """The odds under the causes that point at it."""
    after: tuple[str, ...] = ()
    """Narrower variants that would cure the same fault."""
    parts: tuple[str, ...] = ()
    """For a pair, the names of its two variants."""
    repair: Repair | None = None
    """The proxy's repair that it tries, if that is for some models only."""

    def prior(self, cause: Cause) -> float:
        """The odds that it cures, given what the raw tokens prove."""
        if cause in self.suspect_in or cause == "unknown":
            return self.suspect_in.get(cause, self.odds)
        if cause not in IN_THE_MODEL:
            # Another prompt gives other words, which may slip past a parser or a stop string. That is no cure.
            return 0
        return self.odds if self.party is Party.CLIENT and cause != "bad_call_id" else _LONG_SHOT

    def arm(self, baseline: ReplayArm) -> ReplayArm:
        """The bypass keeps the baseline's request here, since it needs the server to give the prompt."""
        return ReplayArm(self.name, self.apply(baseline.request), baseline.loaded and self.name != ALONE)


def with_kimi_ids(request: RawRequest) -> RawRequest:
    """The very repair that the proxy and the middleware make."""
    body = parse(request.data)
    return replace(request, body=body) if restore_ids(body) else request


def _without_failed_thinking(request: RawRequest) -> RawRequest:
    return request.with_conversation(without_failed_turns(request.conversation) or request.conversation)


def _replayed(request: RawRequest, reasoning: Reasoning, edit: Callable[[AssistantTurn], AssistantTurn]) -> RawRequest:
    # Unmarked, a failed turn stays even where it loses its reasoning. Removing it is another variant.
    history = [
        edit(msgspec.structs.replace(message, failed=False)) if isinstance(message, AssistantTurn) else message
        for message in request.conversation
    ]
    return request.with_conversation(replayed(history, ReplayFormat(reasoning=reasoning), RequestOptions(model=None)))


def _reasoning_as(reasoning: Reasoning) -> Callable[[RawRequest], RawRequest]:
    return partial(_replayed, reasoning=reasoning, edit=lambda turn: turn)


def _filled(turn: AssistantTurn) -> AssistantTurn:
    lacking = turn.calls and not turn.reasoning
    return msgspec.structs.replace(turn, reasoning=_STAND_IN_THINKING, field="both") if lacking else turn


def _without_stops(request: RawRequest) -> RawRequest:
    return request.without(*(key for key in agent_api(request.api).stop_fields if request.body.get(key)))


def _with_higher_limit(request: RawRequest) -> RawRequest:
    return request.with_fields({name: limit * _LIMIT_FACTOR for name, limit in request.limits.items()})


_FIELDS = ("reasoning-field", "reasoning-content-field", "reasoning-both-fields")

VARIANTS = (
    Variant(
        name="ids-restored",
        change="tool-call ids in Kimi's form, `functions.NAME:N`",
        apply=with_kimi_ids,
        repair=RenumberIds(),
        odds=0.5,
        suspect_in={"bad_call_id": 3},
    ),
    Variant(
        name="failed-thinking-removed",
        change="earlier turns that hold only thinking left out",
        apply=_without_failed_thinking,
        odds=0.3,
    ),
    Variant(name=_FIELDS[0], change="earlier reasoning under `reasoning`", apply=_reasoning_as("reasoning"), odds=0.4),
    Variant(
        name=_FIELDS[1], change="earlier reasoning under `reasoning_content`", apply=_reasoning_as("reasoning_content")
    ),
    Variant(name=_FIELDS[2], change="earlier reasoning under both field names", apply=_reasoning_as("both")),
    Variant(
        name="reasoning-inline",
        change="earlier reasoning in `<think>` tags in the content",
        apply=_reasoning_as("inline"),
        after=_FIELDS,
    ),
    Variant(name="reasoning-removed", change="earlier reasoning left out", apply=_reasoning_as("none"), odds=0.15),
    Variant(
        name="reasoning-added",
        change="a line of reasoning in each earlier call that had none",
        apply=partial(_replayed, reasoning="echo", edit=_filled),
        odds=0.3,
    ),
    Variant(
        name="stops-removed",
        change="no stop strings or stop tokens",
        apply=_without_stops,
        party=Party.SERVING,
        odds=0.3,
        suspect_in={"stop_string": 5},
    ),
    Variant(
        name="higher-limit",
        change=f"a token limit {_LIMIT_FACTOR} times as high",
        apply=_with_higher_limit,
        party=Party.SERVING,
        suspect_in={"length": 5},
    ),
    Variant(
        name=UNARY,
        change="a unary reply in place of the stream",
        apply=RawRequest.unary,
        party=Party.SERVING,
        odds=0.3,
        suspect_in=dict.fromkeys(IN_THE_PARSER, 3),
    ),
    Variant(
        name=ALONE,
        change="no background load",
        party=Party.SERVING,
        odds=3,
        suspect_in=dict.fromkeys(IN_THE_MODEL | IN_THE_PARSER, 3),
        after=(UNARY,),
    ),
    Variant(
        name=COMPLETIONS,
        change="the same prompt tokens sent to `/v1/completions`, past the parsers",
        party=Party.SERVING,
        suspect_in=dict.fromkeys(IN_THE_PARSER, 2),
        after=(UNARY, ALONE),
    ),
)


def pairs_of(variants: Sequence[Variant]) -> Iterator[Variant]:
    """Each two of these at once, where they change different things in the request."""
    changes = [variant for variant in variants if variant.name not in (ALONE, COMPLETIONS)]
    for first, second in combinations(changes, 2):
        if not (first.name.startswith("reasoning-") and second.name.startswith("reasoning-")):
            yield _both(first, second)


def _both(first: Variant, second: Variant) -> Variant:
    return Variant(
        name=f"{first.name}+{second.name}",
        change=f"{first.change}, together with {second.change}",
        apply=lambda request: second.apply(first.apply(request)),
        party=first.party if first.party is second.party else Party.CLIENT,
        odds=min(first.odds, second.odds),
        parts=(first.name, second.name),
    )
