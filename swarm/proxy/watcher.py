"""Judge each reply that passed through the proxy, without holding one up.

A reply waits in memory only for the server to decode its raw tokens. When too many wait, the next is judged at once
without them, so a slow server costs no reply. Judging shares the event loop with the traffic, which therefore cannot
outrun it. Replies must never queue for a lock: asyncio lets one waiter through at each turn of the loop, and under load
a turn ends many requests.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from swarm.diagnose import judge_attempt
from swarm.proxy.hooks import Hooks
from swarm.proxy.router import Router
from swarm.proxy.transfer import LARGE_BYTES
from swarm.repairs.flow import Flow, Try
from swarm.repairs.settings import ProxySettings
from swarm.wire.redaction import redact_text

_log = logging.getLogger(__name__)

# At the end, for the last decodings.
_PATIENCE_SECONDS = 5
_DECODING_SECONDS = 30
_REPLAYING_SECONDS = 600
_LEARNING_SECONDS = 5
_MOST_WAITING = 1024
_MOST_WAITING_BYTES = 32 * 2**20
_DECODINGS_AT_ONCE = 64
_COMPRESSED = "Some replies cannot be judged, since the server compresses them unasked."


@dataclass(eq=False)
class _DecodingQueue:
    """The replies that wait for `/detokenize`."""

    turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_DECODINGS_AT_ONCE))
    replies: int = 0
    size: int = 0


class ReplyWatcher:
    """Gives each of its `listeners` every flow, with the verdicts on its tries and with its delivery."""

    def __init__(
        self,
        router: Router,
        settings: ProxySettings,
        hooks: Hooks,
        counters: Counter[str],
        *,
        recording: bool = False,
    ) -> None:
        self.listeners: list[Callable[[Flow], None]] = [hooks.on_flow]
        self._router, self._settings, self._hooks, self._counters = router, settings, hooks, counters
        asks_for_tokens = settings.asks_for_tokens(recording=recording)
        self._examines_all = asks_for_tokens or recording
        self._replays = settings.replays if asks_for_tokens else 0
        # Failures have a queue of their own: their causes depend on the decoding, and healthy replies outnumber them.
        self._healthy, self._failed = _DecodingQueue(), _DecodingQueue()
        self._waiting: dict[Flow, tuple[_DecodingQueue, asyncio.Task[None]]] = {}
        self._thread = ThreadPoolExecutor(1)
        self._in_thread: set[asyncio.Future[None]] = set()
        self._taken = 0

    def add(self, flow: Flow) -> None:
        """Take a flow that has ended."""
        if not flow.tries:
            if not flow.counters["clients_left"]:
                self._count("replies_not_judged", _COMPRESSED)
            return
        self._taken += len(flow.tries)
        # The client gets the end of its reply first.
        asyncio.get_running_loop().call_soon(self._in_order, flow, self._judge_and_place, self._admit)

    async def close(self) -> None:
        """Judge what is left. Cancelling this skips the wait for the server, not the judging."""
        try:
            await asyncio.sleep(0)
            await self._thread_is_idle()
            if self._waiting:
                await asyncio.wait([task for _, task in self._waiting.values()], timeout=_PATIENCE_SECONDS)
        finally:
            tasks = [task for _, task in self._waiting.values()]
            for task in tasks:
                task.cancel()
            for flow in list(self._waiting):
                self._release(flow)
            self._thread.shutdown()
            self._finish()
        await asyncio.gather(*tasks, self._thread_is_idle(), return_exceptions=True)

    def _place(self, flow: Flow) -> None:
        """Sees flows in the order in which they ended, judged without the evidence that is still to come."""

    def _keep(self, flow: Flow) -> None:
        """Sees each flow before the listeners do."""

    def _finish(self) -> None:
        """Runs once every flow is judged."""

    def _tell(self, flow: Flow) -> None:
        for listener in self.listeners:
            # A listener that raises must not stop the others.
            asyncio.get_running_loop().call_soon(listener, flow)

    def _in_order(self, flow: Flow, work: Callable[[Flow], None], then: Callable[[Flow], None]) -> None:
        """Work on a large flow runs in a thread, and so does all other work that comes meanwhile."""

        def go_on(error: BaseException | None) -> None:
            if error is None:
                then(flow)
            else:
                reason = self._reason(error, flow)
                self._count("replies_not_judged", f"Some replies cannot be judged, and traffic goes on. {reason}")

        if self._in_thread or _size(flow) > LARGE_BYTES:
            self._in_thread.add(done := asyncio.get_running_loop().run_in_executor(self._thread, work, flow))
            done.add_done_callback(self._in_thread.discard)
            done.add_done_callback(lambda done: go_on(done.exception()))
            return
        try:
            work(flow)
        except Exception as error:  # one odd request must not take the agents down
            go_on(error)
        else:
            go_on(None)

    async def _thread_is_idle(self) -> None:
        while self._in_thread:
            await asyncio.wait(self._in_thread)

    def _judge_and_place(self, flow: Flow) -> None:
        _judge(flow)
        self._place(flow)

    def _judge_and_keep(self, flow: Flow) -> None:
        _judge(flow)
        self._keep(flow)

    def _admit(self, flow: Flow) -> None:
        has_failed = any(judged.verdict.symptom != "ok" for judged in flow.attempts)
        queue = self._failed if has_failed else self._healthy
        is_full = queue.replies >= _MOST_WAITING or (queue.replies and queue.size + _size(flow) > _MOST_WAITING_BYTES)
        if is_full or not any(map(self._lacks_evidence, flow.tries)):
            self._in_order(flow, self._judge_and_keep, self._tell)
            return
        queue.replies += 1
        queue.size += _size(flow)
        self._waiting[flow] = queue, asyncio.create_task(self._wait_for_server(flow, queue))

    def _lacks_evidence(self, sent: Try) -> bool:
        # Tokens that a client asked for are worth a request to the server only after a failure.
        has_failed = sent.verdict is not None and sent.verdict.symptom != "ok"
        is_wanted = self._examines_all or (has_failed and bool(sent.attempt.reply.token_ids))
        return is_wanted and sent.attempt.generated is None and not (sent.is_examined and not self._replays)

    async def _wait_for_server(self, flow: Flow, queue: _DecodingQueue) -> None:
        try:
            identity, examiner = self._router.upstream_of(flow).identity, flow.examiner
            await identity.answered()
            examiner.source, examiner.replays = identity.source.using(examiner.source.client), self._replays
            examiner.format = flow.server.formats.settled(flow.model)
            for sent in filter(self._lacks_evidence, flow.tries):
                patience = _REPLAYING_SECONDS if examiner.may_replay(sent.exchange) else _DECODING_SECONDS
                with suppress(TimeoutError):
                    async with asyncio.timeout(patience), queue.turns:
                        await examiner.gather(sent.attempt, sent.exchange)
                if sent.attempt.generated is not None:
                    sent.verdict = None
                    wait = _LEARNING_SECONDS if queue is self._failed else 0
                    await flow.server.formats.get(flow.model, examiner.source, wait=wait)
        finally:
            if flow in self._waiting:
                self._release(flow)

    def _release(self, flow: Flow) -> None:
        queue, _ = self._waiting.pop(flow)
        queue.replies -= 1
        queue.size -= _size(flow)
        self._in_order(flow, self._judge_and_keep, self._tell)

    def _reason(self, error: BaseException, flow: Flow) -> str:
        return redact_text(str(error), (*self._router.secrets, *flow.secrets), is_error=True)

    def _count(self, counter: str, warning: str) -> None:
        if not self._counters[counter]:
            _log.warning("%s", warning)
        self._counters[counter] += 1


def _judge(flow: Flow) -> None:
    for sent in flow.tries:
        sent.verdict = sent.verdict or judge_attempt(sent.attempt, flow.server.formats.settled(flow.model))
    flow.tries[0].attempt.delivery = flow.delivery()


def _size(flow: Flow) -> int:
    return sum(len(sent.exchange.request) + len(sent.exchange.response) for sent in flow.tries)
