"""Write the proxy's traffic with upstream as a run folder."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

import msgspec

from swarm.errors import SwarmError
from swarm.proxy.attribution import Conversations
from swarm.proxy.hooks import Hooks
from swarm.proxy.router import Router
from swarm.proxy.watcher import ReplyWatcher
from swarm.record import AgentOutcome, Attempt, ProxyVerdict, RunInfo, RunWriter
from swarm.record.archive import Archive
from swarm.record.gaps import Gaps
from swarm.repairs.flow import Flow, Try
from swarm.repairs.settings import ProxySettings

_log = logging.getLogger(__name__)

_FOREIGN_TOKENS = "Some raw tokens are not in the tokenizer, and are recorded undecoded. Give the model's own."
_NOT_DECODED = (
    "Some raw tokens are recorded undecoded, as the server's /detokenize is missing or too slow. "
    "Give the model's --tokenizer, here or to `swarm inspect`."
)


class Recorder(ReplyWatcher):
    """Records into a folder, or with the caller's writer. In that case the caller also writes the outcomes."""

    def __init__(
        self, out: Path | RunWriter, router: Router, settings: ProxySettings, hooks: Hooks, counters: Counter[str]
    ) -> None:
        super().__init__(router, settings, hooks, counters, recording=True)
        self._model: str | None = None
        self._format = settings.format
        self._first_model: str | None = None
        self._has_several_models = False
        self._sample_due = 1.0 if settings.sample else 0.0
        self._out: Archive | RunWriter
        if isinstance(out, Path):
            self._out = Archive(
                out,
                self._info,
                settings.max_disk_bytes,
                is_partial=settings.keep != "all",
                secrets=router.secrets,
                on_loss=self._note_loss,
            )
            self._gaps, start = self._out.gaps, self._out.next_segment
        else:
            self._out, self._gaps, start = out, Gaps(), 1
            self._write_gaps()
        self._conversations = Conversations("agent-" if start == 1 else f"agent-{start}.")

    def _place(self, flow: Flow) -> None:
        first, delivered = flow.tries[0], flow.delivered or flow.tries[0]
        self._model = first.attempt.reply.model or self._model or flow.model or None
        sender, first.attempt.trace = self._conversations.trace(
            flow.request,
            first.exchange,
            delivered.answer,
            flow.delivery().symptom,
            self._hooks.name_agent(flow.request),
        )
        for number, sent in enumerate(flow.tries):
            sent.attempt.agent, sent.attempt.step, sent.attempt.retry = sender.agent, sender.step, sender.retry + number

    def _follow_the_format(self, flow: Flow, answered_as: str | None) -> None:
        """A header's format is applied to all its attempts. It may be learned late, and is wrong for another model."""
        self._first_model = self._first_model or answered_as
        self._has_several_models |= bool(answered_as) and answered_as != self._first_model
        format = None if self._has_several_models else self._format or flow.server.formats.settled(flow.model)
        if format is not self._format and isinstance(self._out, Archive):
            self._out.seal()
        self._format = format

    def _keep(self, flow: Flow) -> None:
        if not (self._settings.chosen_format or self._router.has_several):
            self._follow_the_format(flow, flow.tries[0].attempt.reply.model)
        is_whole = self._keeps_whole(flow)
        for sent in flow.tries:
            self._write(flow, sent, is_whole=is_whole)
        self._retire(self._conversations.retire())

    def _tell(self, flow: Flow) -> None:
        for judged in flow.attempts:
            asyncio.get_running_loop().call_soon(self._hooks.on_attempt, judged)
        super()._tell(flow)

    def _write(self, flow: Flow, sent: Try, *, is_whole: bool) -> None:
        assert sent.verdict
        verdict = ProxyVerdict(sent.verdict.symptom, sent.verdict.cause, sent.verdict.suspicions, flow.model)
        try:
            with self._writing() as writer:
                (writer.add if is_whole else writer.add_verdict)(sent.attempt, sent.exchange, verdict, flow.secrets)
        except Exception as error:  # neither a full disk nor one odd request may take the agents down
            reason = self._reason(error, flow)
            self._count("attempts_not_recorded", f"Recording failed, and traffic goes on without it. {reason}")
            self._gaps.not_recorded += 1
            self._write_gaps()
            return
        self._counters["attempts_recorded"] += 1
        if not is_whole:
            self._counters["attempts_only_counted"] += 1
        if _is_undecoded(sent.attempt):
            self._count("attempts_not_decoded", _FOREIGN_TOKENS if self._hooks.decoder else _NOT_DECODED)
            self._gaps.not_decoded += 1 if is_whole else 0

    def _keeps_whole(self, flow: Flow) -> bool:
        settings, exchange = self._settings, flow.tries[0].exchange
        # It would push all else out of the folder.
        if settings.max_disk_bytes and len(exchange.request) + len(exchange.response) > settings.max_disk_bytes // 2:
            return False
        if settings.keep != "failures":
            return settings.keep == "all"
        if any(judged.verdict.symptom != "ok" for judged in flow.attempts):
            return True
        if is_sampled := self._sample_due >= 1:
            self._sample_due -= 1
        self._sample_due += settings.sample
        return is_sampled

    def _writing(self) -> AbstractContextManager[RunWriter]:
        return self._out.writing() if isinstance(self._out, Archive) else nullcontext(self._out)

    def _note_loss(self, attempts: int) -> None:
        self._counters["attempts_vanished"] += attempts
        _log.warning("The run folder was deleted or replaced, with %d attempt(s). It has been made again.", attempts)

    def _retire(self, outcomes: Iterable[AgentOutcome]) -> None:
        for outcome in outcomes:
            if isinstance(self._out, Archive) and self._out.takes_outcomes:
                try:
                    with self._writing() as writer:
                        writer.add_outcome(outcome)
                except SwarmError as error:
                    self._count("outcomes_not_recorded", f"How some agents ended could not be recorded. {error}")

    def _finish(self) -> None:
        # A reply may have been unreadable, or a second Ctrl-C may have landed in the middle of one.
        if uncounted := self._taken - self._counters["attempts_recorded"] - self._counters["attempts_not_recorded"]:
            self._counters["attempts_not_recorded"] += uncounted
            self._gaps.not_recorded += uncounted
        self._retire(self._conversations.retire(keep=0))
        if isinstance(self._out, Archive):
            self._out.close()
        else:
            self._gaps.closed = True
            self._write_gaps()

    def _write_gaps(self) -> None:
        # The counters and the warning have told of any loss, even if the folder cannot.
        with suppress(OSError):
            self._gaps.write(self._out.folder)

    def _info(self) -> RunInfo:
        """A header names the model and the server, so it waits for its first attempt."""
        server = None if self._router.has_several else self._router.upstreams[0]
        return RunInfo(
            kind="proxy",
            endpoint=repr(server.endpoint) if server else None,
            model=self._model,
            server_version=server.identity.version if server else None,
            dialect=self._settings.dialect,
            format=msgspec.to_builtins(self._format),
            settings={"proxy": msgspec.to_builtins(self._settings)},
        )


def _is_undecoded(attempt: Attempt) -> bool:
    reply = attempt.reply
    return attempt.generated is None and bool(reply.token_ids) and reply.cut is None and reply.error is None
