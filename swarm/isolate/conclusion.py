"""From the evidence to the party at fault, and to what the user should do."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from swarm.diagnose import CAUSES, Cause, Culprit, Deployment, Party, Remedy, blame, remedy_for
from swarm.diagnose.remedies import filled_in
from swarm.diagnose.vocabulary import RECORD_COMMAND
from swarm.isolate.refusal import Refusal
from swarm.isolate.result import NOT_REPRODUCED, Conclusion
from swarm.isolate.search import SearchOutcome
from swarm.isolate.trials import FailureKind
from swarm.isolate.variants import Variant
from swarm.text import inline_code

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


def not_reproduced(excluded: Mapping[str, float], deployment: Deployment) -> Conclusion:
    rates = " and ".join(f"{rate:.1%} {name.replace('-', ' ')}" for name, rate in excluded.items())
    explanation = f"No replay failed. That excludes, with 95% confidence, a failure rate above {rates}."
    advice = "For a rarer failure raise --budget or --load, or record the client's own traffic and isolate that."
    commands = filled_in(Remedy(advice, (RECORD_COMMAND,)), deployment).commands
    return Conclusion(verdict=NOT_REPRODUCED, explanation=explanation, advice=advice, commands=[*commands])


def refused(refusal: Refusal, deployment: Deployment) -> Conclusion:
    verdict = refusal.example.verdict
    cause: Cause = "history_refused" if refusal.is_in_history else verdict.cause
    explanation = f"The server refuses {inline_code(refusal.place)}. {refusal.finding} {verdict.evidence}"
    failure, remedy = FailureKind(verdict.symptom, cause), remedy_for(cause, deployment)
    return replace(_conclusion(failure, blame(cause), explanation, remedy), refused=refusal.place)


def conclude(failure: FailureKind, cure: Variant | None, search: SearchOutcome, deployment: Deployment) -> Conclusion:
    factors = cure.factors if cure else ()
    party = blame(failure.cause, factors, prompt_cleared=not (search.undecided or search.any_change_hides_it))
    explanation, remedy = _cured(failure.cause, cure) if cure else _not_cured(failure.cause, party, search, deployment)
    return _conclusion(failure, party, explanation, filled_in(remedy, deployment), cure)


def _conclusion(
    failure: FailureKind, party: Party, explanation: str, remedy: Remedy, cure: Variant | None = None
) -> Conclusion:
    return Conclusion(
        verdict=party,
        cure=cure.name if cure else None,
        symptom=failure.symptom,
        cause=failure.cause,
        explanation=explanation,
        addressee=_addressee(party, failure.cause, cure.factors if cure else ()),
        advice=remedy.text,
        commands=[*remedy.commands],
    )


def _cured(cause: Cause, cure: Variant) -> tuple[str, Remedy]:
    mechanism = _THROUGH_THE_MODEL.get(cause, f"Without it {CAUSES[cause].meaning}.")
    finding = "Two changes, of which neither is enough alone, make" if len(cure.factors) > 1 else "One change makes"
    explanation = f"{finding} the request fail less often: {cure.change}. {mechanism}"
    return explanation, cure.remedy or Remedy(f"Send the history with {cure.change}.")


def _not_cured(cause: Cause, party: Party, search: SearchOutcome, deployment: Deployment) -> tuple[str, Remedy]:
    facts = CAUSES[cause]
    if party is Party.SERVING:
        remedy = remedy_for(cause, deployment)
        return f"The failed replies prove that {facts.meaning}. No variant was confirmed to stop it.", remedy
    if party is Party.MODEL:
        return (
            f"The raw tokens show that {facts.meaning}, and the request still failed under every variant that applies "
            "to it. This is the model as served, with its template and quantisation.",
            facts.last_resort or facts.remedy,
        )
    shown = "Nothing in the replies shows why" if cause == "unknown" else f"The replies show that {facts.meaning}"
    if search.any_change_hides_it:
        return (
            f"{shown}. The failure needs this exact prompt: placebos, which change nothing that is suspected, remove "
            "it too. So a variant that removes it proves nothing.",
            Remedy("Isolate another failing request, or this one at a higher temperature."),
        )
    if search.undecided:
        return (
            f"{shown}. No variant was confirmed, and these may yet help: {', '.join(search.undecided)}.",
            Remedy("Run it again with a larger --budget, or on a request that fails more often."),
        )
    return f"{shown}, and no variant helps.", Remedy(_GET_RAW_TOKENS if cause == "unknown" else facts.fix.text)


def _addressee(party: Party, cause: Cause, factors: Sequence[str]) -> str | None:
    is_option = _REQUEST_OPTIONS.intersection(factors) if factors else CAUSES[cause].culprit is Culprit.SETTINGS
    return {
        Party.CLIENT: "the maintainers of the client that sent this request",
        Party.MODEL: "the model's maker",
        Party.SERVING: "whoever sets this request's options" if is_option else "the maintainers of the server",
    }.get(party)
