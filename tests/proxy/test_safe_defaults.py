"""With its defaults, or with `--out` alone, the proxy leaks nothing and harms no healthy traffic."""

import asyncio
import gzip
import json
import re
import shutil
from urllib.parse import quote, urlsplit

import pytest
from aiohttp import WSServerHandshakeError, web
from aiohttp.test_utils import TestServer

from swarm.proxy.server import serve_proxy
from swarm.record import open_run
from swarm.repairs.settings import NO_REPAIRS, ProxySettings
from swarm.wire import Endpoint
from tests.proxy.operating import counts_by, failures_of, proxy_process, state_of, text_of
from tests.support.bad_replies import SOUND, THOUGHT
from tests.support.model_turns import APIS, Turn, play, request_for
from tests.support.server import MODEL, Answer, chat_answer, chat_events, error_answer

REQUEST = {"model": MODEL, "stream": True, "messages": [{"role": "user", "content": "Change anything."}]}
STOP = "Hm.</think><|im_end|>"


def stored(folder):
    attempts = list(open_run(folder).attempts())
    bodies = [body for each in attempts for body in (each.exchange().request, each.exchange().response)]
    return b"".join([*bodies, *(file.read_bytes() for file in folder.rglob("*") if file.is_file())]).decode("latin-1")


async def post(http, proxy, body=REQUEST, **options):
    async with http.post(f"{proxy.url}/chat/completions", json=body, **options) as reply:
        return reply.status, await reply.read()


@pytest.fixture
async def guarded():
    """A server whose every route wants the key `right-key-1234`. It lists the keys that it was sent."""
    keys = []

    async def handle(request):
        keys.append((request.path, request.headers.get("Authorization"), request.headers.get("X-Api-Key")))
        if keys[-1][1] != "Bearer right-key-1234":
            raise web.HTTPUnauthorized
        if request.path == "/v1/chat/completions":
            return web.Response(body=b"".join(chat_events("Hm.", raw=STOP)), content_type="text/event-stream")
        tokens = (await request.json()).get("tokens", []) if request.body_exists else []
        return web.json_response({"data": [{"id": MODEL}], "version": "1", "prompt": "".join(map(chr, tokens))})

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle)
    async with TestServer(app) as server:
        yield str(server.make_url("/v1")), keys


@pytest.mark.parametrize("is_named", [False, True])
async def test_only_the_clients_key_or_a_named_one_goes_upstream(guarded, http, tmp_path, is_named):
    (url, keys), env = guarded, {"OPENAI_API_KEY": "sk-of-another-service"}
    env |= {"SWARM_UPSTREAM_KEY": "right-key-1234"} if is_named else {}
    starting = proxy_process("--upstream", url, "--out", tmp_path, "--no-recover", env=env)
    proxy = await asyncio.to_thread(starting.__enter__)
    try:
        assert (await post(http, proxy))[0] == (200 if is_named else 401)
        assert (await post(http, proxy, headers={"Authorization": "Bearer right-key-1234"}))[0] == 200
        causes = {each["cause"]: each["failed"] for each in (await state_of(http, proxy, 2))["causes"]}
    finally:
        starting.__exit__(None, None, None)
    assert causes["eos_after_think"] == (2 if is_named else 1)
    assert "another-service" not in str(keys)
    assert ("/detokenize", "Bearer right-key-1234") in [each[:2] for each in keys]


async def test_python_callers_lend_no_key_from_the_environment(guarded, http, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "right-key-1234")
    async with serve_proxy(Endpoint(guarded[0]), ProxySettings()) as proxy:
        assert (await post(http, proxy))[0] == 401
        await text_of(http, proxy, "ready")
    assert "right-key" not in str(guarded[1])


async def test_no_secret_reaches_the_folder_the_page_the_metrics_or_the_log(server, http, tmp_path):
    headers = {
        "Cookie": "theme=dark; session=Zq8cookie1234",
        "x-litellm-api-key": "Zq8litellm1234",
        "x-goog-api-key": 'Zq8/goog+"12=34',
        "Authorization": "Bearer Zq8s1",
    }
    mcp = {"type": "mcp", "server_label": "x", "authorization": "Zq8mcp123456"}
    body = REQUEST | {"api_key": "Zq8body123456", "tools": [mcp]}
    values = [*headers.values(), "Zq8body123456", "Zq8mcp123456", "Zq8query12345", "Zq8named12345"]
    server.play(error_answer(401, " ".join([*values, *(quote(each, safe="") for each in values)])))
    env = {"SWARM_PAGE_TOKEN": "Zq8page123456", "SWARM_UPSTREAM_KEY": "Zq8named12345"}
    with proxy_process("--upstream", server.url, "--out", tmp_path, env=env) as proxy:
        assert b"Zq8s1" in (await post(http, proxy, body, headers=headers, params={"key": "Zq8query12345"}))[1]
        for bearer in ("Zq8torn\r\nZq8 rest", "Zq8torn\nrest", "Zq8" + "k" * 9000, "Zq8" + "k" * 70_000):
            reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(proxy.url).port)
            writer.write(f"GET /v1/models HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {bearer}\r\n\r\n".encode())
            assert (await reader.readline()).split()[1] == b"400"
            writer.close()
        proxy.page_url += "?token=Zq8page123456"
        (failure,) = await failures_of(http, proxy, 1)
        shown = [failure, await state_of(http, proxy), await (await http.get(failure["request_url"])).text()]
        shown += [await text_of(http, proxy, "metrics"), proxy.stop(), stored(tmp_path)]
    assert "[redacted]" in str(failure)
    assert [text for text in map(str, shown) if "Zq8" in text] == []


async def test_a_placeholder_key_blanks_no_word(server, proxied, http, tmp_path):
    server.play(chat_answer("I could change anything."))
    async with proxied(NO_REPAIRS, tmp_path) as (proxy, _):
        for key in ("anything", "sk-other-123456"):
            await post(http, proxy, headers={"Authorization": f"Bearer {key}"})
        shown = str(await failures_of(http, proxy, 2))
    assert shown.count("I could change anything.") == 2
    assert stored(tmp_path).count("hange anything.") >= 4
    assert "[redacted]" not in shown + stored(tmp_path)


def with_raw_tokens(api, body):
    """A healthy reply, with the tokens where vLLM puts them if it is asked."""
    answer = SOUND.answer(api, body.get("stream"))
    chunks, prompt = answer.chunks, json.dumps(list(range(1000, 30_000))).encode()
    if body.get("return_token_ids"):
        chunks = [re.sub(rb'"choices": ?\[\{', rb'\g<0>"token_ids":[7777],', chunk) for chunk in chunks]
        chunks[0] = chunks[0].replace(b'"created"', b'"prompt_token_ids":%s,"created"' % prompt)
    elif body.get("enable_response_messages"):
        raw = b'[{"message":"raw","tokens":[7777],"type":"raw_message_tokens"}]'
        chunks[-1] = chunks[-1].replace(b'"output"', b'"input_messages":%s,"output_messages":%s,"output"' % (raw, raw))
    return Answer(chunks, headers=answer.headers)


@pytest.mark.parametrize("settings", [ProxySettings(), NO_REPAIRS], ids=["cures", "no repairs"])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_a_client_gets_no_raw_tokens_that_it_did_not_ask_for(server, proxied, tmp_path, api, stream, settings):
    server.respond = lambda body: with_raw_tokens(api, body)
    own_field = "return_token_ids" if api == "chat" else "enable_response_messages"
    async with proxied(settings, tmp_path) as (_, send):
        unasked = await send(request_for(api, stream=stream), api)
        asked = await send(request_for(api, stream=stream, **{own_field: True}), api)
    assert b"read_file" in unasked.response
    assert (b"7777" in unasked.response, len(unasked.response) < 10_000) == (False, True)
    assert b"7777" in asked.response
    assert all(7777 in attempt.reply.token_ids for attempt in open_run(tmp_path).attempts())


async def test_a_second_model_that_refuses_raw_tokens_is_served(server, proxied, tmp_path):
    def gateway(body):
        is_refused = body["model"] == "hosted" and "return_token_ids" in body
        return error_answer(400, "Unknown parameter: return_token_ids") if is_refused else chat_answer(text="Done.")

    server.respond = gateway
    async with proxied(out=tmp_path) as (_, send):
        assert [(await send(REQUEST | {"model": model})).status for model in [MODEL, "hosted"] * 2] == [200] * 4
    assert ["return_token_ids" in body for body in server.bodies] == [True, True, False, True, False]


@pytest.mark.parametrize("api", APIS)
async def test_recording_a_failure_spends_no_tokens(server, proxied, tmp_path, api):
    played = play(server, api, Turn(THOUGHT))
    async with proxied(NO_REPAIRS, tmp_path) as (_, send):
        await send(request_for(api, stream=True), api)
    assert (len(played.bodies), server.requests) == (1, [])


async def test_a_gzipped_request_is_repaired(server, proxied, http):
    call = {"id": "functions_Read_0", "function": {"name": "Read", "arguments": "{}"}}
    body = gzip.compress(json.dumps(REQUEST | {"messages": [{"role": "assistant", "tool_calls": [call]}]}).encode())
    async with proxied() as (proxy, _):
        for sent, status in ((body, 200), (b"not gzip", 400)):
            assert (await post(http, proxy, None, data=sent, headers={"Content-Encoding": "gzip"}))[0] == status
    assert server.bodies[0]["messages"][0]["tool_calls"][0]["id"] == "functions.Read:0"
    assert "Content-Encoding" not in server.headers[0]


async def test_a_websocket_is_relayed(http):
    async def echo(request):
        await (socket := web.WebSocketResponse(protocols=["realtime"])).prepare(request)
        await socket.send_str(f"{request.headers['Authorization']} {request.query['model']}")
        await socket.send_bytes(await socket.receive_bytes())
        await socket.close(code=4001)
        return socket

    app = web.Application()
    app.router.add_get("/v1/realtime", echo)
    async with TestServer(app) as server, serve_proxy(Endpoint(str(server.make_url("/"))), ProxySettings()) as proxy:
        options = {"headers": {"Authorization": "Bearer own"}, "protocols": ["realtime"]}
        async with http.ws_connect(f"{proxy.url}/realtime?model=m", **options) as socket:
            await socket.send_bytes(b"\xff")
            assert [(await socket.receive()).data for _ in range(3)] == ["Bearer own m", b"\xff", 4001]
            assert socket.protocol == "realtime"
        with pytest.raises(WSServerHandshakeError, match="404"):
            await http.ws_connect(f"{proxy.url}/responses")


async def test_a_large_request_is_recorded_and_shown(server, proxied, http, tmp_path):
    server.play(chat_answer("Hm."))
    large = REQUEST | {"messages": [{"role": "user", "content": "word " * 2**19}]}
    async with proxied(NO_REPAIRS, tmp_path) as (proxy, send), asyncio.timeout(30):
        await send(large)
        while not await failures_of(http, proxy, 1):
            await asyncio.sleep(0.01)
    assert [attempt.exchange().request for attempt in open_run(tmp_path).attempts()] == server.requests


async def test_a_deleted_folder_is_made_again_with_a_warning(server, proxied, http, tmp_path, caplog):
    async with proxied(out=(folder := tmp_path / "traffic")) as (proxy, send):
        await send(REQUEST)
        await state_of(http, proxy, 1)
        shutil.rmtree(folder)
        await send(REQUEST)
    assert ("was deleted" in caplog.text, proxy.counters["attempts_vanished"]) == (True, 1)
    assert len(list(open_run(folder).attempts())) == 1


async def test_a_hang_up_is_no_failure_in_the_metrics_the_page_or_the_log(server, http):
    server.play(Answer(chat_events("Hm.")[:2], ending="stall"), Answer([60.0]))
    server.routes["/v1/messages"] = lambda body: server.requests.append(body) or asyncio.Event().wait()
    with proxy_process("--upstream", server.url) as proxy:
        for count, route in enumerate(["chat/completions", "chat/completions", "messages"], 1):
            sending = asyncio.ensure_future(http.post(f"{proxy.url}/{route}", json=REQUEST))
            while len(server.requests) < count:
                await asyncio.sleep(0.01)
            sending.cancel() if route == "messages" else (await sending).close()
        state = await state_of(http, proxy, 3)
        assert await counts_by(http, proxy, "delivered", "outcome") == {"hang_up": 3}
        assert await counts_by(http, proxy, "replies", "symptom") == {"ok": 3}
        log = proxy.stop()
    assert (state["first_line"], state["failures"]) == ("The server failed 0 of 3 requests.", [])
    assert (state["first_line"] in log, "the server sent" in log, len(server.requests)) == (True, False, 3)
