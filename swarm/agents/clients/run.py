"""Run the real CLI through the recording proxy."""

import asyncio
import tempfile
from pathlib import Path

import msgspec

from swarm.agents.clients.checks import ignored_settings, prepare_client
from swarm.agents.clients.install import Program
from swarm.agents.clients.prompt import MAIN, assignment, name_agent
from swarm.agents.clients.scratch import ModelAddress, Scratch
from swarm.agents.observer import Observer
from swarm.agents.settings import RunSettings
from swarm.diagnose import JudgedAttempt, Summary, judge_recording
from swarm.errors import SwarmError
from swarm.formats import Format
from swarm.importers import kimi_code
from swarm.proxy.server import Hooks, serve_proxy
from swarm.record import AgentOutcome, Recording
from swarm.record.private import private_folder, write_private
from swarm.repairs.settings import NO_REPAIRS
from swarm.session import Session, Target, open_session
from swarm.text import one_line
from swarm.wire.documents import json_object, objects
from swarm.wire.redaction import redact

RECORDS_FOLDER = "kimi-code"
_POLL_SECONDS = 0.1


async def run_client(settings: RunSettings, target: Target, out: Path, observer: Observer | None = None) -> Summary:
    """Run `settings.client`, and record it in the new run folder `out`. The CLI's own records are kept there too."""
    program = prepare_client(settings)
    async with open_session(target, settings, out, kind="client") as session:
        return await _Run(settings, target, session, observer or Observer()).drive(program)


async def _context_size(session: Session) -> int:
    listed = objects(json_object(await session.client.fetch("/v1/models")).get("data"))
    size = next((entry.get("max_model_len") for entry in listed if entry.get("id") == session.model), None)
    return size if isinstance(size, int) else ModelAddress.context


class _Run:
    def __init__(self, settings: RunSettings, target: Target, session: Session, observer: Observer) -> None:
        assert session.writer
        self._settings, self._target, self._observer = settings, target, observer
        self._session, self._writer = session, session.writer
        self._work = assignment(settings)
        self._summary = Summary(scripted=session.info.scripted)
        self._started: set[str] = set()
        self._ended: set[str] = set()
        self._trouble: SwarmError | None = None

    async def drive(self, program: Program) -> Summary:
        settings, context, decoder = self._settings, await _context_size(self._session), self._settings.decoder()
        hooks = Hooks(name_agent=name_agent, on_attempt=self._count, decoder=decoder)
        # The proxy adds the key, so the CLI never holds it.
        recording = msgspec.structs.replace(
            NO_REPAIRS,
            token_ids=settings.token_ids,
            dialect=settings.dialect,
            format=msgspec.convert(self._writer.info.format, Format | None),
            replays=settings.replays,
            replace_key=True,
        )
        with tempfile.TemporaryDirectory(prefix="swarm-") as root:
            async with serve_proxy(self._target.endpoint, recording, self._writer, hooks=hooks) as proxy:
                served = ModelAddress(proxy.url, self._session.model, context)
                scratch = Scratch(Path(root), settings, served, self._work.files)
                try:
                    with scratch.start(program, self._work.prompt) as child:
                        while child.poll() is None and self._trouble is None:
                            await asyncio.sleep(_POLL_SECONDS)
                finally:
                    records = self._keep_records(scratch)
            said = one_line(redact(scratch.last_words().encode(), self._writer.secrets, is_error=True).decode())
        if self._trouble:
            raise self._trouble
        if not self._summary.attempts:
            raise SwarmError(f"kimi-code ended without sending a request. It said: {said or 'nothing'}")
        self._session.setup.conclude()
        self._conclude(records, said)
        return self._summary

    def _count(self, judged: JudgedAttempt) -> None:
        agent, reply = judged.attempt.agent, judged.attempt.reply
        self._start(agent)
        self._summary.add(judged)
        self._observer.judged(judged)
        if judged.verdict.symptom == "ok" and not reply.calls:
            self._end(AgentOutcome(agent=agent, completed=True, lead=agent == MAIN))
        try:
            self._session.setup.see(reply)
            if judged.verdict.cause == "transport":
                self._target.check()
        except SwarmError as error:
            self._trouble = self._trouble or error

    def _start(self, agent: str) -> None:
        if agent not in self._started:
            self._started.add(agent)
            self._observer.started(agent, self._work.tasks.get(agent, "lead the swarm" if agent == MAIN else ""))

    def _end(self, outcome: AgentOutcome) -> None:
        """Tell the observer, once. What is counted comes from the CLI's records."""
        self._start(outcome.agent)
        if outcome.agent not in self._ended:
            self._ended.add(outcome.agent)
            self._observer.ended(outcome)

    def _keep_records(self, scratch: Scratch) -> Recording | None:
        """Copy the session into the run folder. A server's error may have quoted the key to the CLI."""
        kept = self._writer.folder / RECORDS_FOLDER
        if session := scratch.session():
            for pattern in ("state.json", "logs/kimi-code.log*", "agents/*/wire.jsonl"):
                for file in session.glob(pattern):
                    copy = kept / file.relative_to(session)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    write_private(copy, redact(file.read_bytes(), self._writer.secrets))
            private_folder(self._writer.folder, own=(RECORDS_FOLDER,))
        return next(map(kimi_code.open_session, kimi_code.find_sessions(kept)), None) if kept.is_dir() else None

    def _conclude(self, records: Recording | None, said: str) -> None:
        summary, outcomes = self._summary, records.outcomes if records else []
        for outcome in outcomes:
            self._writer.add_outcome(outcome)
            self._end(outcome)
        summary.add_outcomes(outcomes)
        ran, ending = summary.agents_completed + summary.agents_failed, f" It said: {said}" if said else ""
        if not ran:
            # Such a run would pass for one without failures.
            raise SwarmError(
                f"kimi-code ran no sub-agent to its end.{ending} See why with: swarm inspect {self._writer.folder}"
            )
        if ran != self._settings.agents:
            summary.notes.append(f"kimi-code ran {ran} sub-agents, not the {self._settings.agents} asked for.{ending}")
        if ignored := ignored_settings(self._settings):
            summary.notes.append(f"The real kimi-code keeps its own way, whatever is set for {', '.join(ignored)}.")
        if records:
            theirs = sum(judged.verdict.symptom == "think_only" for judged in judge_recording(records))
            summary.notes.append(
                f"kimi-code's records in {records.source} hold {theirs} APIEmptyResponseError for thinking alone. "
                f"The proxy recorded {summary.symptoms['think_only']} think_only."
            )
