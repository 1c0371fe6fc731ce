"""Check a server, from the first request to the result."""

import shlex
from collections.abc import Callable, Iterable
from pathlib import Path

from swarm.check.budget import MeteredClient, ThriftyExaminer
from swarm.check.grading import grade
from swarm.check.lines import BURST_SIZE, LINES, LineFacts
from swarm.check.probe import Grade, SentProbe
from swarm.check.prober import Prober
from swarm.check.reproducers import save_reproducer
from swarm.check.result import CHECK_CAUSES, CheckedServer, CheckLine, ReplyCount, ServerCheck
from swarm.check.suite import Suite
from swarm.diagnose import Culprit, Remedy
from swarm.errors import SwarmError
from swarm.record import SCRIPTED_NOTICE
from swarm.record.capture import REQUEST_FILE
from swarm.record.types import LAB_MODEL_PREFIX
from swarm.session import Target
from swarm.session.setup_check import SetupCheck, choose_model, list_models
from swarm.stats.binomial import upper_bound
from swarm.wire import Endpoint
from swarm.wire.apis import AGENT_APIS, AgentApi
from swarm.wire.token_sources import identify

DEFAULT_TIMEOUT, DEFAULT_MAX_TOKENS = 300.0, 4096
# The tokens of all replies, the ends of their prompts, and at first a separator for both.
_DECODINGS = 3
_ORDINARY_LINES = ("answer", "call", "two_calls", "long_arguments", "non_ascii_arguments", "native_ids")
_NO_TOKENS = (
    "The server gave no raw tokens, so a cause may stay unknown, and a lost call may pass as the model's choice."
)
_NO_FORMAT = (
    "The model's format is unknown, so a cause may stay unknown, and a lost call may pass as the model's choice. "
    "`swarm format` can learn it."
)


async def check_server(
    target: Target,
    out: Path,
    *,
    timeout: float = DEFAULT_TIMEOUT,
    max_tokens: int = DEFAULT_MAX_TOKENS,
    on_reply: Callable[[int], None] = lambda requests: None,
) -> ServerCheck:
    """Reproducers go into `out`, which is made only if a line fails. `on_reply` gets the count of requests so far."""
    async with MeteredClient(target.endpoint, timeout) as client:
        offered = await list_models(client)
        model = choose_model(target.model, offered)
        source, version = await identify(client)
        prober = Prober(client, ThriftyExaminer(client, source), model, max_tokens, on_reply)
        api, opening = await _first_api(prober, SetupCheck(client, model, offered))
        suite = Suite(prober, api)
        with client.saving(BURST_SIZE + _DECODINGS):
            with client.saving(_DECODINGS):
                await suite.run(opening)
            # The burst may bring the server down, and these tokens could then not be read.
            await prober.examine()
        # Without the template, learning leaves little for the burst. The cause of a failure is worth that.
        if not prober.dialect and (source.template() or (prober.has_raw_tokens and _has_unexplained_failure(prober))):
            await prober.learn_format()
        with client.saving(_DECODINGS):
            with client.saving(BURST_SIZE):
                others = {other: await suite.try_other(other) for other in AGENT_APIS.values() if other is not api}
            await suite.run_burst(BURST_SIZE)
            if _is_all_well(prober, suite):
                # No failure needs requests for its evidence, so they go into ruling out more.
                await suite.run_burst(min(BURST_SIZE, client.left))
        await prober.examine()
    facts = LINES | {f"{other.name}_api": LineFacts(f"{other.title} API") for other in others}
    graders = suite.lines | {f"{other.name}_api": grader for other, grader in others.items()}
    grades = {name: graders[name]() for name in facts}
    server = _describe(prober, api, source.engine if version else None, version)
    notes = [SCRIPTED_NOTICE] * server.scripted
    if not (server.raw_tokens and server.format):
        notes.append(_NO_FORMAT if server.raw_tokens else _NO_TOKENS)
    return ServerCheck(
        requests=client.requests,
        checks=[_line(name, facts[name], grades, out, target.endpoint) for name in facts],
        server=server,
        overall=_count(sent for sent in prober.sent if sent.answered or sent.api is api),
        burst=_count(each for each in suite.burst if isinstance(each, SentProbe)),
        notes=notes,
    )


async def _first_api(prober: Prober, setup: SetupCheck) -> tuple[AgentApi, list[SentProbe]]:
    refusals = []
    for api in AGENT_APIS.values():
        tries = await prober.open(api)
        if tries[-1].answered:
            return api, tries
        refusals.append(tries[-1])
        if tries[-1].exchange.status is None:
            break
    # An API that is not there says less than one that objects.
    telling = min(refusals, key=lambda sent: sent.exchange.status in (404, 405))
    setup.see(telling.reply)
    said = telling.verdict.evidence or f"The reply is not one of the {telling.api.title} API."
    raise SwarmError(f"{prober.client.endpoint} answered no request, so nothing could be checked. {said}")


def _is_all_well(prober: Prober, suite: Suite) -> bool:
    burst_passed = all(isinstance(each, SentProbe) and grade(each).result == "pass" for each in suite.burst)
    return burst_passed and all(grade(sent).result != "fail" for sent in prober.sent if sent.answered)


def _has_unexplained_failure(prober: Prober) -> bool:
    return any(grade(sent).cause == "unknown" for sent in prober.sent)


def _describe(prober: Prober, first: AgentApi, engine: str | None, version: str | None) -> CheckedServer:
    dialect = prober.dialect
    return CheckedServer(
        engine=engine,
        version=version,
        model=prober.model,
        format=dialect.name if dialect else None,
        format_origin=dialect.origin if dialect else None,
        apis=list(dict.fromkeys([first.name, *(sent.api.name for sent in prober.sent if sent.answered)])),
        raw_tokens=prober.has_raw_tokens,
        scripted=prober.model.startswith(LAB_MODEL_PREFIX),
    )


def _line(name: str, facts: LineFacts, grades: dict[str, Grade], out: Path, endpoint: Endpoint) -> CheckLine:
    found = grades[name]
    line = CheckLine(
        name=name,
        result=found.result,
        cause=found.cause,
        title=facts.title,
        detail=found.detail,
        evidence=found.evidence,
    )
    if found.result == "fail":
        save_reproducer(out / name, found.shown_by, at_once=BURST_SIZE if name == "burst" else 1)
        line.api, line.reproducer = found.shown_by[0].api.name, str(out / name)
        remedy = _remedy(facts, found, grades)
        words = {"URL": shlex.quote(str(endpoint)), "RUN_FOLDER": shlex.quote(str(out / name / REQUEST_FILE))}
        commands = (" ".join(words.get(word, word) for word in command.split()) for command in remedy.commands)
        line.remedy = Remedy(remedy.text, tuple(commands))
    return line


def _remedy(facts: LineFacts, found: Grade, grades: dict[str, Grade]) -> Remedy:
    cause = CHECK_CAUSES[found.cause]
    is_stop = cause.culprit in (Culprit.MODEL, Culprit.UNPROVEN)
    if is_stop and facts.if_provoked and all(grades[name].result != "fail" for name in _ORDINARY_LINES):
        lead = "No ordinary history failed, so this one may provoke it, which `swarm isolate` can prove."
        return Remedy(f"{lead} {facts.if_provoked.text}", (*cause.remedy.commands[:1], *facts.if_provoked.commands))
    return cause.remedy


def _count(sent: Iterable[SentProbe]) -> ReplyCount:
    """Replies that were skipped for an error or a limit say nothing, and nor do those under a special setting."""
    free = [each for each in sent if each.probe.options.tool_choice is None and not each.probe.options.response_schema]
    results = [(grade(each).result, each.verdict.symptom) for each in free]
    failed = sum(result == "fail" for result, _ in results)
    replies = failed + sum(symptom == "ok" for _, symptom in results)
    return ReplyCount(replies=replies, failed=failed, rules_out=upper_bound(failed, replies))
