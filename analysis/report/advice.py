"""The fix that fits a conclusion, and what it leaves uncured."""

import re
import shlex
from typing import Literal

import msgspec

from analysis.study import Study
from analysis.tally import THINK_ONLY_STOPS
from analysis.verdict import Conclusion
from swarm.diagnose import CAUSES, Party
from swarm.diagnose.factors import REMEDY
from swarm.diagnose.vocabulary import ISOLATE_COMMAND, PROXY_COMMAND, RECORD_COMMAND
from swarm.text import inline_code

_REAL_STOP = "A model that really ends its turn after thinking. Use `swarm fix end-guard` or `swarm proxy --recover`."
_MERGED = "Calls that vLLM 0.19.1 loses when tokens merge into one delta. Upgrade, or use `swarm proxy --unary`."
_BAD_IDS = "Bad call ids that the model copies from a rewritten history. Use `swarm fix`, or the proxy's id repair."
_OF_KIMI_K2 = (_MERGED, _BAD_IDS)
_OLD_PARSER = re.compile(r"0\.(19|21)\.")


class Advice(msgspec.Struct, frozen=True, kw_only=True):
    kind: Literal["fix", "limitation", "next step"]
    text: str
    commands: list[str] = []
    does_not_cure: list[str] = []


def advise(conclusion: Conclusion, study: Study) -> Advice:
    advice, location = _choose(conclusion, study), shlex.quote(study.location)
    commands = [command.replace("RUN_FOLDER", location) for command in advice.commands]
    uncured = [line for line in advice.does_not_cure if conclusion.ids_name_functions or line not in _OF_KIMI_K2]
    return msgspec.structs.replace(advice, commands=commands, does_not_cure=uncured)


def _choose(conclusion: Conclusion, study: Study) -> Advice:
    mechanism = conclusion.mechanism
    if mechanism is None and not any(THINK_ONLY_STOPS.count(run).requests for run in study.runs):
        text = "Mend the connection or the server first. `swarm inspect` lists the errors."
        return Advice(kind="next step", text=text, commands=["swarm inspect RUN_FOLDER"])
    if mechanism is None:
        return Advice(
            kind="next step",
            text="There is nothing to fix here. If your own agents do fail, record their traffic, and report on that.",
            commands=[RECORD_COMMAND, "swarm report recording"],
        )
    match conclusion.party:
        case Party.CLIENT:
            return _for_client(conclusion)
        case Party.SERVING:
            return _for_server(conclusion, study)
        case Party.MODEL:
            return _for_model(conclusion)
    return _to_isolate(conclusion)


def _for_client(conclusion: Conclusion) -> Advice:
    factors = set(conclusion.factors)
    blames_ids = conclusion.mechanism == "bad_id" or factors <= {REMEDY} or "ids" in factors
    if not conclusion.culprits or (blames_ids and conclusion.ids_name_functions):
        remedy = CAUSES["bad_call_id"].remedy
        return Advice(
            kind="fix",
            text=remedy.text,
            commands=[*remedy.commands],
            does_not_cure=[_REAL_STOP, _MERGED],
        )
    text = f"Replay the history as {inline_code(conclusion.culprits[0].better.label)} does."
    by_proxy = factors & {"failed_thinking", "reasoning", "profile", "client"}
    if by_proxy:
        text += " The proxy drops replayed think-only turns, and copies any reasoning to the field that vLLM reads."
    return Advice(
        kind="fix", text=text, commands=[PROXY_COMMAND] if by_proxy else [], does_not_cure=[_REAL_STOP, _MERGED]
    )


def _for_server(conclusion: Conclusion, study: Study) -> Advice:
    shown = [f"Here the rate was lowest with {inline_code(effect.better.label)}." for effect in conclusion.culprits[:1]]
    facts = CAUSES[conclusion.cause]
    text, commands = facts.remedy.text, [*facts.remedy.commands]
    if not facts.culprit.is_serving:
        text = "To find what in the server does it, replay a failing request with one thing changed at a time."
        commands = [ISOLATE_COMMAND]
    elif conclusion.mechanism == "parser_loss" and conclusion.ids_name_functions and _has_old_parser(study):
        text = f"Upgrade vLLM: 0.28.0 delivers well-formed Kimi K2 calls however they are grouped. {text}"
    return Advice(kind="fix", text=" ".join([text, *shown]), commands=commands, does_not_cure=[_REAL_STOP, _BAD_IDS])


def _has_old_parser(study: Study) -> bool:
    return any(_OLD_PARSER.match(run.engine_version or "") for run in study.runs)


def _for_model(conclusion: Conclusion) -> Advice:
    facts = CAUSES[conclusion.cause]
    remedy = facts.last_resort or facts.remedy
    return Advice(
        kind="limitation",
        text=f"{remedy.text} For the model's maker, shrink a failing request to a small one.",
        commands=[*remedy.commands, ISOLATE_COMMAND],
        does_not_cure=["Retries hide the fault and cost tokens. Changing the parser does not cure it."],
    )


def _to_isolate(conclusion: Conclusion) -> Advice:
    if conclusion.leads:
        text = f"Repeat the comparison with {inline_code(conclusion.leads[0].better.label)} alone, over more blocks."
        return Advice(kind="next step", text=text, commands=["swarm experiment PLAN.toml --dry-run"])
    facts = CAUSES[conclusion.cause]
    if facts.culprit.is_model:
        first = ", starting with its ids" * conclusion.suspects_ids
        text = f"Replay a failing request with one thing changed at a time{first}."
        return Advice(kind="next step", text=text, commands=[ISOLATE_COMMAND])
    return Advice(kind="next step", text=facts.remedy.text, commands=[*facts.remedy.commands])
