"""The changes that are tried. Each alters one thing, and leaves the rest of the request as it is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from itertools import combinations, pairwise
from typing import Any

import msgspec

from replay_formats import AssistantTurn, OpaqueItem, Reasoning, ReplayFormat, RequestOptions, without_failed_turns
from replay_formats.conversation import continues_turn
from replay_formats.failed_turns import mark_failed
from replay_formats.history import replayed
from swarm.diagnose import CAUSES, Cause, Culprit, Remedy
from swarm.diagnose.factors import REPLAY
from swarm.diagnose.vocabulary import PROXY_COMMAND
from swarm.isolate.request import RawRequest
from swarm.isolate.trials import ALONE, ReplayArm
from swarm.repairs import Repair
from swarm.repairs.kimi_history import RenumberIds
from swarm.repairs.kimi_ids import restore_ids
from swarm.wire.apis import CHAT, agent_api
from swarm.wire.documents import parse

UNARY, COMPLETIONS = "unary", "completions"

_IN_THE_MODEL = [cause for cause, facts in CAUSES.items() if facts.culprit.is_model]
_IN_THE_SERVER = [cause for cause, facts in CAUSES.items() if facts.culprit in (Culprit.PARSER, Culprit.API)]
_STAND_IN_THINKING = "I will make the next call."
_LONG_SHOT = 0.02
_LIMIT_FACTOR = 4


@dataclass(frozen=True)
class Variant:
    name: str
    factors: tuple[str, ...]
    """What it varies, in the words of a plan. A pair of variants has two."""
    change: str
    """What it does, as it would follow "with"."""
    apply: Callable[[RawRequest], RawRequest] = lambda request: request
    _: KW_ONLY
    remedy: Remedy | None = None
    """What to do if it cures, beyond making the change."""
    odds: float = 0.1
    """That it cures a failure whose cause is unknown."""
    suspect_in: Mapping[Cause, float] = field(default_factory=dict)
    """The odds under the causes that point at it."""
    after: tuple[str, ...] = ()
    """Narrower variants that would cure the same fault."""
    repair: Repair | None = None
    """The proxy's repair that it tries, if that is for some models only."""

    @property
    def changes_prompt(self) -> bool:
        return not REPLAY.isdisjoint(self.factors)

    def prior(self, cause: Cause) -> float:
        """The odds that it cures, given what the raw tokens prove."""
        if cause in self.suspect_in or cause == "unknown":
            return self.suspect_in.get(cause, self.odds)
        if cause not in _IN_THE_MODEL:
            # Another prompt gives other words, which may slip past a parser or a stop string. That is no cure.
            return 0
        return self.odds if self.changes_prompt and cause != "bad_call_id" else _LONG_SHOT

    def arm(self, baseline: ReplayArm) -> ReplayArm:
        """The bypass keeps the baseline's request here, since it needs the server to give the prompt."""
        is_loaded = baseline.loaded and self.name != ALONE
        return ReplayArm(self.name, self.apply(baseline.request), is_loaded, with_placebos=self.changes_prompt)


def with_kimi_ids(request: RawRequest) -> RawRequest:
    """The very repair that the proxy and the middleware make."""
    body = parse(request.data)
    return replace(request, body=body) if restore_ids(body) else request


def _without_failed_thinking(request: RawRequest) -> RawRequest:
    """Remove every turn that holds only thinking, also those that the proxy would keep as perhaps intended."""
    history = list(request.conversation)
    for place, (turn, following) in enumerate(pairwise(request.conversation)):
        if not (isinstance(following, OpaqueItem) or continues_turn(following)):
            (history[place],) = mark_failed([turn], {}, CHAT.name)
    return request.with_conversation(without_failed_turns(history) or history)


def _reasoning_variant(name: str, change: str, reasoning: Reasoning, **options: Any) -> Variant:
    return Variant(f"reasoning-{name}", ("reasoning",), change, partial(_with_reasoning, reasoning), **options)


def _with_reasoning(reasoning: Reasoning, request: RawRequest) -> RawRequest:
    """With `echo`, each turn keeps its own reasoning, and a call that had none gets a line."""
    history = list(request.conversation)
    for place, turn in enumerate(history):
        if isinstance(turn, AssistantTurn):
            # Unmarked, a failed turn stays even where it loses its reasoning. Removing it is another variant.
            history[place] = msgspec.structs.replace(_filled(turn) if reasoning == "echo" else turn, failed=False)
    return request.with_conversation(replayed(history, ReplayFormat(reasoning=reasoning), RequestOptions(model=None)))


def _filled(turn: AssistantTurn) -> AssistantTurn:
    lacking = turn.calls and not turn.reasoning
    return msgspec.structs.replace(turn, reasoning=_STAND_IN_THINKING, field="both") if lacking else turn


def _without_stops(request: RawRequest) -> RawRequest:
    return request.without(*(key for key in agent_api(request.api).stop_fields if request.body.get(key)))


def _with_higher_limit(request: RawRequest) -> RawRequest:
    return request.with_fields({name: limit * _LIMIT_FACTOR for name, limit in request.limits.items()})


VARIANTS = (
    Variant(
        "ids-restored",
        ("ids",),
        "tool-call ids in Kimi's form, `functions.NAME:N`",
        with_kimi_ids,
        remedy=CAUSES["bad_call_id"].remedy,
        repair=RenumberIds(),
        odds=0.5,
        suspect_in={"bad_call_id": 3},
    ),
    Variant(
        "failed-thinking-removed",
        ("failed_thinking",),
        "earlier turns that hold only thinking left out",
        _without_failed_thinking,
        remedy=Remedy("Leave failed attempts out of the history, as the proxy does for a retry.", (PROXY_COMMAND,)),
        odds=0.3,
    ),
    _reasoning_variant(
        "field",
        "earlier reasoning under `reasoning`",
        "reasoning",
        remedy=Remedy("Replay reasoning under `reasoning`. The proxy copies it there.", (PROXY_COMMAND,)),
        odds=0.4,
    ),
    _reasoning_variant("content-field", "earlier reasoning under `reasoning_content`", "reasoning_content"),
    _reasoning_variant("both-fields", "earlier reasoning under both field names", "both"),
    _reasoning_variant(
        "inline",
        "earlier reasoning in `<think>` tags in the content",
        "inline",
        after=("reasoning-field", "reasoning-content-field", "reasoning-both-fields"),
    ),
    _reasoning_variant("removed", "earlier reasoning left out", "none", odds=0.15),
    _reasoning_variant(
        "added",
        "a line of reasoning in each earlier call that had none",
        "echo",
        remedy=Remedy("Replay the reasoning that came with each call."),
        odds=0.3,
    ),
    Variant(
        "stops-removed",
        ("stop",),
        "no stop strings or stop tokens",
        _without_stops,
        remedy=CAUSES["stop_string"].remedy,
        odds=0.3,
        suspect_in={"stop_string": 5},
    ),
    Variant(
        "higher-limit",
        ("max_tokens",),
        f"a token limit {_LIMIT_FACTOR} times as high",
        _with_higher_limit,
        remedy=CAUSES["length"].remedy,
        suspect_in={"length": 5},
    ),
    Variant(
        UNARY,
        ("stream",),
        "a unary reply in place of the stream",
        RawRequest.unary,
        remedy=Remedy(
            "Ask for unary replies, or have the proxy do so, or move to a release that parity passes.",
            (f"{PROXY_COMMAND} --unary", "swarm parity"),
        ),
        odds=0.3,
        suspect_in=dict.fromkeys(_IN_THE_SERVER, 3),
    ),
    Variant(
        ALONE,
        ("concurrency",),
        "no background load",
        remedy=Remedy(
            "Lower the concurrency, and find the load at which it starts.",
            ("swarm experiment deployment --endpoint URL",),
        ),
        odds=3,
        suspect_in=dict.fromkeys(_IN_THE_MODEL + _IN_THE_SERVER, 3),
        after=(UNARY,),
    ),
    Variant(
        COMPLETIONS,
        ("api",),
        "the same prompt tokens sent to `/v1/completions`, past the parsers",
        remedy=Remedy("Check the server's parser flags, or move to a release that parity passes.", ("swarm parity",)),
        suspect_in=dict.fromkeys(_IN_THE_SERVER, 2),
        after=(UNARY, ALONE),
    ),
)


def pairs_of(variants: Sequence[Variant]) -> list[Variant]:
    """Each two of these at once, where they change different things in the request."""
    changes = [variant for variant in variants if variant.name not in (ALONE, COMPLETIONS)]
    return [_both(first, second) for first, second in combinations(changes, 2) if first.factors != second.factors]


def _both(first: Variant, second: Variant) -> Variant:
    change = f"{first.change}, together with {second.change}"
    remedies = [each.remedy for each in (first, second) if each.remedy]
    advice = " ".join([f"Send the request with {change}.", *(each.text for each in remedies)])
    return Variant(
        f"{first.name}+{second.name}",
        first.factors + second.factors,
        change,
        lambda request: second.apply(first.apply(request)),
        remedy=Remedy(advice, tuple(dict.fromkeys(command for each in remedies for command in each.commands))),
        odds=min(first.odds, second.odds),
    )
