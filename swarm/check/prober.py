"""Send probes to one server, and gather the evidence for their replies."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from replay_formats import ReplayFormat, RequestOptions
from replay_formats.conversation import ReasoningField
from swarm.check import prompts
from swarm.check.budget import MAX_REQUESTS, MeteredClient, RequestsSpent
from swarm.check.grading import THROTTLED
from swarm.check.probe import PlannedProbe, SentProbe
from swarm.diagnose import JudgedAttempt, judge_attempt
from swarm.formats import FORMATS, Format, FormatRefused, reader_of
from swarm.formats.detection import detect_format
from swarm.formats.server import learn_from_server
from swarm.session.examiner import Examiner, new_attempt
from swarm.wire import Exchange
from swarm.wire.apis import AgentApi
from swarm.wire.documents import Json, encode

PLAIN_QUESTION = PlannedProbe(prompts.QUESTION, options=RequestOptions(model=None))
_OPENING_TRIES = 3
_LONGEST_WAIT_SECONDS = 10
_SILENCES_TO_GIVE_UP = 3


@dataclass
class Prober:
    """Remembers all that it sent."""

    client: MeteredClient
    examiner: Examiner
    model: str
    max_tokens: int
    on_reply: Callable[[int], None]
    sent: list[SentProbe] = field(default_factory=list)
    _limit_fields: dict[str, str] = field(default_factory=dict)
    _examined: int = 0

    async def open(self, api: AgentApi) -> list[SentProbe]:
        """Ask a plain question until `api` answers it, or clearly will not. Gives the tries that count."""
        tries = []
        for _ in range(_OPENING_TRIES):
            sent = await self._send(api, PLAIN_QUESTION)
            if self._adapt(api, sent):
                self.sent.remove(sent)
                continue
            tries.append(sent)
            status = sent.exchange.status
            if sent.answered or sent.exchange.timed_out or not (status in (None, *THROTTLED) or (status or 0) >= 500):
                break
            await asyncio.sleep(min(sent.exchange.retry_after or 0, _LONGEST_WAIT_SECONDS))
        return tries or [sent]

    async def send(self, api: AgentApi, probe: PlannedProbe) -> SentProbe:
        latest = [sent.exchange for sent in self.sent[-_SILENCES_TO_GIVE_UP:]]
        if len(latest) == _SILENCES_TO_GIVE_UP and all(each.timed_out or not each.status for each in latest):
            return _unsent(probe, api, "the server had stopped answering")
        try:
            return await self._send(api, probe)
        except RequestsSpent:
            return _unsent(probe, api, f"the {MAX_REQUESTS} requests were spent")

    def body(self, api: AgentApi, probe: PlannedProbe) -> Json:
        body = api.build_body(probe.conversation, ReplayFormat(ids=probe.ids), replace(probe.options, model=self.model))
        return body | {self._limit_fields.get(api.name, api.limit_fields[0]): self.max_tokens}

    async def examine(self) -> None:
        """Judge what was sent since the last time, now with its raw tokens."""
        fresh, self._examined = self.sent[self._examined :], len(self.sent)
        with_tokens = [sent for sent in fresh if self.examiner.source.token_ids(sent.exchange, sent.reply)]
        await asyncio.gather(*map(self._examine, with_tokens))
        # A replay takes several requests, so these come last, and one by one.
        for sent in fresh:
            if sent not in with_tokens:
                await self._examine(sent)
        # A reply without a call may not tell its family, so one with a call speaks for all.
        detected = ((detect_format(self.model, text), text) for text in self._generated)
        with_calls = (format for format, text in detected if format and reader_of(format).read(text).calls)
        if found := self.examiner.format or next(with_calls, None):
            self._judge_by(found)

    async def learn_format(self) -> None:
        """If it fails, or the requests run out, the format stays unknown."""
        with suppress(FormatRefused):
            self._judge_by(await learn_from_server(self.examiner.source, self.model))

    @property
    def format(self) -> Format | None:
        """The model's family, as far as it is known."""
        return self.examiner.format or detect_format(self.model, next(iter(self._generated), None))

    @property
    def has_raw_tokens(self) -> bool:
        return bool(self._generated)

    @property
    def calls_arrive(self) -> bool:
        return any(sent.reply.calls for sent in self.sent)

    def native_id(self, api: AgentApi) -> str:
        """The id that the server gave a first call."""
        healthy = (sent.reply for sent in self.sent if sent.api is api and sent.verdict.symptom == "ok")
        firsts = (reply.calls[0] for reply in healthy if reply.calls)
        # Nine letters and digits suit the strictest of the other families, which is Mistral's.
        made_up = f"functions.{prompts.READ}:0" if self.format is FORMATS["kimi-k2"] else "a7Bc3De90"
        return next((call.id for call in firsts if call.id and call.name == prompts.READ), made_up)

    def reasoning_field(self, api: AgentApi) -> ReasoningField | None:
        """Where the server puts reasoning, if it has shown any."""
        for sent in self.sent:
            if sent.api is api and sent.reply.reasoning.strip():
                return "reasoning_content" if sent.reply.reasoning_field == "reasoning_content" else "reasoning"
        return None

    @property
    def _generated(self) -> list[str]:
        return [text for sent in self.sent if (text := sent.judged.attempt.generated)]

    def _judge_by(self, format: Format) -> None:
        self.examiner.format = format
        for sent in self.sent:
            attempt = sent.judged.attempt
            sent.judged = JudgedAttempt(attempt, judge_attempt(attempt, format))
            if attempt.generated and not attempt.replayed:
                written = reader_of(format).read(attempt.generated, attempt.prompt_tail)
                sent.written = written if len(written.calls) == len(attempt.reply.calls) else None

    async def _send(self, api: AgentApi, probe: PlannedProbe) -> SentProbe:
        exchange = (await self.examiner.send(api.name, encode(self.body(api, probe)), model=self.model)).result()
        was_slow = exchange.ended - exchange.started >= self.client.longest_reply
        self.sent.append(sent := SentProbe(probe, api, exchange, _judged(exchange), was_slow=was_slow))
        self.on_reply(self.client.requests)
        return sent

    def _adapt(self, api: AgentApi, sent: SentProbe) -> bool:
        """Whether the server objected to our token limit, and the next request will suit it better."""
        error = sent.reply.error or ""
        if sent.verdict.cause == "context_full" and self.max_tokens > 1:
            self.max_tokens = max(1, self.max_tokens // 4)
            return True
        wanted = next((name for name in api.limit_fields[1:] if name in error), None)
        if wanted and api.name not in self._limit_fields:
            self._limit_fields[api.name] = wanted
            return True
        return False

    async def _examine(self, sent: SentProbe) -> None:
        with suppress(RequestsSpent):
            sent.judged = await self.examiner.judge(sent.judged.attempt, sent.exchange)


def _judged(exchange: Exchange) -> JudgedAttempt:
    attempt = new_attempt(exchange)
    return JudgedAttempt(attempt, judge_attempt(attempt))


def _unsent(probe: PlannedProbe, api: AgentApi, reason: str) -> SentProbe:
    exchange = Exchange(api=api.name, request=b"", fault=reason)
    return SentProbe(probe, api, exchange, _judged(exchange), unsent=reason)
