"""From the evidence to the party at fault, and to what the user should do."""

from collections.abc import Mapping, Sequence

from swarm.diagnose import CAUSES, Cause, Culprit, Party, Remedy
from swarm.diagnose.factors import party_of
from swarm.diagnose.vocabulary import RECORD_COMMAND
from swarm.isolate.result import NOT_REPRODUCED, Conclusion
from swarm.isolate.trials import FailureKind
from swarm.isolate.variants import Variant

_REQUEST_OPTIONS = frozenset({"stop", "max_tokens"})
_GET_RAW_TOKENS = (
    "Raw tokens and the model's format would tell the model from the server. Replay it on a server that has "
    "`return_token_ids`, and give the model's own --tokenizer."
)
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


def blame(cause: Cause, cured_by: Sequence[str], *, prompt_cleared: bool) -> Party:
    if cured_by:
        return Party.CLIENT if Party.CLIENT in map(party_of, cured_by) else Party.SERVING
    if CAUSES[cause].culprit.is_serving:
        return Party.SERVING
    return Party.MODEL if CAUSES[cause].culprit.is_model and prompt_cleared else Party.NOT_ISOLATED


def conclude(failure: FailureKind, cure: Variant | None, undecided: Sequence[str], tested: int) -> Conclusion:
    """`undecided` are the variants that may yet help, of the `tested` ones."""
    factors = cure.factors if cure else ()
    party = blame(failure.cause, factors, prompt_cleared=not undecided)
    explanation, remedy = _cured(failure.cause, cure) if cure else _not_cured(failure.cause, party, undecided, tested)
    return Conclusion(
        verdict=party,
        cure=cure.name if cure else None,
        symptom=failure.symptom,
        cause=failure.cause,
        explanation=explanation,
        addressee=_addressee(party, failure.cause, factors),
        advice=remedy.text,
        commands=[*remedy.commands],
    )


def _cured(cause: Cause, cure: Variant) -> tuple[str, Remedy]:
    mechanism = _THROUGH_THE_MODEL.get(cause, f"Without it {CAUSES[cause].meaning}.")
    finding = "Two changes, of which neither is enough alone, make" if len(cure.factors) > 1 else "One change makes"
    explanation = f"{finding} the request fail less often: {cure.change}. {mechanism}"
    return explanation, cure.remedy or Remedy(f"Send the history with {cure.change}.")


def _not_cured(cause: Cause, party: Party, undecided: Sequence[str], tested: int) -> tuple[str, Remedy]:
    facts = CAUSES[cause]
    if party is Party.SERVING:
        return f"The failed replies prove that {facts.meaning}. No variant was confirmed to stop it.", facts.remedy
    if party is Party.MODEL:
        return (
            f"The raw tokens show that {facts.meaning}, and the request still failed under every variant that applies "
            f"to it ({tested}). This is the model as served, with its template and quantisation.",
            facts.last_resort or facts.remedy,
        )
    shown = "Nothing in the replies shows why" if cause == "unknown" else f"The replies show that {facts.meaning}"
    if undecided:
        return (
            f"{shown}. No variant was confirmed, and these may yet help: {', '.join(undecided)}.",
            Remedy("Run it again with a larger --budget, or on a request that fails more often."),
        )
    return f"{shown}, and no variant helps.", Remedy(_GET_RAW_TOKENS if cause == "unknown" else facts.remedy.text)


def _addressee(party: Party, cause: Cause, factors: Sequence[str]) -> str | None:
    is_option = _REQUEST_OPTIONS.intersection(factors) if factors else CAUSES[cause].culprit is Culprit.SETTINGS
    return {
        Party.CLIENT: "the maintainers of the client that sent this request",
        Party.MODEL: "the model's maker",
        Party.SERVING: "whoever sets this request's options" if is_option else "the maintainers of the server",
    }.get(party)
