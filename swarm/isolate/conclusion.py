"""From the evidence to the party at fault, and to what the user should do."""

from collections.abc import Mapping, Sequence

from swarm.diagnose import CAUSE_MEANINGS, CAUSES, Cause, Culprit, Party, Remedy
from swarm.diagnose.vocabulary import PROXY_COMMAND, RECORD_COMMAND
from swarm.isolate.reproduce import ALONE
from swarm.isolate.result import NOT_REPRODUCED, Conclusion
from swarm.isolate.trials import FailureKind
from swarm.isolate.variants import COMPLETIONS, UNARY, Variant

_CLIENT = "the maintainers of the client that sent this request"
_SERVER = "the maintainers of the server"
_SETTINGS = "whoever sets this request's options"

# By the variant that cures. A cause's own remedy is in `CAUSES`.
_REMEDIES: dict[str, Remedy] = {
    "ids-restored": CAUSES["bad_call_id"].remedy,
    "failed-thinking-removed": Remedy("Leave failed attempts out of the history. The proxy does so.", (PROXY_COMMAND,)),
    "reasoning-field": Remedy("Replay reasoning under `reasoning`. The proxy copies it there.", (PROXY_COMMAND,)),
    "reasoning-added": Remedy("Replay the reasoning that came with each call."),
    "stops-removed": CAUSES["stop_string"].remedy,
    "higher-limit": CAUSES["length"].remedy,
    UNARY: Remedy(
        "Ask for unary replies, as the proxy can for a client that streams, or move to a release that parity passes.",
        CAUSES["parser_dropped"].remedy.commands,
    ),
    ALONE: Remedy(
        "Lower the concurrency, and find the load at which it starts.", ("swarm experiment deployment --endpoint URL",)
    ),
}

# How a change to the prompt comes to matter.
_THROUGH_THE_MODEL: dict[Cause, str] = {
    "bad_call_id": "Without it the model writes a call whose id the parser cannot read, and the call is dropped.",
    "eos_after_think": "Without it the model really ends its turn after its thinking: there is no call to lose.",
    "eos_in_think": "Without it the model really ends its turn inside its thinking: there is no call to lose.",
    "unknown": "Nothing in the replies shows how it comes about.",
}


def not_reproduced(excluded: Mapping[str, float]) -> Conclusion:
    rates = " and ".join(f"{rate:.1%} {name.replace('-', ' ')}" for name, rate in excluded.items())
    return Conclusion(
        verdict=NOT_REPRODUCED,
        explanation=f"No replay failed. That excludes, with 95% confidence, a failure rate above {rates}.",
        advice="For a rarer failure raise --budget or --load, or record the client's own traffic and isolate that.",
        commands=[RECORD_COMMAND],
    )


def conclude(failure: FailureKind, cure: Variant | None, undecided: Sequence[str], tested: int) -> Conclusion:
    """`undecided` are the variants that may yet help, of the `tested` ones."""
    culprit = CAUSES[failure.cause].culprit
    if cure:
        conclusion = _cured(failure.cause, cure)
    elif culprit.is_serving:
        conclusion = _proven_in_the_server(failure.cause)
    elif culprit.is_model and not undecided:
        conclusion = _in_the_model(failure.cause, tested)
    else:
        conclusion = _not_isolated(failure.cause, undecided)
    conclusion.symptom, conclusion.cause = failure
    return conclusion


def _cured(cause: Cause, cure: Variant) -> Conclusion:
    if cure.parts:
        remedies = [_REMEDIES[name] for name in cure.parts if name in _REMEDIES]
        commands = dict.fromkeys(command for each in remedies for command in each.commands)
        advice = " ".join([f"Send the request with {cure.change}.", *(each.text for each in remedies)])
        addressee, remedy = _CLIENT if cure.party is Party.CLIENT else _SETTINGS, Remedy(advice, tuple(commands))
    elif cure.party is Party.CLIENT:
        addressee, remedy = _CLIENT, _REMEDIES.get(cure.name, Remedy(f"Send the history with {cure.change}."))
    else:
        addressee = _SERVER if cure.name in (UNARY, ALONE, COMPLETIONS) else _SETTINGS
        in_the_parser = CAUSES[cause if CAUSES[cause].culprit is Culprit.PARSER else "parser_dropped"]
        remedy = _REMEDIES.get(cure.name, in_the_parser.remedy)
    mechanism = _THROUGH_THE_MODEL.get(cause, f"Without it {CAUSE_MEANINGS[cause]}.")
    finding = "Two changes, of which neither is enough alone, make" if cure.parts else "One change makes"
    return Conclusion(
        verdict=cure.party,
        cure=cure.name,
        explanation=f"{finding} the request fail less often: {cure.change}. {mechanism}",
        addressee=addressee,
        advice=remedy.text,
        commands=[*remedy.commands],
    )


def _proven_in_the_server(cause: Cause) -> Conclusion:
    facts = CAUSES[cause]
    return Conclusion(
        verdict=Party.SERVING,
        explanation=f"The failed replies prove that {CAUSE_MEANINGS[cause]}. No variant was confirmed to stop it.",
        addressee=_SERVER if facts.culprit is Culprit.PARSER else _SETTINGS,
        advice=facts.remedy.text,
        commands=[*facts.remedy.commands],
    )


def _in_the_model(cause: Cause, tested: int) -> Conclusion:
    remedy = CAUSES[cause].last_resort or CAUSES[cause].remedy
    return Conclusion(
        verdict=Party.MODEL,
        explanation=f"The raw tokens show that {CAUSE_MEANINGS[cause]}, and the request still failed under every "
        f"variant that applies to it ({tested}). This is the model as served, with its template and quantisation.",
        addressee="the model's maker",
        advice=remedy.text,
        commands=[*remedy.commands],
    )


def _not_isolated(cause: Cause, undecided: Sequence[str]) -> Conclusion:
    shown = (
        "Nothing in the replies shows why"
        if cause == "unknown"
        else f"The failed replies show that {CAUSE_MEANINGS[cause]}"
    )
    if undecided:
        return Conclusion(
            verdict=Party.NOT_ISOLATED,
            explanation=f"{shown}. No variant was confirmed, and these may yet help: {', '.join(undecided)}.",
            advice="Run it again with a larger --budget, or on a request that fails more often.",
        )
    return Conclusion(
        verdict=Party.NOT_ISOLATED,
        explanation=f"{shown}, and no variant helps.",
        advice="Raw tokens and the model's format would tell the model from the server. Replay it on a server that "
        "has `return_token_ids`, and give the model's own --tokenizer."
        if cause == "unknown"
        else CAUSES[cause].remedy.text,
    )
