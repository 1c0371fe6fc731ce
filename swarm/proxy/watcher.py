"""Judge each reply that passed through the proxy, without holding one up.

A reply waits in memory only for the server to decode its raw tokens. When too many wait, the next is judged at once
without them, so a slow server costs no reply. Judging shares the event loop with the traffic, which therefore cannot
outrun it. Replies must never queue for a lock: asyncio lets one waiter through at each turn of the loop, and under load
a turn ends many requests.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from swarm.diagnose import JudgedAttempt, judge, judge_attempt
from swarm.diagnose.examiner import Examiner, new_attempt
from swarm.proxy.hooks import Hooks
from swarm.proxy.sighting import Sighting
from swarm.record import Attempt
from swarm.repairs.settings import ProxySettings
from swarm.wire import Exchange
from swarm.wire.client import Client
from swarm.wire.documents import Json, parse
from swarm.wire.endpoint import redact
from swarm.wire.token_sources.identity import ServerIdentity

# At the end, for the last decodings.
_PATIENCE_SECONDS = 5
_DECODING_SECONDS = 30
_REPLAYING_SECONDS = 600
_LANE_REPLIES = 1024
_LANE_BYTES = 32 * 2**20
_DECODINGS_AT_ONCE = 64


@dataclass(eq=False, kw_only=True)
class Passed:
    """A reply that has ended and has no verdict yet. The fields are those of `Sighting`."""

    exchange: Exchange
    secrets: tuple[str, ...]
    repairs: tuple[str, ...]
    recovered: bool
    tried_again: bool
    """The proxy itself sent the request once more after this reply."""
    model: str = ""

    @property
    def size(self) -> int:
        return len(self.exchange.request) + len(self.exchange.response)


@dataclass(eq=False)
class _Lane:
    """A bounded queue before `/detokenize`."""

    turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_DECODINGS_AT_ONCE))
    replies: int = 0
    size: int = 0


class ReplyWatcher:
    """Gives each of its `listeners` every reply with its verdict."""

    def __init__(
        self,
        client: Client,
        settings: ProxySettings,
        hooks: Hooks,
        counters: Counter[str],
        identity: ServerIdentity | None = None,
        *,
        recording: bool = False,
    ) -> None:
        self.listeners: list[Callable[[Sighting], None]] = [hooks.on_reply]
        self._client, self._settings, self._hooks, self._counters = client, settings, hooks, counters
        asks_for_tokens = settings.asks_for_tokens(recording=recording)
        self._examines_all = asks_for_tokens or recording
        replays = settings.replays if asks_for_tokens else 0
        self._examiner = Examiner(client, decoder=hooks.decoder, dialect=settings.chosen_dialect, replays=replays)
        self._identity = identity or ServerIdentity(client)
        self._identity.listeners.append(self._examiner.use)
        # Failures have a lane of their own: their causes depend on the decoding, and healthy replies outnumber them.
        self._healthy, self._failed = _Lane(), _Lane()
        self._waiting: dict[Passed, tuple[Attempt, _Lane, asyncio.Task[None]]] = {}
        self._taken = 0

    def add(
        self,
        exchange: Exchange,
        client_secrets: tuple[str, ...],
        *,
        recovered: bool = False,
        tried_again: bool = False,
        repairs: tuple[str, ...] = (),
        request: Json | None = None,
    ) -> None:
        """Take an exchange that has ended. `request` is its body, if the caller has parsed that already."""
        self._taken += 1
        passed = Passed(
            exchange=exchange, secrets=client_secrets, repairs=repairs, recovered=recovered, tried_again=tried_again
        )
        # The client gets the end of its reply first.
        asyncio.get_running_loop().call_soon(self._take, passed, request)

    def pass_over(self, reason: str) -> None:
        """Count a reply that cannot be judged."""
        self._count("replies_not_judged", f"Some replies cannot be judged, and traffic goes on. {reason}")

    async def close(self) -> None:
        """Judge what is left. Cancelling this skips the wait for the server, not the judging."""
        try:
            await asyncio.sleep(0)
            if self._waiting:
                await asyncio.wait([task for *_, task in self._waiting.values()], timeout=_PATIENCE_SECONDS)
        finally:
            tasks = [task for *_, task in self._waiting.values()]
            for task in tasks:
                task.cancel()
            for passed in list(self._waiting):
                self._release(passed)
            self._finish()
        await asyncio.gather(*tasks, self._identity.close(), return_exceptions=True)

    def _place(self, passed: Passed, attempt: Attempt, request: Json, symptom: str) -> None:
        """Sees replies in the order in which they ended, each with the symptom that shows without raw tokens."""

    def _keep(self, sighting: Sighting) -> None:
        """Sees each reply before the listeners do."""

    def _finish(self) -> None:
        """Runs once every reply is judged."""

    def _take(self, passed: Passed, request: Json | None) -> None:
        with self._guarded(passed):
            attempt = new_attempt(passed.exchange)
            request = parse(passed.exchange.request) if request is None else request
            passed.model = str(request.get("model") or "")
            if not (self._examines_all or attempt.reply.token_ids):
                self._judge(passed, attempt)
                return
            symptom = judge(attempt.reply).symptom
            self._place(passed, attempt, request, symptom)
            self._admit(passed, attempt, self._healthy if symptom == "ok" else self._failed)

    def _admit(self, passed: Passed, attempt: Attempt, lane: _Lane) -> None:
        is_full = lane.replies >= _LANE_REPLIES or (lane.replies and lane.size + passed.size > _LANE_BYTES)
        # Tokens that a client or a repair asked for are worth a request to the server only after a failure.
        if is_full or (lane is self._healthy and not self._examines_all):
            self._judge(passed, attempt)
            return
        self._identity.ask()
        lane.replies += 1
        lane.size += passed.size
        self._waiting[passed] = attempt, lane, asyncio.create_task(self._wait_for_server(passed, attempt, lane))

    async def _wait_for_server(self, passed: Passed, attempt: Attempt, lane: _Lane) -> None:
        try:
            await self._identity.answered()
            patience = _REPLAYING_SECONDS if self._examiner.may_replay(passed.exchange) else _DECODING_SECONDS
            with suppress(TimeoutError):
                async with asyncio.timeout(patience), lane.turns:
                    await self._examiner.gather(attempt, passed.exchange)
        finally:
            if passed in self._waiting:
                self._release(passed)

    def _release(self, passed: Passed) -> None:
        attempt, lane, _ = self._waiting.pop(passed)
        lane.replies -= 1
        lane.size -= passed.size
        with self._guarded(passed):
            self._judge(passed, attempt)

    def _judge(self, passed: Passed, attempt: Attempt) -> None:
        verdict = judge_attempt(attempt, self._examiner.dialect)
        sighting = Sighting(
            judged=JudgedAttempt(attempt, verdict),
            exchange=passed.exchange,
            model=passed.model,
            repairs=passed.repairs,
            recovered=passed.recovered and verdict.symptom != "ok",
            secrets=passed.secrets,
        )
        self._keep(sighting)
        for listener in self.listeners:
            # A listener that raises must not stop the others.
            asyncio.get_running_loop().call_soon(listener, sighting)

    @contextmanager
    def _guarded(self, passed: Passed) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # one odd request must not take the agents down
            self.pass_over(self._reason(error, passed.secrets))

    def _reason(self, error: Exception, secrets: tuple[str, ...]) -> str:
        return redact(str(error).encode(errors="replace"), (*self._client.endpoint.secrets, *secrets)).decode()

    def _count(self, counter: str, warning: str) -> None:
        self._counters[counter] += 1
        if self._counters[counter] == 1:
            self._hooks.warn(warning)
