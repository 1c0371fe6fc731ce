"""Read the records of kimi-code 0.39 to 2.1."""

from collections.abc import Iterator
from functools import partial

import msgspec

from swarm.importers.files import File
from swarm.importers.kimi_code.files import SessionFiles, find_sessions
from swarm.importers.kimi_code.rebuild import rebuild_request, request_terms
from swarm.importers.kimi_code.records import Record, Skipped, read_records
from swarm.importers.kimi_code.requests import final_reply, read_requests
from swarm.importers.kimi_code.survey import Survey, session_notes, session_tables, survey_session
from swarm.record import Attempt, Recording, RunInfo
from swarm.wire import Exchange

__all__ = ["find_sessions", "open_session"]


def open_session(files: SessionFiles) -> Recording:
    """Open one session. Its files are read once now, and again whenever the attempts are."""
    survey = survey_session(files)
    first = survey.first_request
    settings = {"client_version": survey.version, "thinking_keep": ", ".join(survey.thinking_keep)}
    return Recording(
        source=files.source,
        info=RunInfo(
            kind="kimi-code",
            created=first.time / 1000 if first else 0.0,
            model=first.model if first else None,
            settings={name: value for name, value in settings.items() if value},
        ),
        attempts=partial(_attempts, survey),
        outcomes=list(survey.outcomes.values()),
        notes=session_notes(survey, files.source),
        tables=session_tables(survey),
    )


def _attempts(survey: Survey) -> Iterator[Attempt]:
    for agent, wire in survey.wires.items():
        snapshots: dict[str, msgspec.Raw] = {}
        for request in read_requests(_noting_tools(read_records(wire, Skipped()), snapshots)):
            if request.is_in_doubt or not (request.answered or request.failed):
                continue
            request.failure = survey.failures.get((agent, request.number), request.failure)
            for call in request.reply.calls:
                call.arguments = survey.broken_arguments.get((agent, call.id), call.arguments)
            logged = request.failure.time if request.failure else None
            yield Attempt(
                reply=final_reply(request),
                agent=agent,
                step=request.step,
                retry=request.retry,
                started=request.record.time / 1000,
                ended=max(request.record.time, logged or request.ended) / 1000,
                terms=request_terms(request.record, snapshots.get(request.record.tools_hash)),
                exchange=partial(_rebuild, wire, request.number, survey.session_id),
                rebuilt=True,
            )


def _noting_tools(records: Iterator[Record], snapshots: dict[str, msgspec.Raw]) -> Iterator[Record]:
    for record in records:
        if record.type == "llm.tools_snapshot":
            snapshots[record.hash] = record.tools
        yield record


def _rebuild(wire: File, number: int, session_id: str | None) -> Exchange | None:
    return rebuild_request(read_records(wire, Skipped()), number, session_id)
