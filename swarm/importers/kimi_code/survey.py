"""A first pass over a session: what its attempts depend on, and the gaps and suspects to tell the reader of."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec

from swarm.importers.files import File
from swarm.importers.kimi_code.failures import FailedRequest, LoggedFailure, join_log, read_log
from swarm.importers.kimi_code.files import SessionFiles
from swarm.importers.kimi_code.records import Record, Skipped, TurnError, read_records
from swarm.importers.kimi_code.requests import LoggedRequest, raw_arguments, read_requests
from swarm.record import AgentOutcome, Table
from swarm.text import one_line
from swarm.wire.reply import parse_arguments

_CLEAN_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_MAX_SIDE_FILE_BYTES = 2**24

RequestKey = tuple[str, int]
"""An agent, and the number of its request."""


class _SideFile(msgspec.Struct, rename="camel"):
    """manifest.json or state.json."""

    id: str | None = None
    session_id: str | None = None
    kimi_code_version: str | None = None


@dataclass
class Survey:
    session_id: str | None = None
    version: str | None = None
    wires: dict[str, File] = field(default_factory=dict)
    first_request: Record | None = None
    outcomes: dict[str, AgentOutcome] = field(default_factory=dict)
    failures: dict[RequestKey, LoggedFailure | None] = field(default_factory=dict)
    """Every failed request, with its reason where one was found."""
    after_rewritten_id: set[RequestKey] = field(default_factory=set)
    """The failed requests of agents that had already received an id that the CLI rewrites."""
    broken_arguments: dict[tuple[str, str], str] = field(default_factory=dict)
    """By agent and call id."""
    thinking_keep: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)
    skipped: Skipped = field(default_factory=Skipped)


def survey_session(files: SessionFiles) -> Survey:
    manifest, state = (_read_side_file(files.side.get(name)) for name in ("manifest.json", "state.json"))
    survey = Survey(manifest.session_id or state.id, manifest.kimi_code_version)
    spans: dict[RequestKey, FailedRequest] = {}
    for folder in sorted(files.wires, key=lambda name: (name != "main", len(name), name)):
        wire = files.wires[folder]
        agent = folder or next((r.agent_id for r in read_records(wire, Skipped()) if r.agent_id), "agent")
        survey.wires[agent] = wire
        has_rewritten_id = False
        for request in read_requests(_watch(read_records(wire, survey.skipped), agent, survey)):
            _count(request, survey)
            if request.failed:
                key = (agent, request.number)
                survey.failures[key] = request.failure
                spans[key] = FailedRequest(request.record.turn_step, request.record.time, request.ended)
                if has_rewritten_id:
                    survey.after_rewritten_id.add(key)
            has_rewritten_id |= any(not _CLEAN_ID.fullmatch(call.id) for call in request.reply.calls)
    log = read_log(file for name, file in files.side.items() if name.startswith("logs/"))
    for key, logged in join_log(spans, log).items():
        # The agent's own record is surer than a match by time, but that of a last attempt lacks the status.
        own = survey.failures[key]
        survey.failures[key] = logged if own is None or own.message == logged.message else own
    return survey


def _read_side_file(file: File | None) -> _SideFile:
    text = bytearray()
    for line in file.lines() if file else ():
        text += line
        if len(text) > _MAX_SIDE_FILE_BYTES:
            break
    try:
        return msgspec.json.decode(text, type=_SideFile)
    except (ValueError, RecursionError):
        return _SideFile()


def _watch(records: Iterable[Record], agent: str, survey: Survey) -> Iterator[Record]:
    """Pass the records on, noting what belongs to no single request."""
    for record in records:
        if record.type == "turn.prompt":
            survey.outcomes.pop(agent, None)
        elif record.type == "turn.ended":
            survey.outcomes[agent] = _outcome(agent, record)
        elif record.type == "forked":
            survey.counts[record.type] += 1
        for call_id, arguments in raw_arguments(record):
            if parse_arguments(arguments) is None:
                survey.broken_arguments[agent, call_id] = arguments
        yield record


def _outcome(agent: str, ended: Record) -> AgentOutcome:
    reason = "" if ended.reason == "completed" else ended.reason
    if isinstance(ended.error, TurnError):
        failure = LoggedFailure(ended.error.name, ended.error.message)
        detail = f"finishReason={failure.finish_reason}" if failure.finish_reason else failure.message
        reason = f"{failure.name}: {detail}"
    return AgentOutcome(
        agent=agent, completed=ended.reason == "completed", lead=agent == "main", reason=one_line(reason)
    )


def _count(request: LoggedRequest, survey: Survey) -> None:
    survey.first_request = survey.first_request or request.record
    # The CLI leaves the field out for `off`.
    survey.thinking_keep[request.record.thinking_keep or "off"] += 1
    survey.counts["empty_calls"] += request.empty_calls
    if request.is_in_doubt:
        survey.counts["in_doubt"] += 1
    if request.failed and request.reply.reasoning.strip():
        survey.counts["kept_thinking"] += 1
    elif not (request.answered or request.failed):
        survey.counts["unfinished"] += 1


def session_tables(survey: Survey) -> list[Table]:
    """Failed requests in the CLI's own words, as a report on its tracker would count them."""
    counts = Counter(
        (one_line(failure.name), failure.finish_reason or "-") if failure else ("not recorded", "-")
        for failure in survey.failures.values()
    )
    rows: list[list[str | int | float]] = [[*key, count] for key, count in counts.most_common()]
    return [Table("Failing retries by finishReason", ["error", "finishReason", "attempts"], rows)] if rows else []


def session_notes(survey: Survey, source: str) -> list[str]:
    return [_overview(survey, source), *_gaps(survey), *_suspects(survey, source)]


def _overview(survey: Survey, source: str) -> str:
    if not survey.thinking_keep:
        return f"{source} records no request. It is empty, or from a kimi-code outside 0.39 to 2.1."
    keep = ", ".join(f"{one_line(value)} in {count}" for value, count in survey.thinking_keep.most_common())
    version = one_line(survey.version) if survey.version else "(only an export names the version)"
    return f"kimi-code {version}. thinkingKeep was {keep} of {survey.thinking_keep.total()} requests."


def _gaps(survey: Survey) -> Iterator[str]:
    if torn := survey.skipped.torn:
        yield f"Left out: {torn} torn or damaged line(s)."
    if in_doubt := survey.counts["in_doubt"]:
        yield f"Left out: {in_doubt} request(s) whose outcome may have been in a torn line."
    if unknown := survey.skipped.unknown:
        yield f"Left out: {unknown.total()} record(s) of unknown type: {one_line(', '.join(unknown))}."
    if unfinished := survey.counts["unfinished"]:
        yield f"Left out: {unfinished} request(s) that were cancelled, or still running when the records end."
    if running := len(survey.wires) - len(survey.outcomes):
        yield f"{running} agent(s) had not ended, and count as neither completed nor lost."
    if unexplained := list(survey.failures.values()).count(None):
        yield (
            f"The reason for {unexplained} failure(s) is only in logs/kimi-code.log, which is missing or lacks them. "
            "Those that left only thinking count as think_only, though a cut stream looks the same. "
            "Give the whole record folder, or the zip from `kimi export`."
        )
    if (doubtful := survey.counts["empty_calls"] - len(survey.broken_arguments)) > 0:
        yield f"{doubtful} call(s) were refused with {{}} for arguments, which is also how broken JSON is recorded."
    if survey.counts["forked"]:
        yield "This session was forked. Its attempts before the fork are also in the records that it came from."


def _suspects(survey: Survey, source: str) -> Iterator[str]:
    stops = {key for key, failure in survey.failures.items() if failure is None or failure.had_thinking}
    if not stops:
        return
    yield "These records hold no raw tokens, so the cause of a think-only stop stays unknown."
    if rewritten := len(stops & survey.after_rewritten_id):
        yield (
            f"Suspect: rewritten call ids. {rewritten} of {len(stops)} stops came after a call whose id the CLI sends "
            "back changed (functions.Read:0 as functions_Read_0). vLLM drops a call that copies that shape."
        )
    if kept := survey.counts["kept_thinking"]:
        yield f"Suspect: failed thinking. 0.39 to 0.41 keep it in the history, as happened {kept} time(s) here."
    if len(survey.wires) > 1:
        yield "Suspect, if the server is vLLM 0.19.1: under load it merges tokens into one delta, and can lose a call."
    yield "Suspect: the model itself ends its turn after thinking."
    if "off" in survey.thinking_keep:
        yield "thinkingKeep=off clears none of these: the CLI still sends all earlier reasoning."
    yield f"To settle it, replay the failed requests: swarm isolate {shlex.quote(source)} --endpoint URL"
