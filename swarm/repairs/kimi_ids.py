"""Restore Kimi K2's tool-call ids in each request, before vLLM reads it.

Some clients replay the id `functions.Read:0` as `functions_Read_0`. The chat template copies that into the prompt.
If the model copies it in turn, vLLM drops the call, and the reply holds nothing but thinking.

    PYTHONPATH=THIS_FOLDER vllm serve ... --middleware kimi_ids.RestoreIds

Only ids in the request's history change. Replies are not touched. This file needs only the standard library.
"""

import json
from collections.abc import Iterator
from typing import Any

ROUTES = ("/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/messages/count_tokens")
CALL_ITEMS = ("function_call", "custom_tool_call")
MAX_BODY_BYTES = 64 * 2**20  # A larger request goes on unchanged.


def restore_ids(request: dict[str, Any]) -> int:
    """Rename the calls to `functions.NAME:N`, and their results with them. Returns how many ids changed.

    An id depends only on what comes before it, so a growing conversation keeps its cached prefix.
    """
    if request.get("previous_response_id"):
        return 0  # The earlier calls are on the server, so the numbering is unknown.
    changed = 0
    issued: set[str] = set()
    answers: dict[str, list[str]] = {}  # From an old id to the new ids of the latest calls that had it.
    turn: dict[str, list[str]] = {}
    for item in _objects(request.get("messages") or request.get("input")):
        if item.get("type") not in CALL_ITEMS:
            turn = {}
        for call, key, name in _calls(item):
            old, new = str(call.get(key) or ""), f"functions.{name}:{len(issued)}"
            issued.add(new)
            answers[old] = turn.setdefault(old, [])
            answers[old].append(new)
            changed += old != new
            call[key] = new
        for result, key in _results(item):
            old = new = str(result.get(key) or "")
            if queue := answers.get(old):
                new = queue.pop(0) if len(queue) > 1 else queue[0]  # Calls that share an id are answered in order.
            elif old in issued:
                new = f"{old}.orphan"  # A result without a call must not seem to answer a renamed one.
            if old != new:
                changed += 1
                result[key] = new
    return changed


def _calls(item: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str, Any]]:
    """Each call in a message or a Responses item, with the key of its id and its function's name."""
    if item.get("type") in CALL_ITEMS:
        # vLLM shows the model a namespace's tool under this name.
        namespace = f"{item['namespace']}__" if item.get("namespace") else ""
        yield item, "call_id", f"{namespace}{item.get('name')}"
    for call in _objects(item.get("tool_calls")):
        if isinstance(tool := call.get("function") or call.get("custom"), dict):
            yield call, "id", tool.get("name")
    for block in _objects(item.get("content")):
        if block.get("type") == "tool_use":
            yield block, "id", block.get("name")


def _results(item: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    """Each result in a message or a Responses item, with the key of its call's id."""
    if item.get("role") == "tool":
        yield item, "tool_call_id"
    elif item.get("type") in ("function_call_output", "custom_tool_call_output"):
        yield item, "call_id"
    for block in _objects(item.get("content")):
        if block.get("type") == "tool_result":
            yield block, "tool_use_id"


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _repaired(body: bytes) -> bytes:
    try:
        request = json.loads(body)
        return json.dumps(request).encode() if isinstance(request, dict) and restore_ids(request) else body
    except (ValueError, RecursionError):
        return body  # vLLM will say what is wrong with it.


class RestoreIds:
    """ASGI middleware."""

    def __init__(self, app: Any) -> None:
        self.app = app

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> Any:
        if scope.get("method") != "POST" or not scope["path"].endswith(ROUTES):
            return await self.app(scope, receive, send)
        body, more = bytearray(), True
        while more and len(body) <= MAX_BODY_BYTES:
            message = await receive()
            if message["type"] != "http.request":
                return None  # The client has left.
            body += message.get("body", b"")
            more = message.get("more_body", False)
        unread: list[dict[str, Any]] = [
            {"type": "http.request", "body": bytes(body) if more else _repaired(bytes(body)), "more_body": more}
        ]
        if not more:
            headers = [pair for pair in scope["headers"] if pair[0] not in (b"content-length", b"transfer-encoding")]
            scope["headers"] = [*headers, (b"content-length", b"%d" % len(unread[0]["body"]))]

        async def replay() -> Any:
            # Later messages tell vLLM that the client has left, so that it stops generating.
            return unread.pop() if unread else await receive()

        return await self.app(scope, replay, send)
