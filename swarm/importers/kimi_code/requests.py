"""Fold one agent's records into the requests that it made, with what came of each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec

from swarm.importers.kimi_code.failures import LoggedFailure
from swarm.importers.kimi_code.records import TORN, LoopEvent, Record, StoredMessage, Tokens, TurnError
from swarm.wire import ReceivedCall, Reply, Usage
from swarm.wire.messages import CHAT_FINISH_REASONS

NOT_KEPT = "[not kept in kimi-code's records]"


@dataclass
class LoggedRequest:
    number: int
    """Its place among the agent's requests."""
    record: Record
    ended: float
    step: int = 0
    retry: int = 0
    reply: Reply = field(default_factory=Reply)
    answered: bool = False
    """The CLI accepted the reply. Only then does it record usage."""
    failed: bool = False
    """Neither this nor `answered` holds for a request that was cancelled or is still running."""
    failure: LoggedFailure | None = None
    empty_calls: int = 0
    """Calls that were refused with `{}` for arguments, which is also how the CLI records broken JSON."""
    is_torn: bool = False
    """A line that cannot be read may have held its text, its call or the reason for its failure."""

    @property
    def is_in_doubt(self) -> bool:
        return self.is_torn and (self.answered or self.failed) and not (self.answered and self.reply.has_answer)


def read_requests(records: Iterable[Record]) -> Iterator[LoggedRequest]:
    """The requests, each as soon as no later record can change it. The CLI numbers attempts; this numbers steps."""
    step = retry = 0
    turn = None
    for request in _Fold().run(records):
        this_turn = request.record.turn_step.partition(".")[0] or turn
        if retry and this_turn != turn:
            step, retry = step + 1, 0
        request.step, request.retry, turn = step, retry, this_turn
        if request.answered:
            step, retry = step + 1, 0
        elif request.failed:
            retry += 1
        yield request


class _Fold:
    def __init__(self) -> None:
        self.open: dict[str, LoggedRequest] = {}
        """By kind, since a compaction can run beside the loop."""
        self.count = 0

    def run(self, records: Iterable[Record]) -> Iterator[LoggedRequest]:
        for record in records:
            if record.type == "llm.request":
                yield from self._begin(record)
            elif record.type == "usage.record":
                self._answer(record)
            elif record.type.startswith("full_compaction.") and (compaction := self.open.pop("compaction", None)):
                yield compaction
            elif request := self.open.get("loop"):
                _note(request, record)
                if record.type == "turn.ended":
                    yield self.open.pop("loop")
        yield from self.open.values()

    def _begin(self, record: Record) -> Iterator[LoggedRequest]:
        kind = "compaction" if record.kind == "compaction" else "loop"
        if kind == "compaction" and (last := self.open.get("loop")) and last.answered and last.reply.finish_reason:
            yield self.open.pop("loop")
        if previous := self.open.get(kind):
            if not (previous.answered or previous.failed) and previous.record.turn_step == record.turn_step:
                # Sent again within one step, which leaves no record of the failure.
                previous.failed, previous.ended = True, record.time
            yield previous
        self.open[kind] = LoggedRequest(self.count, record, record.time, reply=Reply(streamed=True, model=record.model))
        self.count += 1

    def _answer(self, record: Record) -> None:
        kind = "compaction" if record.usage_scope == "session" and "compaction" in self.open else "loop"
        if (request := self.open.get(kind)) and not (request.answered or request.failed):
            request.answered, request.ended = True, record.time
            request.reply.usage = _usage(record.usage or Tokens())
            if kind == "compaction":
                request.reply.text = NOT_KEPT


def _usage(tokens: Tokens) -> Usage:
    prompt = tokens.input_other + tokens.input_cache_read + tokens.input_cache_creation
    return Usage(prompt_tokens=prompt or None, completion_tokens=tokens.output or None)


def _note(request: LoggedRequest, record: Record) -> None:
    if record is TORN:
        request.is_torn = True
    elif record.type == "context.append_loop_event":
        _note_event(request, record.event, record.time)
    elif record.type == "turn.step.retrying" and not request.answered:
        request.failed = True
        request.failure = LoggedFailure(record.error_name, record.error_message, record.status_code)
    elif record.type == "turn.ended" and request.failed and isinstance(record.error, TurnError):
        request.failure = request.failure or LoggedFailure(record.error.name, record.error.message)


def _note_event(request: LoggedRequest, event: LoopEvent, time: float) -> None:
    reply = request.reply
    if event.type == "content.part":
        reply.reasoning += event.part.think
        reply.text += event.part.text
        reply.reasoning_field = event.part.reasoning_key or reply.reasoning_field
    elif event.type == "tool.call":
        reply.calls.append(ReceivedCall(event.tool_call_id, event.name, msgspec.json.encode(event.args or {}).decode()))
    elif event.type == "tool.result" and str(event.result.output).startswith("Invalid args"):
        if any(call.id == event.tool_call_id and call.arguments == "{}" for call in reply.calls):
            request.empty_calls += 1
    elif event.type == "step.end" and request.answered:
        reply.finish_reason, reply.id = event.raw_finish_reason or reply.finish_reason, event.message_id or reply.id
        if event.finish_reason not in ("error", "interrupted") and reply.finish_reason is None:
            reply.cut = "The stream had no finish reason. kimi-code accepted the reply."
    elif event.type == "step.end" and event.finish_reason == "error" and not request.failed:
        request.failed, request.ended = True, time


def raw_arguments(record: Record) -> Iterator[tuple[str, str]]:
    """Call ids with their arguments as they arrived. From 0.43 these are written when the turn ends."""
    if record.type == "agent.message.appended" and isinstance(record.message, StoredMessage) and record.message.message:
        yield from ((call.id, call.arguments) for call in record.message.message.tool_calls if call.arguments)


def final_reply(request: LoggedRequest) -> Reply:
    """The reply, as far as the records and the reason for its failure show it."""
    reply, failure = request.reply, request.failure
    if request.failed and failure is None:
        _explain_without_reason(reply)
    elif failure and failure.is_empty_reply:
        reply.finish_reason = failure.raw_finish_reason
        reply.reasoning = reply.reasoning or (NOT_KEPT if failure.had_thinking else "")
        if failure.finish_reason is None and reply.finish_reason is None:
            reply.cut = "The stream had no finish reason."
    elif failure and _broke_in_mid_stream(failure, reply):
        reply.cut = f"{failure.name}: {failure.message}"
    elif failure:
        reply.status, reply.error = failure.status, f"{failure.name}: {failure.message}"
    # The anthropic provider type records the words of the Messages API.
    reply.chat_finish_reason = CHAT_FINISH_REASONS.get(reply.finish_reason or "")
    reply.truncated = (reply.chat_finish_reason or reply.finish_reason) == "length"
    return reply


def _broke_in_mid_stream(failure: LoggedFailure, reply: Reply) -> bool:
    # "terminated" is Node's word for a body that stopped arriving.
    began = bool(reply.reasoning or reply.text) or "terminated" in failure.message
    return began and failure.name in ("APIConnectionError", "APITimeoutError")


def _explain_without_reason(reply: Reply) -> None:
    """Thinking alone is left as it is, which reads as think-only with no finish reason."""
    if reply.text.strip():
        reply.cut = "The request failed after some text had arrived."
    elif not reply.reasoning.strip():
        reply.status, reply.error = None, "The request failed, and the reason is only in kimi-code's log."
