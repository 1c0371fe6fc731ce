"""Several upstreams, settings, logs, TLS, readiness, and the files in deploy/."""

import asyncio
import json
import re
import shutil
import socket
import ssl
import subprocess
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer, unused_port

from swarm.cli.proxy import command
from swarm.cli.proxy_config import secret
from swarm.errors import UsageError
from swarm.proxy.server import serve_proxy
from swarm.record import open_run
from swarm.repairs.settings import NO_REPAIRS, ProxySettings
from swarm.wire import Endpoint
from tests.proxy.operating import failures_of, own_url, proxy_process, samples, state_of, text_of
from tests.support.command import swarm, swarm_json
from tests.support.server import MODEL, Answer, ScriptedServer, chat_answer, chat_events, error_answer, json_answer

DEPLOY = Path(__file__).parents[2] / "deploy"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"there is no `{program}` on PATH")


def listing(*models):
    return lambda body: json_answer({"data": [{"id": model, "max_model_len": 9} for model in models]})


async def chat(http, proxy, model=MODEL, task="Hi"):
    body = {"model": model, "stream": True, "messages": [{"role": "user", "content": task}]}
    async with http.post(f"{proxy.url}/chat/completions", json=body) as reply:
        return reply.status, await reply.text()


@pytest.fixture
def second():
    running = ScriptedServer(lambda body: chat_answer("Hm."))
    running.routes["/v1/models"] = listing("qwen:latest", MODEL)
    yield running
    running.stop()


async def test_the_command_sends_each_model_to_its_server_with_its_key(server, second, http, tmp_path):
    upstreams = [word for url in (server.url, second.url, f"alias={second.url}") for word in ("--upstream", url)]
    env = {"SWARM_UPSTREAM_KEY_1": "key-of-the-first"}
    with proxy_process(*upstreams, "--out", tmp_path, "--no-recover", env=env) as proxy:
        for model in (MODEL, "qwen", "alias"):
            assert (await chat(http, proxy, model))[0] == 200
        status, refusal = await chat(http, proxy, "typo")
        models = (await (await http.get(f"{proxy.url}/models")).json())["data"]
        commands = [each["command"] for each in await failures_of(http, proxy, 3)]
        proxy.stop()
    assert [[body["model"] for body in each.bodies] for each in (server, second)] == [[MODEL], ["qwen", "alias"]]
    assert [each.headers[0].get("Authorization") for each in (server, second)] == ["Bearer key-of-the-first", None]
    assert (status, "no upstream lists the model `typo`" in refusal) == (404, True)
    assert models == [{"id": MODEL}, {"id": "qwen:latest", "max_model_len": 9}, {"id": "alias", "object": "model"}]
    assert [each.split()[-1] for each in commands] == [second.url.removesuffix("/v1")] * 2
    assert (open_run(tmp_path).info.endpoint, swarm_json("inspect", tmp_path)["attempts"]) == (None, 3)


async def test_models_come_move_and_go(server, second, http):
    second.routes["/v1/responses/r1"] = lambda body: json_answer({"id": "r1"})
    async with serve_proxy([Endpoint(server.url), Endpoint(second.url)], NO_REPAIRS) as proxy:
        assert await (await http.get(f"{proxy.url}/responses/r1")).json() == {"id": "r1"}
        assert (await chat(http, proxy, "new"))[0] == 404
        server.routes["/v1/models"] = listing("new")
        assert (await chat(http, proxy, "new"))[0] == 200

        server.routes["/v1/models"], second.routes["/v1/models"] = listing("stays"), listing("new")
        server.play(error_answer(404, "No such model."))
        assert [(await chat(http, proxy, "new"))[0] for _ in range(2)] == [404, 200]

        server.routes["/v1/models"] = lambda body: error_answer(401, "No key.")
        assert (await chat(http, proxy, "hidden"))[0] == 401
        server.stop()
        assert [(await chat(http, proxy, model))[0] for model in ("stays", "hidden", "new")] == [502, 502, 200]
        assert [each["id"] for each in (await (await http.get(f"{proxy.url}/models")).json())["data"]] == ["new"]
        assert json.loads(await text_of(http, proxy, "ready")) == {"status": "ready", "upstreams": 2, "up": 1}


@pytest.mark.parametrize(("status", "is_ready"), [(200, True), (401, True), (404, True), (503, False), (None, False)])
async def test_readiness_the_page_and_the_metrics_tell_of_a_server_that_is_down(
    server, proxied, http, status, is_ready
):
    server.routes["/v1/models"] = lambda body: json_answer({}, status)
    if status is None:
        server.stop()
    async with proxied() as (proxy, _):
        assert (await http.get(own_url(proxy, "ready"))).status == (200 if is_ready else 503)
        assert (await http.get(own_url(proxy, "health"))).status == 200
        (upstream,), (up,) = (
            (await state_of(http, proxy))["upstreams"],
            await samples(http, proxy, "swarm_proxy_upstream_up"),
        )
    assert (upstream["trouble"] is None, up.value == 1) == (is_ready, is_ready)


async def test_a_server_that_comes_back_is_ready_again(server, proxied, http):
    asked = []
    server.routes["/v1/models"] = lambda body: asked.append(True) or json_answer({}, 503 if len(asked) == 1 else 200)
    async with proxied() as (proxy, _), asyncio.timeout(20):
        while (await http.get(own_url(proxy, "ready"))).status == 503:
            await asyncio.sleep(0.05)
    assert len(asked) == 2


def settings_from(tmp_path, text, *flags):
    (file := tmp_path / "proxy.toml").write_bytes(text.encode() if isinstance(text, str) else text)
    with command.make_context("proxy", ["--config", str(file), *flags]) as context:
        return context.params | {"token": secret("page-token")}


def test_a_flag_beats_a_variable_which_beats_the_file(tmp_path, monkeypatch):
    text = '\ufeffupstream = "http://a"\r\nport = 1\r\ndrain = 1\r\nmax_disk = "2 GB"\r\nout = "traffic"\r\n'
    text += 'text-calls = false\r\nunary = true\r\nsample = 0.5\r\npage-token = "sesame"\r\nreplays = "1"'
    for name, value in {"PORT": "2", "DRAIN": "2", "UNARY": "false", "DROP_FAILED_THINKING": "0"}.items():
        monkeypatch.setenv(f"SWARM_PROXY_{name}", value)
    expected = {"upstream": ("http://a",), "port": 3, "drain": 2, "replays": 1, "max_disk_bytes": 2 * 10**9}
    expected |= {"text_calls": False, "unary": False, "failed_thinking": False, "recover": None, "sample": 0.5}
    expected |= {"out": tmp_path / "traffic", "token": "sesame"}
    given = settings_from(tmp_path, text, "--port", "3")
    assert {name: given[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("upstrem = 1", "Did you mean `upstream`"),
        ("port = 80.5", "`port`: '80.5' is not a valid"),
        ("port = [1]", "`port`: it takes text"),
        ("out = ''", "`out`: it is empty"),
        ("recover = 'perhaps'", "not a valid boolean"),
        ("max-disk = 1\nmax_disk = 2", "given twice"),
        ("page-token = 1", "text in quotes"),
        ("[proxy]\nport = 1", "is a table"),
        ("upstream = http://a", "not valid TOML"),
        ("port = 1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, text, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        settings_from(tmp_path, text)


async def test_the_shipped_settings_give_json_logs(server, http, tmp_path):
    server.play(chat_answer("Hm."), chat_answer(text="Done."))
    env = {"SWARM_PROXY_CONFIG": str(DEPLOY / "proxy.toml"), "SWARM_PROXY_UPSTREAM": server.url}
    with proxy_process(env=env | {"SWARM_PROXY_OUT": str(tmp_path)}) as proxy:
        await chat(http, proxy)
        lines = [json.loads(line) for line in proxy.stop().splitlines()]
    events = {line.get("event"): line for line in lines}
    assert all({"time", "level", "message"} <= set(line) for line in lines)
    assert (events["listening"]["url"], events["page"]["url"]) == (proxy.url, proxy.page_url)
    assert [events["failure"][key] for key in ("symptom", "delivered", "repairs")] == ["think_only", "ok", ["recover"]]
    assert events["summary"]["message"].startswith("The server failed 1 of 1 request. The proxy cured 1")
    assert (events["summary"]["cured"], open_run(tmp_path).info.settings["proxy"]["keep"]) == (1, "failures")


@needs("openssl")
async def test_a_private_authority_is_trusted_for_side_requests_too(http, tmp_path):
    async def handle(request):
        if request.path == "/v1/chat/completions":
            events = chat_events("Hm.", raw="Hm.</think><|im_end|>")
            return web.Response(body=b"".join(events), content_type="text/event-stream")
        tokens = (await request.json()).get("tokens", []) if request.body_exists else []
        return web.json_response({"version": "1", "prompt": "".join(map(chr, tokens))})

    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key.pem -out ca.pem"
    subprocess.run(["openssl", *make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    (app := web.Application()).router.add_route("*", "/{path:.*}", handle)
    await (server := TestServer(app)).start_server(ssl=tls)
    async with server:
        url = str(server.make_url("/"))
        async with serve_proxy(Endpoint(url), ProxySettings()) as proxy:
            status, refusal = await chat(http, proxy)
        with ExitStack() as stack:
            process = proxy_process("--upstream", url, "--ca-file", tmp_path / "ca.pem", "--token-ids", "--no-recover")
            proxy = await asyncio.to_thread(stack.enter_context, process)
            assert (await chat(http, proxy))[0] == 200
            assert [each["cause"] for each in (await state_of(http, proxy, 1))["causes"]] == ["eos_after_think"]
            await text_of(http, proxy, "ready")
    assert (status, "certificate" in refusal) == (502, True)
    assert "holds no certificate" in swarm("proxy", "--upstream", url, "--ca-file", tmp_path / "key.pem").stderr


async def test_the_dashboard_names_only_metrics_that_are_served(proxied, http):
    named = set(re.findall(r"(swarm_proxy_\w+?)(?:_bucket)?\b", (DEPLOY / "grafana-dashboard.json").read_text()))
    async with proxied() as (proxy, _):
        served = set(re.findall(r"# TYPE (\w+)", await text_of(http, proxy, "metrics")))
    assert named and named <= served


@needs("promtool")
async def test_prometheus_takes_the_metrics_and_its_alerts_catch_a_first_burst(proxied, http):
    async with proxied() as (proxy, _):
        await chat(http, proxy)
        subprocess.run(
            ["promtool", "check", "metrics"], input=await text_of(http, proxy, "metrics"), text=True, check=True
        )
    subprocess.run(["promtool", "test", "rules", Path(__file__).with_name("alerts_test.yml")], check=True)


def start_nginx(folder, ports):
    """With the shipped settings, on these ports in place of 8080, 8001 and 8002."""
    shipped = dict(zip(("8080", "8001", "8002"), map(str, ports), strict=True))
    settings = re.sub(r"(?<=:)80\d\d\b", lambda port: shipped[port[0]], (DEPLOY / "nginx.conf").read_text())
    paths = "".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (file := folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ access_log off; {paths}\n{settings}}}"
    )
    return subprocess.Popen(["nginx", "-e", folder / "nginx.log", "-c", file])


@pytest.mark.slow
@needs("nginx")
async def test_a_rolling_restart_behind_nginx_loses_no_request(server, http, tmp_path):
    failed_once, replies, is_over = set(), [], False

    def respond(body):
        task = body["messages"][0]["content"]
        first, *rest = chat_events("Hm.", "Done." if int(task) % 3 or task in failed_once else "")
        failed_once.add(task)
        return Answer([first, 0.002 * (int(task) % 100), *rest])

    async def client(tasks):
        while not is_over:
            replies.append(await chat(http, balancer, task=str(next(tasks))))

    async def started(port):
        process = proxy_process("--upstream", server.url, "--port", port, "--out", tmp_path / "traffic" / str(port))
        return await asyncio.to_thread(stack.enter_context, process)

    server.respond, (front, *ports) = respond, [unused_port() for _ in range(3)]
    balancer = SimpleNamespace(url=f"http://127.0.0.1:{front}/v1")
    with ExitStack() as stack:
        stack.callback(stack.enter_context(start_nginx(tmp_path, [front, *ports])).terminate)
        proxies = {port: await started(port) for port in ports}
        socket.create_connection(("127.0.0.1", front)).close()
        clients = asyncio.gather(*map(client, [iter(range(10**6))] * 16))
        for port in ports * 2:
            await state_of(http, proxies[port], len(replies) // 100 + 20)
            await asyncio.to_thread(proxies[port].stop)
            proxies[port] = await started(port)
        is_over = True
        await clients
        for proxy in proxies.values():
            proxy.stop()

    assert [text for status, text in replies if not (status == 200 and "Done." in text and "[DONE]" in text)] == []
    outcomes = swarm_json("inspect", tmp_path / "traffic")["outcomes"]
    assert (outcomes["requests"], outcomes["cured"]) == (len(replies), len(range(0, len(replies), 3)))
    print(outcomes)
