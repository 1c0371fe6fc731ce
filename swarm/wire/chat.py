"""Assemble a Chat Completions or Completions reply, streamed or not."""

from contextlib import suppress
from typing import Any

import msgspec

from swarm.wire.chat_calls import CallCollector, CallDelta, Function
from swarm.wire.events import TokenDetails, decode_events, note_error, text_in
from swarm.wire.reply import ABORTED, Quirk, Reply, ShapeFault, Usage


class _Delta(msgspec.Struct, gc=False):
    role: Any = None
    content: str | list[Any] | None = None
    reasoning: Any = None
    reasoning_content: Any = None
    thinking: Any = None
    reasoning_details: list[Any] | None = None
    refusal: str | None = None
    tool_calls: list[CallDelta] | None = None
    function_call: Function | None = None


class _Choice(msgspec.Struct, gc=False):
    index: int | None = 0
    delta: _Delta | None = None
    message: _Delta | None = None
    text: str | None = None
    finish_reason: str | None = None
    stop_reason: int | str | None = None
    matched_stop: int | str | None = None
    token_ids: list[int] | None = None
    prompt_token_ids: msgspec.Raw = msgspec.Raw()
    error: Any = None


class _Usage(msgspec.Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    completion_tokens_details: TokenDetails | None = None


class _SglangIds(msgspec.Struct, gc=False):
    output_ids: list[list[int]]
    input_ids: msgspec.Raw = msgspec.Raw()


class _Chunk(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    prompt_token_ids: msgspec.Raw = msgspec.Raw()
    error: Any = None
    error_message: Any = None
    message: Any = None
    detail: Any = None
    code: Any = None
    sglext: msgspec.Raw = msgspec.Raw()


class _OllamaLine(msgspec.Struct, gc=False):
    message: _Delta
    done: bool
    done_reason: str = "stop"


class _Identity(msgspec.Struct, gc=False):
    id: str | None = None
    model: str | None = None


_ABORTED = ("abort", "server_interrupted")
_LIMITS = ("length", "max_tokens", "model_length")
# A pasted stream that lacks its last chunk gets `unknown`.
_MAY_FOLLOW_A_CALL = (None, "tool_calls", "function_call", "content_filter", "repetition", "unknown", *_LIMITS)
_CHUNKS = msgspec.json.Decoder(_Chunk, strict=False)
_IDENTITY = msgspec.json.Decoder(_Identity)
_OLLAMA_LINES = msgspec.json.Decoder(_OllamaLine)


def assemble_chat(payloads: list[bytes], reply: Reply) -> tuple[bool, int]:
    """Fill in `reply`. Returns whether it reached its end, and the number of unreadable events."""
    chunks, unreadable = decode_events(payloads, _CHUNKS)
    for identity in decode_events(list(map(_without_the_prompt, payloads[:1])), _IDENTITY)[0][:1]:
        reply.id, reply.model = identity.id, identity.model
    of_ollama = _ollama_chunks(payloads, chunks, reply)
    chunks = of_ollama or chunks
    is_one_message = len(chunks) == 1 and any(choice.message for choice in chunks[0].choices or ())
    message = _Message(reply, in_deltas=reply.streamed and not is_one_message)
    message.read(chunks)
    _read_finish_reason(reply)
    if of_ollama or message.is_of_the_older_form:
        # These forms have no ids, indexes or types.
        reply.shape_faults = []
    has_end = reply.finish_reason is not None if reply.streamed else any(chunk.choices is not None for chunk in chunks)
    return has_end and reply.cut is None, unreadable


def _without_the_prompt(payload: bytes) -> bytes:
    """Passing over the prompt's tokens a second time would be a tenth of all the work."""
    start = payload.find(b'}],"prompt_token_ids":[', 0, 1000)
    return payload if start < 0 else payload[: start + 2] + payload[payload.find(b"]", start + 2) + 1 :]


def _read_finish_reason(reply: Reply) -> None:
    reason = reply.finish_reason
    reply.truncated = reason in _LIMITS
    if reason == "error":
        reply.error = reply.error or "the server gave the finish reason `error`"
    elif reason in _ABORTED:
        reply.cut = ABORTED
    elif reason == "repetition":
        reply.stop_reason = None  # vLLM puts a word of its own here, which is no stop string
    elif reason not in _MAY_FOLLOW_A_CALL and any(call.name for call in reply.calls):
        reply.note(ShapeFault.STOP_AFTER_CALL if reason == "stop" else ShapeFault.UNKNOWN_FINISH_REASON)


def _ollama_chunks(payloads: list[bytes], chunks: list[_Chunk], reply: Reply) -> list[_Chunk]:
    """Ollama's own `/api/chat` differs from Chat Completions only in its wrapping. Any other reply gives none."""
    if not (chunks and chunks[0].choices is None and (lines := decode_events(payloads, _OLLAMA_LINES)[0])):
        return []
    reply.streamed = len(lines) > 1 or not lines[0].done
    choices = (_Choice(delta=line.message, finish_reason=line.done_reason if line.done else None) for line in lines)
    return [*(_Chunk([choice]) for choice in choices), *(chunk for chunk in chunks if chunk.error)]


def _read_envelope(chunk: _Chunk, reply: Reply) -> None:
    if error := chunk.error or (chunk.choices is None and (chunk.error_message or chunk.message or chunk.detail)):
        note_error(reply, {"code": chunk.code, "error": error})
    if usage := chunk.usage:
        details = usage.completion_tokens_details or TokenDetails()
        reply.usage = Usage(usage.prompt_tokens, usage.completion_tokens, details.reasoning_tokens)
    _keep_prompt(chunk.prompt_token_ids, reply)
    if chunk.sglext:
        # An extension of another shape costs the evidence, not the reply.
        with suppress(msgspec.DecodeError, IndexError):
            ids = msgspec.json.decode(chunk.sglext, type=_SglangIds)
            reply.token_ids = ids.output_ids[0]
            _keep_prompt(ids.input_ids, reply)


def _keep_prompt(ids: msgspec.Raw, reply: Reply) -> None:
    if len(ids) > len(reply.prompt_token_json):
        reply.prompt_token_json = bytes(ids)


class _Message:
    """Collects the deltas of the first choice."""

    def __init__(self, reply: Reply, *, in_deltas: bool) -> None:
        self._reply, self._in_deltas = reply, in_deltas
        self._reasoning: list[str] = []
        self._text: list[str] = []
        self._token_ids: list[int] = []
        self._calls = CallCollector(reply, in_deltas=in_deltas)
        self.is_of_the_older_form = False
        """Its call came as `function_call`."""

    def read(self, chunks: list[_Chunk]) -> None:
        reply = self._reply
        for chunk in chunks:
            if chunk.usage or chunk.error or chunk.prompt_token_ids or chunk.sglext or not chunk.choices:
                _read_envelope(chunk, reply)
            for choice in chunk.choices or ():
                if not choice.index:
                    self._add(choice)
        reply.reasoning, reply.text = "".join(self._reasoning), "".join(self._text)
        reply.token_ids = self._token_ids or reply.token_ids or None
        self._calls.close()
        if not reply.streamed:
            reply.delta_sizes = []

    def _add(self, choice: _Choice) -> None:
        reply = self._reply
        if delta := (choice.delta or choice.message) if self._in_deltas else (choice.message or choice.delta):
            self._add_delta(delta)
        elif choice.text:
            self._text.append(choice.text)
        if choice.token_ids:
            self._token_ids += choice.token_ids
            reply.delta_sizes.append(len(choice.token_ids))
        if choice.finish_reason:
            reply.finish_reason = choice.finish_reason
            reply.stop_reason = choice.stop_reason or choice.matched_stop or reply.stop_reason
        if choice.prompt_token_ids:
            _keep_prompt(choice.prompt_token_ids, reply)
        if choice.error:
            note_error(reply, choice.error)

    def _add_delta(self, delta: _Delta) -> None:
        # Some servers send the same reasoning under several names.
        if reasoning := delta.reasoning_content or delta.reasoning:
            self._reasoning.append(reasoning if isinstance(reasoning, str) else text_in(reasoning))
            self._reply.reasoning_field = "reasoning_content" if delta.reasoning_content else "reasoning"
        elif parts := delta.reasoning_details or delta.thinking:
            self._reasoning.append(text_in(parts))
        if content := delta.content or delta.refusal:
            if isinstance(content, str):
                self._text.append(content)
            else:
                self._add_parts(content)
        if delta.tool_calls:
            for call in delta.tool_calls:
                self._calls.add(call)
        elif (function := delta.function_call) and (function.name or function.arguments):
            self.is_of_the_older_form = True
            self._calls.add(CallDelta(index=0, function=function))
        if delta.role and delta.role != "assistant":
            self._reply.note(Quirk.WRONG_ROLE)

    def _add_parts(self, parts: list[Any]) -> None:
        for part in parts:
            is_thought = isinstance(part, dict) and part.get("type") in ("thinking", "reasoning")
            (self._reasoning if is_thought else self._text).append(text_in(part))
