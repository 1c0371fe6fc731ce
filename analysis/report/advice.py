"""The fix that fits a conclusion and the user's deployment, and what it leaves uncured."""

import re
from typing import Literal

import msgspec

from analysis.provenance import USUAL_ADDRESS, address_to_show, proxy_settings
from analysis.study import Study
from analysis.tally import engine_versions
from analysis.verdict import MECHANISMS, Conclusion
from swarm.diagnose import CAUSES, Cause, Deployment, Party, Remedy, remedy_for
from swarm.diagnose.factors import REMEDY
from swarm.diagnose.remedies import filled_in
from swarm.diagnose.vocabulary import ISOLATE_COMMAND, PROXY_COMMAND, RECORD_COMMAND
from swarm.repairs import REPAIRS
from swarm.text import inline_code

Kind = Literal["fix", "limitation", "next step"]

_CAUSES_OF_STOPS: tuple[Cause, ...] = ("eos_after_think", "parser_dropped", "bad_call_id")
_OLD_PARSER = re.compile(r"0\.(19|21)\.")
_MENDED_BY_THE_PROXY = {"failed_thinking", "reasoning", "profile", "client"}


class Advice(msgspec.Struct, frozen=True):
    kind: Kind
    text: str
    commands: list[str]
    does_not_cure: list[str]
    """The other causes of think-only stops, which a fix at the root of this one leaves."""


def advise(conclusion: Conclusion, study: Study) -> Advice:
    deployment = _deployment(conclusion.cause, study)
    kind, remedy = _choose(conclusion, study, deployment)
    if deployment.proxy_cures:
        commands = tuple(command for command in remedy.commands if command != PROXY_COMMAND)
        remedy = Remedy(f"A proxy that mends such replies was running. {remedy.text}", commands)
    remedy = filled_in(remedy, deployment)
    if study.info.endpoint != USUAL_ADDRESS and any(USUAL_ADDRESS in command for command in remedy.commands):
        remedy += Remedy(f"Put your server's address in place of {inline_code(USUAL_ADDRESS)}.")
    uncured = [
        f"{CAUSES[cause].meaning} ({inline_code(cause)})"
        for cause in _CAUSES_OF_STOPS
        if MECHANISMS[cause] != conclusion.mechanism and (conclusion.ids_name_functions or cause != "bad_call_id")
    ]
    return Advice(kind, remedy.text, list(remedy.commands), uncured if kind == "fix" else [])


def _deployment(cause: Cause, study: Study) -> Deployment:
    cures = study.total(lambda kind: kind.cause == cause and kind.fate == "cured") > 0
    if settings := proxy_settings(study.info):
        cures |= any(repair.is_on(settings) and cause in repair.cures for repair in REPAIRS)
    engine = example.engine if (example := study.examples.get(cause)) else None
    return Deployment(engine=engine, endpoint=address_to_show(study.info), record=study.location, proxy_cures=cures)


def _choose(conclusion: Conclusion, study: Study, deployment: Deployment) -> tuple[Kind, Remedy]:
    facts, remedy = CAUSES[conclusion.cause], remedy_for(conclusion.cause, deployment)
    if conclusion.mechanism is None and not study.total(lambda kind: kind.is_answered):
        text = "Mend the connection or the server first. `swarm inspect` lists the errors."
        return "next step", Remedy(text, ("swarm inspect RUN_FOLDER",))
    if conclusion.mechanism is None:
        text = "There is nothing to fix here. If your own agents do fail, record their traffic, and report on that."
        return "next step", Remedy(text, (RECORD_COMMAND, "swarm report recording"))
    if conclusion.party is Party.CLIENT:
        return "fix", _for_client(conclusion, deployment)
    if conclusion.party is Party.SERVING:
        return "fix", _for_server(conclusion, study, deployment)
    if conclusion.party is Party.MODEL:
        shrink = Remedy("For the model's maker, shrink a failing request to a small one.", (ISOLATE_COMMAND,))
        return "limitation", (facts.last_resort or remedy) + shrink
    if conclusion.leads:
        text = f"Repeat the comparison with {inline_code(conclusion.leads[0].better.label)} alone, over more blocks."
        return "next step", Remedy(text)
    return "next step", remedy + Remedy("Start with the history's ids.") if conclusion.suspects_ids else remedy


def _for_client(conclusion: Conclusion, deployment: Deployment) -> Remedy:
    factors = set(conclusion.factors)
    blames_ids = conclusion.mechanism == "bad_id" or factors <= {REMEDY} or "ids" in factors
    if conclusion.cause == "history_refused":
        return remedy_for(conclusion.cause, deployment)
    if not factors or (blames_ids and conclusion.ids_name_functions):
        return remedy_for("bad_call_id", deployment)
    remedy = Remedy(f"Replay the history as {inline_code(conclusion.culprits[0].better.label)} does.")
    text = "The proxy drops replayed think-only turns, and copies any reasoning to the field that the server reads."
    return remedy + Remedy(text, (PROXY_COMMAND,)) if factors & _MENDED_BY_THE_PROXY else remedy


def _for_server(conclusion: Conclusion, study: Study, deployment: Deployment) -> Remedy:
    remedy = remedy_for(conclusion.cause, deployment)
    has_old_parser = deployment.engine == "vLLM" and any(map(_OLD_PARSER.match, engine_versions(study.runs)))
    if not CAUSES[conclusion.cause].culprit.is_serving:
        remedy = Remedy("To find what in the server does it, change one thing at a time.", (ISOLATE_COMMAND,))
    elif conclusion.mechanism == "parser_loss" and conclusion.ids_name_functions and has_old_parser:
        remedy += Remedy("vLLM 0.28.0 delivers well-formed Kimi K2 calls however their tokens are grouped.")
    for effect in conclusion.culprits[:1]:
        remedy += Remedy(f"Here the rate was lowest with {inline_code(effect.better.label)}.")
    return remedy
