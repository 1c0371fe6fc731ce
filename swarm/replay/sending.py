"""Send recorded requests to the endpoint, and to a baseline, until the answer is plain. No tool is ever run."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

import msgspec
from xxhash import xxh32_hexdigest

from swarm.errors import SwarmError, UsageError
from swarm.isolate.replayer import Outage
from swarm.isolate.request import RawRequest
from swarm.record import RunWriter, is_run_folder, layout, open_run
from swarm.record.private import private_folder, write_private
from swarm.record.reader import segments_of
from swarm.replay.folder import BASELINE_FOLDER, TRAFFIC_FILE, Answer, Sample, is_replay, read_answers, request_file
from swarm.replay.result import Comparison
from swarm.replay.traffic import RecordedRequest, Traffic, is_unanswered
from swarm.session import Session, SessionSettings, Target, open_session
from swarm.session.examiner import new_attempt
from swarm.session.setup_check import list_models
from swarm.wire import Endpoint
from swarm.wire.client import Client
from swarm.wire.redaction import redact_exchange

_TRIES = 4
# A verdict can be plain before there are enough failures to show their causes.
_FEWEST_TO_STOP_EARLY = 100


class ReplaySettings(SessionSettings, frozen=True, kw_only=True):
    model: str | None = None
    budget: int = 1000
    concurrency: int | None = None
    margin: float = 0.02
    early_stop: bool = True


@dataclass
class _Server:
    session: Session
    writer: RunWriter
    folder: Path
    models: list[str]
    """The recorded names that it is sent. Any other becomes the session's."""
    answers: dict[str, Answer | None]
    outage: Outage

    async def answer(self, name: str, request: RawRequest, step: int) -> Answer | None:
        if (model := request.body.get("model")) not in self.models:
            request = request.with_fields({"model": (model := self.session.model)})
        examiner = self.session.examiner
        for retry in range(_TRIES):
            sent = await examiner.send(request.api, request.data, token_ids=self.session.token_ids, model=str(model))
            attempt = new_attempt(exchange := sent.result(), name, step, retry)
            judged = await examiner.judge(attempt, exchange)
            self.writer.add(attempt, exchange)
            if not is_unanswered(attempt.reply):
                self.session.setup.answered = True
                self.outage.times.clear()
                break
            self.session.setup.see(attempt.reply)
            self.outage.note(judged.verdict.evidence)
            await self.outage.back_off(exchange.retry_after)
        if judged.verdict.symptom != "ok":
            stored, _ = redact_exchange(exchange, attempt.reply, self.writer.secrets)
            private_folder(request_file(self.folder, name).parent)
            write_private(request_file(self.folder, name), stored.request)
        return Answer.of(judged)


class Replay:
    def __init__(self, traffic: Traffic, settings: ReplaySettings, out: Path, *, has_baseline: bool) -> None:
        if traffic.is_biased and not has_baseline:
            raise UsageError(
                "These requests were kept because they failed, so any server would look better on them. "
                "Give --baseline with the server in use, or record with `--keep all`."
            )
        self._settings, self._out, self._requests = settings, out, dict[str, RecordedRequest]()
        self.sample = Sample(
            conversations=[dict(map(self._listed, conversation)) for conversation in traffic.conversations],
            left_out=dict(traffic.left_out),
            has_baseline=has_baseline,
            is_biased=traffic.is_biased,
            concurrency=settings.concurrency or traffic.concurrency,
            margin=settings.margin,
        )
        if is_replay(out):
            if self._requests.keys().isdisjoint(name for each in Sample.read(out).conversations for name in each):
                raise SwarmError(f"{out} holds a replay of other requests. Give --out a new folder.")
        elif out.is_dir() and any(out.iterdir()):
            raise SwarmError(f"{out} is not empty. Give --out a new folder.")
        self._after, self._before = self._earlier_answers(out), self._earlier_answers(out / BASELINE_FOLDER)
        self._next_look, self._workers = _FEWEST_TO_STOP_EARLY, list[asyncio.Task[None]]()

    @property
    def progress(self) -> tuple[int, int]:
        """The replies that are in, and those that the budget allows."""
        if self.sample.has_baseline:
            return len(self._after) + len(self._before), 2 * len(self._requests)
        return len(self._after), len(self._requests)

    async def run(self, endpoint: Endpoint, baseline: Endpoint | None, on_reply: Callable[[], object]) -> None:
        """Each server has workers of its own, so that both are under the whole load."""
        async with AsyncExitStack() as stack:
            urls = filter(None, (endpoint, baseline))
            opened = [await self._connect(stack, url, is_baseline=url is baseline) for url in urls]
            servers = [self._record(stack, *each) for each in opened]
            session = servers[0].session
            self.sample.engine = session.examiner.source.engine if session.info.server_version else None
            write_private(self._out / TRAFFIC_FILE, msgspec.json.encode(self.sample))
            queues = [(each, iter([name for name in self._requests if name not in each.answers])) for each in servers]
            try:
                async with asyncio.TaskGroup() as group:
                    for queue in queues * self.sample.concurrency:
                        self._workers.append(group.create_task(self._work(*queue, on_reply)))
                    self._stop_if_plain()
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None
        if not Comparison(self.sample, self._before, self._after).pairs:
            raise SwarmError(f"No request was answered on both sides. `swarm inspect {self._out}` shows the errors.")

    def _earlier_answers(self, folder: Path) -> dict[str, Answer | None]:
        return {name: answer for name, answer in read_answers(folder).items() if answer and name in self._requests}

    def _listed(self, recorded: RecordedRequest) -> tuple[str, tuple[str, Answer | None]]:
        request = recorded.load()
        name = f"request-{recorded.number}-{xxh32_hexdigest(request.data)}"
        self._requests[name] = recorded
        return name, (request.api, Answer.of(recorded.judged))

    async def _connect(
        self, stack: AsyncExitStack, endpoint: Endpoint, *, is_baseline: bool
    ) -> tuple[Session, Path, list[str]]:
        client = await stack.enter_async_context(Client(endpoint, self._settings.timeout))
        offered, given = await list_models(client), self._settings.model
        given = None if is_baseline and offered and given not in offered else given
        recorded = next(iter(self._requests.values())).load().body.get("model")
        target = Target(endpoint, given or (recorded if recorded in offered or len(offered) != 1 else None))
        session = await stack.enter_async_context(open_session(target, self._settings, kind="replay", client=client))
        folder, now = self._out / BASELINE_FOLDER if is_baseline else self._out, session.info
        if is_run_folder(folder):
            then = open_run(folder).info
            if (then.endpoint, then.model, then.server_version) != (now.endpoint, now.model, now.server_version):
                raise SwarmError(f"{folder} holds the replies of another server or model. Give --out a new folder.")
        return session, folder, [] if given else offered

    def _record(self, stack: AsyncExitStack, session: Session, folder: Path, models: list[str]) -> _Server:
        endpoint, segment = session.client.endpoint, folder / layout.SEGMENTS_FOLDER / f"{len(segments_of(folder)):06}"
        path = segment if is_run_folder(folder) else folder
        writer = stack.enter_context(RunWriter(path, session.info, endpoint.secrets))
        private_folder(folder, layout.OWN_NAMES)
        answers = self._after if folder == self._out else self._before
        return _Server(session, writer, folder, models, answers, Outage(Target(endpoint)))

    async def _work(self, server: _Server, queue: Iterator[str], on_reply: Callable[[], object]) -> None:
        for name in queue:
            recorded = self._requests[name]
            server.answers[name] = await server.answer(name, recorded.load(), recorded.judged.attempt.step)
            on_reply()
            if self._stop_if_plain():
                return

    def _stop_if_plain(self) -> bool:
        replies, _ = self.progress
        if not self._settings.early_stop or replies < self._next_look:
            return False
        self._next_look = replies + replies // 20
        comparison = Comparison(self.sample, self._before, self._after)
        is_plain = len(comparison.pairs) >= _FEWEST_TO_STOP_EARLY and comparison.estimate.verdict != "inconclusive"
        for worker in self._workers if is_plain else ():
            worker.cancel()
        return is_plain
