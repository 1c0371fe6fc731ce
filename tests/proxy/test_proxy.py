import asyncio
import gzip
import json
import socket

import pytest
from msgspec.structs import replace

from swarm.errors import SwarmError, UsageError
from swarm.proxy.server import serve_proxy
from swarm.repairs.settings import NO_REPAIRS, ProxySettings
from swarm.wire import Endpoint, assemble
from tests.support.server import Answer, chat_answer, chat_events, chunk, error_answer, json_answer

CALL = {"id": "functions_Read_0", "type": "function", "function": {"name": "Read", "arguments": "{}"}}
REQUEST = {
    "model": "moonshotai/Kimi-K2.7-Code",
    "stream": True,
    "unknown_field": [1.5, "é \ud83d"],
    "tools": [{"type": "function", "function": {"name": "Read"}}],
    "messages": [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": None, "reasoning_content": "Hm.", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "functions_Read_0", "content": "text"},
        {"role": "assistant", "content": "", "reasoning_content": "I will read on."},
    ],
}
FILTERING = ProxySettings(dialect="kimi-k3", rescue=True)


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.01)


async def test_the_default_repairs(server, proxied):
    async with proxied() as (proxy, send):
        await send(REQUEST)
    user, turn, result, _ = REQUEST["messages"]
    turn = turn | {"reasoning": "Hm.", "tool_calls": [CALL | {"id": "functions.Read:0"}]}
    messages = [user, turn, result | {"tool_call_id": "functions.Read:0"}]
    assert server.bodies == [REQUEST | {"messages": messages, "return_token_ids": True}]
    assert proxy.counters == {"requests": 1, "ids_restored": 2, "failed_thinking_dropped": 1, "reasoning_copied": 1}


@pytest.mark.parametrize(
    ("repair", "counter"),
    [("ids", "ids_restored"), ("failed_thinking", "failed_thinking_dropped"), ("reasoning", "reasoning_copied")],
)
async def test_each_repair_stands_alone(proxied, repair, counter):
    async with proxied(replace(NO_REPAIRS, **{repair: True})) as (proxy, send):
        await send(REQUEST)
    assert set(proxy.counters) == {"requests", counter}


@pytest.mark.parametrize(
    ("settings", "body"),
    [
        (NO_REPAIRS, REQUEST),
        (ProxySettings(token_ids=False, recover=False), REQUEST | {"model": "Qwen/Qwen3-8B"}),
        (ProxySettings(token_ids=False, recover=False), REQUEST | {"messages": REQUEST["messages"][:1]}),
        (ProxySettings(unary=True, rescue=True), ["not", "an", "object"]),
    ],
    ids=["repairs off", "another model", "nothing to repair", "malformed"],
)
async def test_bytes_pass_through(server, proxied, settings, body):
    sent, pieces = json.dumps(body, indent=3).encode(), [b": hi\r\n\r\nda", b"ta: \xff{", b"}\n\n"]
    server.play(Answer(pieces))
    async with proxied(settings) as (_, send):
        exchange = await send(sent)
    assert server.requests == [sent]
    assert exchange.response == b"".join(pieces)


@pytest.mark.parametrize("settings", [ProxySettings(), ProxySettings(unary=True), FILTERING])
async def test_errors_and_headers_pass_through(server, proxied, http, settings):
    server.play(error_answer(429, "slow down", **{"Retry-After": "7", "X-Request-Id": "abc"}))
    headers = {"Authorization": "Bearer mine", "X-Team": "blue", "Connection": "X-Hop", "X-Hop": "1"}
    async with proxied(settings) as (proxy, _):
        reply = await http.post(f"{proxy.url}/chat/completions", json=REQUEST, headers=headers)
        assert (reply.status, (await reply.json())["error"]["message"]) == (429, "slow down")
    assert (reply.headers["Retry-After"], reply.headers["X-Request-Id"]) == ("7", "abc")
    seen = server.headers[0]
    assert (seen["Authorization"], seen["X-Team"], seen["Host"]) == ("Bearer mine", "blue", f"127.0.0.1:{server.port}")
    assert "X-Hop" not in seen


async def test_other_routes_pass_through_and_redirects_are_not_followed(server, proxied, http):
    packed = gzip.compress(b"vllm:num_requests_running 3")
    server.routes["/metrics"] = lambda body: Answer([packed], headers={"Content-Encoding": "gzip"})
    server.routes["/moved"] = lambda body: json_answer({}, 307, Location="/version")
    async with proxied() as (proxy, _):
        root = proxy.url.removesuffix("/v1")
        assert await (await http.get(f"{root}/metrics")).read() == packed
        assert (await (await http.get(f"{root}/models")).json())["data"]
        assert (await http.get(f"{root}/moved", allow_redirects=False)).status == 307
        assert (await http.delete(f"{root}/nothing")).status == 404


async def test_a_host_in_the_request_is_ignored(server, proxied, http):
    with socket.create_server(("127.0.0.1", 0)) as other:
        async with proxied() as (proxy, _):
            reply = await http.get(f"http://127.0.0.1:{other.getsockname()[1]}/version", proxy=proxy.url)
            assert await reply.json() == {"version": "0.0-test"}


@pytest.mark.parametrize(
    ("replace_key", "sent", "seen"),
    [(False, {}, "ours"), (False, {"Authorization": "Bearer own"}, "own"), (True, {"Authorization": "dummy"}, "ours")],
)
async def test_whose_key_is_sent(server, http, replace_key, sent, seen):
    async with serve_proxy(Endpoint(server.url, "ours"), ProxySettings(replace_key=replace_key)) as proxy:
        await (await http.post(f"{proxy.url}/chat/completions", json=REQUEST, headers=sent)).read()
    assert server.headers[0].getall("Authorization") == [f"Bearer {seen}"]


@pytest.mark.parametrize("settings", [ProxySettings(), FILTERING])
async def test_a_cut_stream_stays_cut(server, proxied, settings):
    begun = chat_events("I will", "Hello")[:3]
    server.play(Answer(begun, ending="reset"), Answer(begun))
    async with proxied(settings) as (proxy, send):
        broken, unfinished = await send(REQUEST), await send(REQUEST)
    assert broken.fault == "the connection broke in the middle of the reply"
    assert broken.response == unfinished.response == b"".join(begun)
    assert assemble(unfinished).cut
    assert proxy.counters["replies_cut"] == 1


async def test_a_server_that_is_down_gives_502(server, proxied):
    server.stop()
    async with proxied() as (proxy, send):
        reply = assemble(await send(REQUEST))
    assert reply.error.startswith(f"HTTP 502: swarm proxy: no reply from http://127.0.0.1:{server.port}")
    assert proxy.counters["upstream_failures"] == 1


@pytest.mark.parametrize("settings", [ProxySettings(), FILTERING])
async def test_chunks_arrive_while_the_reply_is_open(server, proxied, http, settings):
    first = chunk({"content": "Hello"})
    server.play(Answer([first], ending="stall"))
    async with proxied(settings) as (proxy, _), http.post(f"{proxy.url}/chat/completions", json=REQUEST) as reply:
        assert await asyncio.wait_for(reply.content.readexactly(len(first)), 20) == first


@pytest.mark.parametrize("settings", [ProxySettings(), ProxySettings(unary=True)])
async def test_upstream_is_cancelled_when_the_client_leaves(server, proxied, settings):
    cancelled = []

    async def think_for_ever(body):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(True)

    server.respond = think_for_ever
    async with proxied(settings) as (proxy, send):
        sending = asyncio.create_task(send(REQUEST))
        await until(lambda: server.requests)
        sending.cancel()
        await until(lambda: cancelled)
    assert proxy.counters["clients_left"] == 1


async def test_a_client_that_does_not_read_stops_the_server_and_then_frees_it(server, proxied, http):
    written = []

    def megabytes():
        while len(written) < 200:
            written.append(1)
            yield b"x" * 2**20

    server.respond = lambda body: Answer(megabytes())
    async with proxied() as (proxy, _):
        async with http.post(f"{proxy.url}/chat/completions", json=REQUEST):
            before = -1
            while before != len(written):
                before = len(written)
                await asyncio.sleep(0.3)
        await until(lambda: proxy.counters["clients_left"])
    assert len(written) < 100


async def test_a_large_request_is_refused(server, proxied, http):
    async def without_length():
        yield b"x" * 2000

    async with proxied(ProxySettings(max_body_bytes=1000)) as (proxy, send):
        assert "over the limit of 1,000 bytes" in assemble(await send(b"x" * 1001)).error
        assert (await http.post(f"{proxy.url}/chat/completions", data=without_length())).status == 413
    assert not server.requests


async def test_health_and_metrics(server, proxied, http):
    server.play(chat_answer(text="Done."))
    async with proxied() as (proxy, send):
        await send(REQUEST)
        root = proxy.url.removesuffix("/v1")
        assert await (await http.get(f"{root}/swarm/health")).json() == {"status": "ok"}
        lines = (await (await http.get(f"{root}/swarm/metrics")).text()).splitlines()
    assert {"swarm_proxy_ids_restored_total 2.0", "swarm_proxy_calls_rescued_total 0.0"} <= set(lines)


async def test_a_wrong_port_is_a_clear_error(server, proxied):
    with pytest.raises(UsageError, match="its own upstream"):
        async with proxied(port=server.port):
            pass
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SwarmError, match="Address already in use"):
        async with proxied(port=taken.getsockname()[1]):
            pass


async def test_a_web_page_does_not_get_our_key(server, http):
    async with serve_proxy(Endpoint(server.url, "ours"), ProxySettings()) as proxy:
        await (await http.post(f"{proxy.url}/chat/completions", json=REQUEST, headers={"Origin": "null"})).read()
    assert "Authorization" not in server.headers[0]
