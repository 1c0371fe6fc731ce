"""Write the proxy's traffic with upstream as a run folder."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from swarm.errors import SwarmError
from swarm.proxy.attribution import Conversations
from swarm.proxy.hooks import Hooks
from swarm.proxy.sighting import Sighting
from swarm.proxy.watcher import Passed, ReplyWatcher
from swarm.record import AgentOutcome, Attempt, RunInfo, RunWriter, is_run_folder
from swarm.record.archive import Archive
from swarm.record.gaps import Gaps
from swarm.record.reader import read_header
from swarm.record.writer import refuse_used_folder
from swarm.repairs.settings import ProxySettings
from swarm.wire.client import Client
from swarm.wire.documents import Json
from swarm.wire.token_sources.identity import ServerIdentity

__all__ = ["Hooks", "Recorder", "reserve"]

# Each key costs a pass over every body. An attempt's own keys are always among those removed.
_CLIENT_SECRETS = 32
_FOREIGN_TOKENS = "Some raw tokens are not in the tokenizer, and are recorded undecoded. Give the model's own."
_NOT_DECODED = (
    "Some raw tokens are recorded undecoded, as the server's /detokenize is missing or too slow. "
    "Give the model's --tokenizer, here or to `swarm inspect`."
)


class Recorder(ReplyWatcher):
    """Records into a folder, or with the caller's writer. In that case the caller also writes the outcomes."""

    def __init__(
        self,
        out: Path | RunWriter,
        client: Client,
        settings: ProxySettings,
        hooks: Hooks,
        counters: Counter[str],
        identity: ServerIdentity | None = None,
    ) -> None:
        super().__init__(client, settings, hooks, counters, identity, recording=True)
        self._model: str | None = None
        self._client_secrets: dict[str, None] = {}
        self._sample_due = 1.0 if settings.sample else 0.0
        self._out: Archive | RunWriter
        if isinstance(out, Path):
            self._out = Archive(out, self._info, settings.max_disk_bytes, is_partial=settings.keep != "all")
            self._own_secrets, self._gaps, start = client.endpoint.secrets, self._out.gaps, self._out.next_segment
        else:
            self._out, self._own_secrets, self._gaps, start = out, out.secrets, Gaps(), 1
            self._write_gaps()
        self._conversations = Conversations("agent-" if start == 1 else f"agent-{start}.")

    def _place(self, passed: Passed, attempt: Attempt, request: Json, symptom: str) -> None:
        self._model = attempt.reply.model or self._model or passed.model or None
        seen_by_sender = "ok" if passed.recovered and not passed.tried_again else symptom
        sender, attempt.trace = self._conversations.trace(
            request, passed.exchange, attempt.reply, seen_by_sender, self._hooks.name_agent(request)
        )
        attempt.agent, attempt.step, attempt.retry = sender.agent, sender.step, sender.retry

    def _keep(self, sighting: Sighting) -> None:
        attempt, verdict, exchange = sighting.judged.attempt, sighting.judged.verdict, sighting.exchange
        is_whole = self._keeps_whole(sighting)
        try:
            with self._writing(sighting.secrets) as writer:
                if is_whole:
                    writer.add(attempt, exchange)
                else:
                    writer.add_counted(attempt, exchange, verdict.symptom, verdict.cause)
        except Exception as error:  # neither a full disk nor one odd request may take the agents down
            reason = self._reason(error, self._secrets_with(()))
            self._count("attempts_not_recorded", f"Recording failed, and traffic goes on without it. {reason}")
            self._gaps.not_recorded += 1
            self._write_gaps()
        else:
            self._counters["attempts_recorded"] += 1
            if not is_whole:
                self._counters["attempts_only_counted"] += 1
            if _is_undecoded(attempt):
                self._count("attempts_not_decoded", _FOREIGN_TOKENS if self._hooks.decoder else _NOT_DECODED)
                self._gaps.not_decoded += is_whole
            # A hook that raises must not stop the writing of other attempts.
            asyncio.get_running_loop().call_soon(self._hooks.on_attempt, sighting.judged)
        self._retire(self._conversations.retire())

    def _keeps_whole(self, sighting: Sighting) -> bool:
        settings, exchange = self._settings, sighting.exchange
        # It would push all else out of the folder.
        if settings.max_disk_bytes and len(exchange.request) + len(exchange.response) > settings.max_disk_bytes // 2:
            return False
        if settings.keep != "failures":
            return settings.keep == "all"
        if sighting.judged.verdict.symptom != "ok":
            return True
        is_sampled = self._sample_due >= 1
        self._sample_due += settings.sample - is_sampled
        return is_sampled

    def _writing(self, client_secrets: tuple[str, ...]) -> AbstractContextManager[RunWriter]:
        secrets = self._secrets_with(client_secrets)
        if isinstance(self._out, Archive):
            return self._out.writing(secrets)
        self._out.secrets = secrets
        return nullcontext(self._out)

    def _secrets_with(self, secrets: tuple[str, ...]) -> tuple[str, ...]:
        for secret in secrets:
            self._client_secrets.pop(secret, None)
            self._client_secrets[secret] = None
        while len(self._client_secrets) > max(_CLIENT_SECRETS, len(secrets)):
            del self._client_secrets[next(iter(self._client_secrets))]
        return (*self._own_secrets, *self._client_secrets)

    def _retire(self, outcomes: Iterable[AgentOutcome]) -> None:
        for outcome in outcomes:
            if isinstance(self._out, Archive) and self._out.takes_outcomes:
                try:
                    with self._writing(()) as writer:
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
            self._out.close(self._secrets_with(()))
        else:
            self._gaps.closed = True
            self._write_gaps()

    def _write_gaps(self) -> None:
        # The counters and the warning have told of any loss, even if the folder cannot.
        with suppress(OSError):
            self._gaps.write(self._out.folder)

    def _info(self) -> RunInfo:
        """A header names the model and the server, so it waits for its first attempt."""
        return RunInfo(
            kind="proxy",
            endpoint=repr(self._client.endpoint),
            model=self._model,
            server_version=self._identity.version,
            dialect=self._settings.dialect,
            format=msgspec.to_builtins(self._settings.format),
            settings={"proxy": msgspec.to_builtins(self._settings)},
        )


def _is_undecoded(attempt: Attempt) -> bool:
    reply = attempt.reply
    return attempt.generated is None and bool(reply.token_ids) and reply.cut is None and reply.error is None


@contextmanager
def reserve(folder: Path) -> Iterator[None]:
    """Claim a folder before any traffic comes, so that a wrong one is refused at the start."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise SwarmError(f"Another proxy is recording to {folder}. Give --out a new folder.") from None
    with lock:
        if not (is_run_folder(folder) and read_header(folder).run.kind == "proxy"):
            refuse_used_folder(folder)
        yield
