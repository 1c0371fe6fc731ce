"""Check a server, from the first request to the result."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from swarm.check.budget import BatchingExaminer, MeteredClient
from swarm.check.findings import Findings, may_be_parsers
from swarm.check.grading import grade
from swarm.check.probe import REFUSALS, SentProbe
from swarm.check.prober import Prober
from swarm.check.result import BURST_SIZE, LINES, CheckedServer, CheckLine, ReplyCount, ServerCheck
from swarm.check.suite import Suite
from swarm.engines.backends import newer_than_tested
from swarm.engines.parser_advice import ParserAdvice, parser_advice
from swarm.errors import SwarmError
from swarm.record import SCRIPTED_NOTICE
from swarm.record.types import LAB_MODEL_PREFIX
from swarm.session import Session, SessionSettings, Target, open_session
from swarm.session.setup_check import SetupCheck
from swarm.stats.binomial import upper_bound
from swarm.wire.apis import AGENT_APIS, AgentApi

DEFAULT_TIMEOUT, DEFAULT_MAX_TOKENS = 300.0, 4096
# Requests kept for decoding: the replies' tokens, the ends of their prompts, and the separator between them.
_DECODINGS = 3


async def check_server(
    target: Target,
    out: Path,
    *,
    timeout: float = DEFAULT_TIMEOUT,
    max_tokens: int = DEFAULT_MAX_TOKENS,
    on_reply: Callable[[int], None] = lambda requests: None,
) -> ServerCheck:
    """Reproducers go into `out`, which is made only if a line fails. `on_reply` gets the count of requests so far."""
    async with (
        MeteredClient(target.endpoint, timeout) as client,
        open_session(
            target, SessionSettings(replays=1), client=client, examiner_class=BatchingExaminer, learns_format=False
        ) as session,
    ):
        prober = Prober(client, session.examiner, session.model, max_tokens, on_reply)
        api, opening = await _first_api(prober, session.setup)
        suite = Suite(prober, api)
        await _send_probes(suite, opening)
    grades = {name: suite.lines[name]() for name in LINES if name in suite.lines}
    server = _describe(session, prober, api)
    advice = parser_advice((sent.judged for sent in prober.sent), prober.format, server.engine, server.version)
    findings = Findings(grades, target.endpoint, server.engine, advice)
    lines = [findings.line(name, out) for name in grades]
    return ServerCheck(
        requests=client.requests,
        checks=lines,
        server=server,
        overall=_count(sent for sent in prober.sent if sent.answered or sent.api is api),
        burst=_count(suite.burst),
        notes=list(_notes(server, lines, advice)),
        parser_advice=advice,
    )


async def _send_probes(suite: Suite, opening: list[SentProbe]) -> None:
    """Each stage leaves enough requests for the later ones."""
    prober, client = suite.prober, suite.prober.client
    with client.reserving(BURST_SIZE + _DECODINGS):
        with client.reserving(_DECODINGS):
            await suite.run(opening)
        # The burst may bring the server down, and these tokens could then not be read.
        await prober.examine()
    # Without the template, learning leaves little for the burst. The cause of a failure is worth that.
    causes = {grade(sent).cause for sent in prober.sent} - {"none"}
    is_needed = (prober.has_raw_tokens and "unknown" in causes) or (causes and not prober.calls_arrive)
    if not prober.format and (is_needed or prober.examiner.source.template()):
        await prober.learn_format()
    with client.reserving(_DECODINGS):
        with client.reserving(BURST_SIZE):
            for api in AGENT_APIS.values():
                if api is not suite.api:
                    await suite.try_other_api(api)
        await suite.run_burst(BURST_SIZE)
        if _is_all_well(prober, suite):
            # No failure needs requests for its evidence, so they go into ruling out more.
            await suite.run_burst(min(BURST_SIZE, client.left))
    await prober.examine()


async def _first_api(prober: Prober, setup: SetupCheck) -> tuple[AgentApi, list[SentProbe]]:
    refusals = []
    for api in AGENT_APIS.values():
        tries = await prober.open(api)
        if tries[-1].answered:
            return api, tries
        refusals.append(tries[-1])
        if tries[-1].exchange.status is None:
            break
    # An error of an API that exists explains more than a 404 does.
    telling = min(refusals, key=lambda sent: sent.exchange.status in (404, 405))
    setup.see(telling.reply)
    said = telling.verdict.evidence or f"The reply is not one of the {telling.api.title} API."
    raise SwarmError(f"{prober.client.endpoint} answered no request, so nothing could be checked. {said}")


def _is_all_well(prober: Prober, suite: Suite) -> bool:
    burst_passed = all(grade(each).result == "pass" for each in suite.burst)
    return burst_passed and all(grade(sent).result != "fail" for sent in prober.sent if sent.answered)


def _describe(session: Session, prober: Prober, first: AgentApi) -> CheckedServer:
    format, version = prober.format, session.info.server_version
    return CheckedServer(
        engine=session.examiner.source.engine if version else None,
        version=version,
        model=session.model,
        format=format.name if format else None,
        format_origin=format.origin if format else None,
        apis=list(dict.fromkeys([first.name, *(sent.api.name for sent in prober.sent if sent.answered)])),
        raw_tokens=prober.has_raw_tokens,
        scripted=session.model.startswith(LAB_MODEL_PREFIX),
    )


def _notes(server: CheckedServer, lines: list[CheckLine], advice: ParserAdvice | None) -> Iterator[str]:
    if advice and not any(may_be_parsers(line.cause) for line in lines):
        yield advice.text
    yield from dict.fromkeys(line.warning for line in lines if line.warning)
    if newer := newer_than_tested(server.engine or "", server.version):
        yield newer
    if server.scripted:
        yield SCRIPTED_NOTICE
    if not (server.raw_tokens and server.format):
        lack = "The format is unknown (try `swarm format`)" if server.raw_tokens else "The server gave no raw tokens"
        yield f"{lack}, so a cause may stay unknown, and a lost call may pass as the model's choice."


def _count(sent: Iterable[SentProbe]) -> ReplyCount:
    """Count failed and healthy replies, but not refusals or those under a `tool_choice` or a schema."""
    free = [each for each in sent if each.probe.options.tool_choice is None and not each.probe.options.response_schema]
    results = [(grade(each).result, each.verdict.symptom) for each in free if each.verdict.cause not in REFUSALS]
    failed = sum(result == "fail" for result, _ in results)
    replies = failed + sum(symptom == "ok" for _, symptom in results)
    return ReplyCount(replies=replies, failed=failed, rules_out=upper_bound(failed, replies))
