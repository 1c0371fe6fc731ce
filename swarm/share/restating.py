"""Clients' records hold what a reply said, and not its bytes. Write such a reply as a server would have."""

from msgspec.structs import replace

from swarm.record import Attempt
from swarm.wire import Exchange, Reply, RequestTerms
from swarm.wire.apis import CHAT, MESSAGES, RESPONSES
from swarm.wire.documents import Json, encode


def exchange_of(attempt: Attempt) -> tuple[Exchange, bool]:
    """The attempt's bytes, and whether its reply had to be written anew."""
    reply, exchange = attempt.reply, attempt.exchange()
    if exchange and (exchange.response or exchange.fault or exchange.status):
        return exchange, False
    if exchange is None:
        api = RESPONSES if reply.finish_reason in ("completed", "incomplete") else CHAT
        api_name = MESSAGES.name if reply.chat_finish_reason else api.name
        exchange = Exchange(api=api_name, request=_request(attempt.terms, api_name) if attempt.terms else b"")
    if reply.error is not None and (reply.status or 0) >= 300:
        return replace(exchange, status=reply.status, response=encode({"error": {"message": reply.error}})), True
    if reply.error is not None:
        return replace(exchange, fault=reply.error), True
    if reply.cut is not None:
        return replace(exchange, status=200, fault=reply.cut), True
    write = {RESPONSES.name: _as_response, MESSAGES.name: _as_message}.get(exchange.api, _as_completion)
    return replace(exchange, status=200, response=encode({"model": reply.model} | write(reply))), True


def _request(terms: RequestTerms, api: str) -> bytes:
    """It has no history, and holds only what the verdict depends on."""
    tools = [{"name": name, "parameters": schema} for name, schema in (terms.tools or {}).items()]
    limit = "max_output_tokens" if api == RESPONSES.name else "max_tokens"
    fields = {"tools": tools, "tool_choice": terms.tool_choice, limit: terms.limit}
    given = {name: value for name, value in fields.items() if value}
    return encode(given) if given else b""


def _as_completion(reply: Reply) -> Json:
    calls = [
        {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": call.arguments}}
        if call.freeform
        else {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in reply.calls
    ]
    thought = {reply.reasoning_field or "reasoning": reply.reasoning}
    message = {"role": "assistant", "content": reply.text, "tool_calls": calls} | thought
    finish = "length" if reply.truncated else reply.chat_finish_reason or reply.finish_reason
    return {
        "choices": [{"index": 0, "message": message, "finish_reason": finish, "stop_reason": reply.stop_reason}],
        "usage": {
            "prompt_tokens": reply.usage.prompt_tokens,
            "completion_tokens": reply.usage.completion_tokens,
            "completion_tokens_details": {"reasoning_tokens": reply.usage.reasoning_tokens},
        },
    }


def _as_response(reply: Reply) -> Json:
    thought = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": reply.reasoning}]}
    answer = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply.text}]}
    calls = [
        {"call_id": call.id, "name": call.name}
        | (
            {"type": "custom_tool_call", "input": call.arguments}
            if call.freeform
            else {"type": "function_call", "arguments": call.arguments}
        )
        for call in reply.calls
    ]
    return {
        "object": "response",
        "status": "incomplete" if reply.truncated else "completed",
        "output": _in_order(reply, thought, answer, calls),
        "usage": _usage(reply) | {"output_tokens_details": {"reasoning_tokens": reply.usage.reasoning_tokens}},
    }


def _as_message(reply: Reply) -> Json:
    thought, answer = {"type": "thinking", "thinking": reply.reasoning}, {"type": "text", "text": reply.text}
    # The input stays text, since it may not be JSON.
    calls = [
        {"type": "server_tool_use" if call.freeform else "tool_use", "id": call.id, "name": call.name}
        | {"input": call.arguments}
        for call in reply.calls
    ]
    own_word = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
    return {
        "type": "message",
        "role": "assistant",
        "content": _in_order(reply, thought, answer, calls),
        "stop_reason": own_word.get(reply.finish_reason or "", reply.finish_reason),
        "stop_sequence": reply.stop_reason,
        "usage": _usage(reply),
    }


def _in_order(reply: Reply, thought: Json, answer: Json, calls: list[Json]) -> list[Json]:
    return [part for part, words in ((thought, reply.reasoning), (answer, reply.text)) if words] + calls


def _usage(reply: Reply) -> Json:
    return {"input_tokens": reply.usage.prompt_tokens, "output_tokens": reply.usage.completion_tokens}
