"""The server under test: each replay is sent, recorded and judged."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, groupby

from swarm.diagnose import INFRASTRUCTURE, JudgedAttempt
from swarm.diagnose.examiner import Examiner, new_attempt
from swarm.errors import SwarmError
from swarm.isolate.background import BackgroundLoad
from swarm.isolate.bypass import RawReader
from swarm.isolate.request import RawRequest
from swarm.isolate.trials import REFUSALS, ReplayArm
from swarm.proxy.server import serve_proxy
from swarm.record import RunWriter
from swarm.session.setup_check import SetupCheck, overflow_advice
from swarm.wire import Endpoint, Exchange
from swarm.wire.apis import AGENT_APIS
from swarm.wire.client import Client

_AT_ONCE_UNDER_LOAD = 4
# The server counts as gone after this many errors in a row, if they also span this long.
_ERRORS_IN_A_ROW = 8
_OUTAGE_SECONDS = 5.0
_LONGEST_PAUSE = 60.0


@dataclass(kw_only=True)
class Replayer:
    """A `Sampler` over HTTP."""

    client: Client
    examiner: Examiner
    writer: RunWriter
    setup: SetupCheck
    background: BackgroundLoad
    parallel: int = 1
    token_ids: bool = True
    """Whether to ask for raw tokens. It turns False if the server rejects the field."""
    check_engine: Callable[[], object] = lambda: None
    on_reply: Callable[[ReplayArm, JudgedAttempt], object] = lambda arm, sample: None
    load_request: RawRequest | None = None
    """What the background sends. None takes the request that is being replayed."""
    raw_reader: RawReader | None = None
    probes: int = 0
    """Requests that only ask about a prompt, or for a failure's raw tokens. They cost no budget."""
    extra_tries: int = 0
    """Requests that a proxy sent on its own."""
    _steps: Iterator[int] = field(default_factory=count)
    _errors: list[float] = field(default_factory=list)

    def width(self, arm: ReplayArm) -> int:
        return max(self.parallel, _AT_ONCE_UNDER_LOAD) if arm.loaded else self.parallel

    async def sample(self, arms: Sequence[ReplayArm]) -> list[JudgedAttempt]:
        samples: list[JudgedAttempt] = []
        for loaded, neighbours in groupby(arms, key=lambda arm: arm.loaded):
            group = list(neighbours)
            await self.background.play((self.load_request or group[0].request) if loaded else None)
            width = self.width(group[0]) if self.setup.answered else 1
            for start in range(0, len(group), width):
                batch = group[start : start + width]
                exchanges = await asyncio.gather(*(self._replay(arm) for arm in batch))
                samples += [await self._judge(arm, exchange) for arm, exchange in zip(batch, exchanges, strict=True)]
                await self._back_off(max(exchange.retry_after or 0 for exchange in exchanges))
        return samples

    async def probe(self, request: RawRequest) -> Exchange:
        await self.background.play(None)
        self.probes += 1
        return await self.examiner.source.with_token_names(await self._send(request))

    def as_sent(self, request: RawRequest) -> RawRequest:
        asks = self.token_ids and self.examiner.source.has_tokens_for(request.data)
        return request.with_fields(self.examiner.asker.fields(request.api)) if asks else request

    async def _replay(self, arm: ReplayArm) -> Exchange:
        if arm.proxy is None:
            return await self._send(arm.request)
        async with (
            serve_proxy(self.client.endpoint, arm.proxy, judge=False) as proxy,
            self.client.like(Endpoint(proxy.url, None)) as client,
        ):
            exchange = await client.send(arm.request.api, self.as_sent(arm.request).data)
        self.extra_tries += proxy.counters["recovery_continuations"] + proxy.counters["recovery_retries"]
        return exchange

    async def _send(self, request: RawRequest) -> Exchange:
        transfer = await self.examiner.send(request.api, request.data, token_ids=self.token_ids)
        self.token_ids &= not self.examiner.asker.refused
        return transfer.result()

    async def _judge(self, arm: ReplayArm, exchange: Exchange) -> JudgedAttempt:
        attempt, is_bypass = new_attempt(exchange, arm.name, next(self._steps)), exchange.api not in AGENT_APIS
        made = self.examiner.replays_made
        sample = await self.examiner.judge(attempt, exchange)
        self.probes += self.examiner.replays_made - made
        if is_bypass and self.raw_reader:
            sample = self.raw_reader.judge(sample)
        self.writer.add(attempt, exchange)
        # Hundreds of samples are kept, and each would hold the whole prompt twice.
        attempt.exchange, attempt.reply.prompt_token_json = lambda: None, b""
        self._watch(sample, is_chat=not is_bypass)
        self.on_reply(arm, sample)
        return sample

    def _watch(self, sample: JudgedAttempt, *, is_chat: bool) -> None:
        reply = sample.attempt.reply
        if not self.setup.answered and overflow_advice(reply):
            raise SwarmError(
                "The request does not fit the model's context. Lower its token limit, or use the server on which it "
                f"failed. The server said: {reply.error}"
            )
        if is_chat:
            self.setup.see(reply)
        if sample.verdict.symptom not in INFRASTRUCTURE:
            self._errors.clear()
        elif reply.status not in REFUSALS:
            self._note_error(sample.verdict.evidence)

    def _note_error(self, evidence: str) -> None:
        self.check_engine()
        self._errors.append(time.monotonic())
        if len(self._errors) >= _ERRORS_IN_A_ROW and self._errors[-1] - self._errors[0] >= _OUTAGE_SECONDS:
            raise SwarmError(
                f"{self.client.endpoint} failed {len(self._errors)} requests in a row. The last: {evidence}"
            )

    async def _back_off(self, retry_after: float) -> None:
        if self._errors:
            await asyncio.sleep(min(retry_after or min(0.02 * 2 ** len(self._errors), 2), _LONGEST_PAUSE))
