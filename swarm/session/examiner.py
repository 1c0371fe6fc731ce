"""Gather the evidence for replies as they arrive, record them and judge them."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Self

from msgspec.structs import replace

from swarm.diagnose.calls import undelivered
from swarm.diagnose.verdicts import PROMPT_TAIL_TOKENS, JudgedAttempt, judge_attempt
from swarm.diagnose.vocabulary import INFRASTRUCTURE
from swarm.formats import Format, reader_of
from swarm.formats.detection import detect_format
from swarm.formats.tokenizer import Decoder
from swarm.record import Attempt, RunWriter
from swarm.wire import Api, Exchange, ReceivedCall, Reply, assemble, read_terms
from swarm.wire.apis import AGENT_APIS, CHAT
from swarm.wire.client import Client
from swarm.wire.documents import Json, encode, parse, with_fields
from swarm.wire.redaction import redact_text
from swarm.wire.secrets import REDACTED
from swarm.wire.token_sources import DEFAULT_SOURCE, TokenSource
from swarm.wire.token_sources.asking import TokenAsker
from swarm.wire.token_sources.base import RawText
from swarm.wire.transfer import Transfer

_PROMPT_TAIL_CHARACTERS = 80
# Closing the thinking and ending the turn takes fewer tokens than this, and any call takes more.
_FEWEST_TOKENS_OF_A_CALL = 9


class Examiner:
    """Judges live exchanges. Without a `decoder` it asks the server to decode tokens.

    Where a reply cannot bring its raw tokens, a failed request is replayed up to `replays` times in a way that does.
    """

    def __init__(
        self,
        client: Client,
        *,
        writer: RunWriter | None = None,
        decoder: Decoder | None = None,
        format: Format | None = None,
        source: TokenSource | None = None,
        replays: int = 0,
    ) -> None:
        self._client, self._writer, self._decoder, self.replays = client, writer, decoder, replays
        self.format = format
        self.source = source or DEFAULT_SOURCE(client)
        self.asker = TokenAsker(type(self.source))
        self.replays_made = 0

    def using(self, client: Client, format: Format | None) -> Self:
        """A view for one request of the proxy, with its client's key and its model's format."""
        view = copy.copy(self)
        view._client, view.source, view.format = client, self.source.using(client), format
        return view

    def use(self, source: TokenSource) -> None:
        """Get raw tokens from this source from now on."""
        self.source = source
        self.asker.use(source)

    async def send(self, api: Api, body: bytes, *, token_ids: bool = True, model: str = "") -> Transfer:
        """Send a request. With `token_ids` it asks for raw tokens, unless the server has refused that."""
        if not (token_ids and self.source.has_tokens_for(body)):
            return await self._transfer(api, body)
        return await self.asker.send(
            api,
            lambda fields: self._transfer(api, with_fields(body, fields)),
            lambda sent: sent.result().response,
            model,
        )

    async def examine(self, exchange: Exchange, agent: str = "agent", step: int = 0, retry: int = 0) -> JudgedAttempt:
        """Judge one exchange, and record it if there is a writer."""
        attempt = new_attempt(exchange, agent, step, retry)
        try:
            return await self.judge(attempt, exchange)
        finally:
            # A finished attempt is kept even if we are cancelled while its evidence is gathered.
            if self._writer:
                self._writer.add(attempt, exchange)

    async def judge(self, attempt: Attempt, exchange: Exchange) -> JudgedAttempt:
        """Gather an attempt's evidence, and judge it. The result is fit to show: record `attempt` itself."""
        await self.gather(attempt, exchange)
        if secrets := self._client.endpoint.secrets:
            attempt = _without_secrets(attempt, secrets)
        return JudgedAttempt(attempt, judge_attempt(attempt, self.format))

    async def gather(self, attempt: Attempt, exchange: Exchange) -> None:
        """Fill in an attempt's raw output and the end of its prompt, as far as the server tells."""
        await self._decode_evidence(attempt, exchange)
        needs_replay = attempt.generated is None and self.may_replay(exchange)
        if needs_replay and (twin := await self._failing_replay(attempt, exchange)):
            attempt.generated, attempt.prompt_tail, attempt.replayed = twin.generated, twin.prompt_tail, True

    def may_replay(self, exchange: Exchange) -> bool:
        if not self.replays or exchange.api not in AGENT_APIS:
            return False
        source = self.source
        brings_tokens = source.asking(AGENT_APIS[exchange.api]) and source.has_tokens_for(exchange.request)
        return source.replays_unparsed or not brings_tokens

    async def decode(self, token_ids: Sequence[int], model: str | None = None) -> str | None:
        """The text of tokens, markers included, or None if nothing can decode them."""
        return self._decoder(token_ids) if self._decoder else await self.source.decode(token_ids, model)

    async def _transfer(self, api: Api, body: bytes) -> Transfer:
        return await self.source.deliver(lambda: self._client.transfer(api, body))

    async def _decode_evidence(self, attempt: Attempt, exchange: Exchange) -> None:
        reply = attempt.reply
        if reply.cut is not None or reply.error is not None:
            return
        if token_ids := self.source.token_ids(exchange, reply):
            attempt.generated = await self.decode(token_ids, reply.model)
        elif written := await self.source.written(exchange, reply):
            _take_text(attempt, written)
        if self._needs_prompt_tail(attempt) and (tail := reply.last_prompt_tokens(PROMPT_TAIL_TOKENS)):
            attempt.prompt_tail = await self.decode(tail, reply.model)

    def _needs_prompt_tail(self, attempt: Attempt) -> bool:
        """Whether something was lost, and only the prompt can tell that it was an answer and no draft in thinking."""
        reply, generated = attempt.reply, attempt.generated
        if not reply.has_answer:
            return True
        if reply.reasoning or not generated or not (format := self.format or detect_format(reply.model, generated)):
            return False
        written = reader_of(format).read(generated)
        return not written.closed_thinking and bool(
            written.text_after_calls.strip() or undelivered(written.calls, reply.calls)
        )

    async def _failing_replay(self, attempt: Attempt, exchange: Exchange) -> Attempt | None:
        """A replay of the same prompt that failed in the same way, with its raw tokens."""
        reply, verdict = attempt.reply, judge_attempt(attempt, self.format)
        if verdict.cause != "unknown" or verdict.symptom in INFRASTRUCTURE:
            return None
        request = parse(exchange.request)
        if not (as_chat := request if exchange.api == CHAT.name else AGENT_APIS[exchange.api].as_chat(request)):
            return None
        hides_output = await self._hides_output(exchange, reply)
        for _ in range(self.replays):
            self.replays_made += 1
            # A replay that goes past the parser cannot repeat a loss by the parser.
            twin = None if hides_output else await self._replay_unparsed(as_chat, attempt)
            twin = twin or await self._replay(as_chat)
            if twin is None or twin.generated is None or twin.reply.usage.prompt_tokens != reply.usage.prompt_tokens:
                return None
            found = judge_attempt(twin, self.format).symptom
            if found in INFRASTRUCTURE:
                return None
            if found == verdict.symptom and await self._hides_output(twin.exchange(), twin.reply) == hides_output:
                return twin
        return None

    async def _replay(self, request: Json) -> Attempt | None:
        if not self.asker.fields(CHAT.name, model := str(request.get("model"))):
            return None
        if not self.source.has_tokens_for(encode(request)):
            request = {name: value for name, value in request.items() if name not in ("stream", "stream_options")}
        again = (await self.send(CHAT.name, encode(request), model=model)).result()
        twin = new_attempt(again)
        await self._decode_evidence(twin, again)
        return twin

    async def _replay_unparsed(self, request: Json, failed: Attempt) -> Attempt | None:
        if not (replay := await self.source.replay_unparsed(request)):
            return None
        reply, written = replay
        _take_text(twin := Attempt(reply=reply, terms=failed.terms), written)
        return twin

    async def _hides_output(self, exchange: Exchange | None, reply: Reply) -> bool | None:
        """Whether more was billed than arrived. It keeps a real stop from being taken for a lost call."""
        if exchange is None:
            return False  # A replay that went past the parsers has no exchange, and loses nothing.
        arrived = await self.source.count_arrived(exchange, reply)
        if arrived is None or reply.usage.completion_tokens is None:
            return None
        return reply.usage.completion_tokens - arrived >= _FEWEST_TOKENS_OF_A_CALL


def _without_secrets(attempt: Attempt, secrets: tuple[str, ...]) -> Attempt:
    """A model may repeat the key. It goes from the reply and the raw tokens alike, so that they still agree."""

    def clean(text: str, *, is_error: bool = False) -> str:
        return cleaned if REDACTED in (cleaned := redact_text(text, secrets, is_error=is_error)) else text

    def clean_calls(calls: list[ReceivedCall]) -> list[ReceivedCall]:
        return [replace(call, name=clean(call.name), arguments=clean(call.arguments)) for call in calls]

    sent, error = attempt.reply, attempt.reply.server_error
    reply = replace(
        sent,
        reasoning=clean(sent.reasoning),
        text=clean(sent.text),
        final_text=sent.final_text and clean(sent.final_text),
        error=sent.error and clean(sent.error, is_error=True),
        server_error=error and replace(error, message=clean(error.message, is_error=True)),
        calls=clean_calls(sent.calls),
        other_accounts={name: clean_calls(calls) for name, calls in sent.other_accounts.items()},
    )
    generated, tail = (text and clean(text) for text in (attempt.generated, attempt.prompt_tail))
    is_clean = (reply, generated, tail) == (sent, attempt.generated, attempt.prompt_tail)
    return attempt if is_clean else dataclasses.replace(attempt, reply=reply, generated=generated, prompt_tail=tail)


def _take_text(attempt: Attempt, written: RawText) -> None:
    attempt.generated = written.generated
    attempt.prompt_tail = written.prompt and written.prompt[-_PROMPT_TAIL_CHARACTERS:]


def new_attempt(exchange: Exchange, agent: str = "agent", step: int = 0, retry: int = 0) -> Attempt:
    """An exchange as an attempt, with no evidence yet."""
    return Attempt(
        reply=assemble(exchange),
        agent=agent,
        step=step,
        retry=retry,
        started=exchange.started,
        ended=exchange.ended,
        terms=read_terms(exchange),
        exchange=lambda: exchange,
    )
