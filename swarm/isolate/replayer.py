"""The server under test: each replay is sent, recorded and judged."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, groupby

from swarm.diagnose import INFRASTRUCTURE, JudgedAttempt
from swarm.errors import SwarmError
from swarm.isolate.bypass import RawReader
from swarm.isolate.request import RawRequest
from swarm.isolate.trials import REFUSALS, ReplayArm
from swarm.proxy.server import serve_proxy
from swarm.session import Session, Target
from swarm.session.examiner import new_attempt
from swarm.wire import Endpoint, Exchange
from swarm.wire.apis import AGENT_APIS

_AT_ONCE_UNDER_LOAD = 4
# A refusal with another status is about the key, the route or the model. One inside a stream has status 200.
_ABOUT_THE_BODY = (200, 400, 422, 500)
# Time for new background streams to reach the server before the replay does, and for it to drop those that were ended.
_SETTLING_SECONDS = 0.1
# The server counts as gone after this many errors in a row, if they also span this long.
_ERRORS_IN_A_ROW = 8
_OUTAGE_SECONDS = 5.0
_LONGEST_PAUSE = 60.0


@dataclass
class Outage:
    """The errors that a server has given in a row."""

    target: Target
    times: list[float] = field(default_factory=list)

    def note(self, evidence: str) -> None:
        """Raises once the server counts as gone."""
        self.target.check()
        self.times.append(time.monotonic())
        if len(self.times) >= _ERRORS_IN_A_ROW and self.times[-1] - self.times[0] >= _OUTAGE_SECONDS:
            raise SwarmError(f"{self.target.endpoint} failed {len(self.times)} requests in a row: {evidence}")

    async def back_off(self, retry_after: float | None) -> None:
        if self.times:
            await asyncio.sleep(min(retry_after or 0.02 * min(2 ** len(self.times), 100), _LONGEST_PAUSE))


@dataclass
class BackgroundLoad:
    """Streams that keep the server busy, each with one request again and again. The replies are not judged."""

    session: Session
    streams: int
    sent: int = 0
    _running: list[asyncio.Task[None]] = field(default_factory=list)
    _request: RawRequest | None = None

    async def play(self, request: RawRequest | None) -> None:
        """Run the streams with this request from now on, or stop them."""
        if request == self._request:
            return
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
        self._request = request
        self._running = [asyncio.create_task(self._stream(request)) for _ in range(self.streams)] if request else []
        await asyncio.sleep(_SETTLING_SECONDS)

    async def _stream(self, request: RawRequest) -> None:
        while True:
            self.sent += 1
            exchange = await self.session.client.send(request.api, request.data)
            if exchange.status != 200 or exchange.fault:
                await asyncio.sleep(exchange.retry_after or 1)


@dataclass
class Replayer:
    """A `Sampler` over HTTP."""

    session: Session
    background: BackgroundLoad
    outage: Outage
    parallel: int
    on_reply: Callable[[ReplayArm, JudgedAttempt], object]
    load_request: RawRequest | None = None
    """What the background sends. None takes the request that is being replayed."""
    raw_reader: RawReader | None = None
    probes: int = 0
    """Requests that only ask about a prompt, or for a failure's raw tokens. They cost no budget."""
    extra_tries: int = 0
    """Requests that a proxy sent on its own."""
    _steps: Iterator[int] = field(default_factory=count)

    @property
    def token_ids(self) -> bool:
        """Whether raw tokens are asked for. It turns False if the server rejects the field."""
        return self.session.token_ids and not self.session.examiner.asker.refused

    def width(self, arm: ReplayArm) -> int:
        return max(self.parallel, _AT_ONCE_UNDER_LOAD) if arm.loaded else self.parallel

    async def sample(self, arms: Sequence[ReplayArm]) -> list[JudgedAttempt]:
        samples: list[JudgedAttempt] = []
        for loaded, neighbours in groupby(arms, key=lambda arm: arm.loaded):
            group = list(neighbours)
            await self.background.play((self.load_request or group[0].request) if loaded else None)
            width = self.width(group[0]) if self.session.setup.answered else 1
            for start in range(0, len(group), width):
                batch = group[start : start + width]
                exchanges = await asyncio.gather(*(self._replay(arm) for arm in batch))
                samples += [await self._judge(arm, exchange) for arm, exchange in zip(batch, exchanges, strict=True)]
                await self.outage.back_off(max(exchange.retry_after or 0 for exchange in exchanges))
        return samples

    async def probe(self, request: RawRequest) -> Exchange:
        await self.background.play(None)
        self.probes += 1
        return await self.session.examiner.source.with_token_names(await self._send(request))

    def as_sent(self, request: RawRequest) -> RawRequest:
        asks = self.token_ids and self.session.examiner.source.has_tokens_for(request.data)
        return request.with_fields(self.session.examiner.asker.fields(request.api)) if asks else request

    async def _replay(self, arm: ReplayArm) -> Exchange:
        if arm.proxy is None:
            return await self._send(arm.request)
        async with (
            serve_proxy(Endpoint(self.session.client.endpoint.url, None), arm.proxy, judge=False) as proxy,
            self.session.client.like(Endpoint(proxy.url, self.session.client.endpoint.key)) as client,
        ):
            exchange = await client.send(arm.request.api, self.as_sent(arm.request).data)
        self.extra_tries += proxy.counters["recovery_continuations"] + proxy.counters["recovery_retries"]
        return exchange

    async def _send(self, request: RawRequest) -> Exchange:
        transfer = await self.session.examiner.send(request.api, request.data, token_ids=self.token_ids)
        return transfer.result()

    async def _judge(self, arm: ReplayArm, exchange: Exchange) -> JudgedAttempt:
        attempt, examiner = new_attempt(exchange, arm.name, next(self._steps)), self.session.examiner
        made = examiner.replays_made
        sample = await examiner.judge(attempt, exchange)
        self.probes += examiner.replays_made - made
        if exchange.api not in AGENT_APIS and self.raw_reader:
            sample = self.raw_reader.judge(sample)
        assert self.session.writer
        self.session.writer.add(attempt, exchange)
        self._watch(sample, is_chat=exchange.api in AGENT_APIS)
        self.on_reply(arm, sample)
        return sample

    def _watch(self, sample: JudgedAttempt, *, is_chat: bool) -> None:
        reply = sample.attempt.reply
        if not self.session.setup.answered and sample.verdict.cause == "context_full" and reply.error:
            raise SwarmError(
                "The request does not fit the model's context. Lower its token limit, or use the server on which it "
                f"failed. The server said: {reply.error}"
            )
        if is_chat and not (sample.verdict.cause in REFUSALS and reply.status in _ABOUT_THE_BODY):
            self.session.setup.see(reply)
        if sample.verdict.symptom not in INFRASTRUCTURE:
            self.outage.times.clear()
        elif sample.verdict.cause not in REFUSALS:
            self.outage.note(sample.verdict.evidence)
