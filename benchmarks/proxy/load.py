"""Agents' requests with long histories, sent at a fixed number of streams."""

import asyncio
import json
import random
import secrets
import time
from collections.abc import Iterator

import aiohttp

from benchmarks.speed.paced_server import MODEL

HISTORY_BYTES = 100_000
KEY = f"sk-{secrets.token_hex(32)}"
"""LiteLLM does not start without a key. Every proxy is sent the same one."""
_STEPS = 30


def template() -> bytes:
    """A history as kimi-code replays it, so that the default repairs have every id and every turn to mend."""
    draw = random.Random(0)
    words = ["".join(draw.choices("etaoinshrdlu", k=draw.randint(2, 7))) for _ in range(4096)]

    def prose(size: int) -> str:
        return "\n".join(" ".join(draw.choices(words, k=12)) for _ in range(size // 60))[:size]

    schema = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
    tools = [
        {"type": "function", "function": {"name": name, "description": prose(800), "parameters": schema}}
        for name in ("Read", "Write", "Edit", "Glob", "Grep", "Bash")
    ]
    messages: list[dict[str, object]] = [
        {"role": "system", "content": prose(10_000)},
        {"role": "user", "content": "Task @@@"},
    ]
    for step in range(_STEPS):
        function = {"name": "Read", "arguments": json.dumps({"path": f"src/{draw.choice(words)}.py"})}
        call = {"id": f"functions_Read_{step}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": "", "reasoning_content": prose(400), "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": prose(2_200)})
    body = json.dumps({"model": MODEL, "stream": True, "tools": tools, "messages": messages}).encode()
    assert len(body) >= HISTORY_BYTES
    return body


async def send_all(url: str, streams: int, numbers: range) -> None:
    """Each request is a new conversation, which is the worst case for the proxy's memory."""
    before, after = template().split(b"@@@")

    async def stream(session: aiohttp.ClientSession, left: Iterator[int]) -> None:
        for number in left:
            async with session.post(f"{url}/v1/chat/completions", data=b"%b%d%b" % (before, number, after)) as reply:
                if not (body := await reply.read()).rstrip().endswith(b"data: [DONE]"):
                    raise SystemExit(f"{url} answered {reply.status}: {body[-300:]!r}")

    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"}
    async with aiohttp.ClientSession(connector=connector, timeout=timeout, headers=headers) as session:
        left = iter(numbers)
        await asyncio.gather(*(stream(session, left) for _ in range(streams)))


async def first_token_seconds(url: str, requests: int) -> list[float]:
    body, waits = template(), []
    async with aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as session:
        for _ in range(requests):
            started, received = time.perf_counter(), b""
            async with session.post(f"{url}/v1/chat/completions", data=body) as reply:
                while b'"reasoning"' not in received:
                    received += await reply.content.readany()
                waits.append(time.perf_counter() - started)
                await reply.read()
    return waits
