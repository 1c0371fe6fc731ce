"""The live page's routes, on a real socket."""

import asyncio
import base64
import json
import os
import shlex
import time

import pytest

from swarm.cli.isolate import command as isolate
from swarm.diagnose import CAUSES, Deployment, JudgedAttempt, Verdict
from swarm.isolate.sources import open_source
from swarm.proxy.live.failure import (
    LARGEST_REQUEST,
    MOST_BYTES,
    MOST_FAILURES,
    TEXT_SHOWN,
    RecentFailures,
    describe_failure,
)
from swarm.proxy.live.timeline import Timeline
from swarm.proxy.server import serve_proxy
from swarm.record import SCRIPTED_NOTICE, Attempt, ProxyVerdict, RunInfo, RunWriter
from swarm.repairs.settings import NO_REPAIRS, ProxySettings
from swarm.wire import Endpoint, Exchange, ReceivedCall, Reply, assemble
from tests.proxy.operating import failures_of, from_page, own_url, state_of
from tests.support.bad_replies import SOUND, THOUGHT
from tests.support.model_turns import APIS, Turn, play, request_for
from tests.support.server import MODEL, chat_answer, chat_events, error_answer, json_answer

TOKEN = "open: sesame's $é"
REQUEST = {"model": MODEL, "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
PATHS = ["", "state", "failures/0", "requests/0"]


def judged(symptom="think_only", cause="eos_after_think", *, ended=0, request=b"{}", evidence="", **more):
    exchange = Exchange(api="chat", request=request, status=200)
    attempt = Attempt(**{"reply": Reply()} | more, ended=ended, exchange=lambda: exchange)
    return [JudgedAttempt(attempt, Verdict(symptom, cause, evidence))]


def described(attempts, model="m", secrets=()):
    return describe_failure(attempts, model, Deployment(), secrets)


def record_stops(folder, *days_ago):
    """A proxy's folder with a think-only stop at each of these times."""
    with RunWriter(folder, RunInfo(kind="proxy")) as writer:
        for when in (time.time() - days * 86_400 for days in days_ago):
            sent, response = json.dumps(REQUEST).encode(), b"".join(chat_events("Hm."))
            exchange = Exchange(api="chat", request=sent, response=response, status=200, started=when, ended=when)
            writer.add(Attempt(reply=assemble(exchange)), exchange, ProxyVerdict("think_only", "unknown"))


async def test_each_span_counts_its_own_requests_and_tells_what_reached_the_client(server, proxied, http, tmp_path):
    record_stops(tmp_path, 40, 20, 0.5)
    stop, healthy = chat_answer("Hm."), chat_answer(text="Done.")
    server.play(*[healthy] * 6, stop, healthy, stop, stop, error_answer(404, "No."))
    async with proxied(ProxySettings(recover_tries=1), tmp_path) as (proxy, send):
        for _ in range(9):
            await send(REQUEST)
        hour, day, month = [await state_of(http, proxy, 9, span) for span in ("hour", "day", "month")]
        assert (await http.get(proxy.page_url.replace("/?", "/state?span=year&"))).status == 400
    assert hour["total"] == {"requests": 9, "failed": 3, "bad_reply": 1, "cured": 1, "error": 1}
    assert [(each["total"]["requests"], each["total"]["failed"]) for each in (day, month)] == [(10, 4), (11, 5)]
    assert sum(bucket["requests"] for bucket in month["buckets"]) == 11
    assert len(hour["failures"]) == 5
    first, facts = hour["causes"][0], CAUSES["unknown"]
    assert (first["failed"], first["cured"], first["symptoms"]) == (2, 1, [["think_only", 2]])
    assert (first["meaning"], first["culprit"]) == (facts.meaning, facts.culprit)
    assert first["commands"] == []


@pytest.mark.parametrize("keep", ["all", "failures", "none"])
async def test_a_cure_shows_each_step_and_a_restart_keeps_it(server, proxied, http, tmp_path, keep):
    play(server, "chat", Turn(THOUGHT), Turn(), SOUND)
    seen = []
    for requests in (2, 0):
        async with proxied(ProxySettings(keep=keep), tmp_path) as (proxy, send):
            for _ in range(requests):
                await send(request_for("chat"))
            state, (failure,) = await state_of(http, proxy, 2), await failures_of(http, proxy)
            seen.append((state["first_line"], state["details"], [step["title"] for step in failure["steps"]]))
            if requests or keep != "none":
                first, *_, delivered = (dict(step["panels"]) for step in failure["steps"])
                assert dict(first["The server sent"])["reasoning"] == THOUGHT
                assert dict(delivered["The client received"])["calls"].startswith("read_file(")
            assert failure["has_request"] == bool(requests or keep != "none")
    assert seen[0] == seen[1]
    assert seen[0][2] == [
        "First reply: think_only, cause unknown",
        "Further try by --recover: empty, cause unknown",
        "Further try by --recover: healthy",
        "Delivered: a healthy reply",
    ]


@pytest.mark.parametrize(("settings", "advises_a_cure"), [(ProxySettings(), False), (NO_REPAIRS, True)])
async def test_a_remedy_fits_the_engine_and_the_running_proxy(server, proxied, http, settings, advises_a_cure):
    message = {"content": '<tool_call>\n{"name": "read_file", "arguments": {"path": "a"}}\n</tool_call>'}
    server.play(json_answer({"choices": [{"message": message, "finish_reason": "stop"}], "timings": {}}))
    del server.routes["/version"]
    async with proxied(settings) as (proxy, send):
        await send(request_for("chat"))
        (cause,) = (await state_of(http, proxy, 1))["causes"]
    assert (cause["cause"], "--jinja" in cause["remedy"], "vLLM" in cause["remedy"]) == ("call_in_text", True, False)
    assert ("runs without `--text-calls`" in cause["remedy"]) == advises_a_cure
    assert not any("swarm proxy" in command or "URL" in command for command in cause["commands"])


def test_a_timeline_forgets_what_it_has_gone_past_and_takes_a_late_reply():
    timeline = Timeline(10, 3)
    for when in (100, 101, 110, 130, 125, 102):
        timeline.add(judged(ended=when))
    assert [(start, each.outcomes.requests) for start, each in timeline.until(139).items()] == [
        (110, 1),
        (120, 1),
        (130, 1),
    ]
    assert [each.outcomes.requests for each in timeline.until(155).values()] == [1, 0, 0]


@pytest.mark.parametrize("size", [2, 2**20])
def test_a_flood_stays_within_the_limits_and_spares_a_rare_failure(size):
    recent, request = RecentFailures(), b"{}".ljust(size)
    recent.add(described(judged()))
    for number in range(120):
        recent.add(described(judged("http_error", "transport", request=request), str(number)))
    held = recent.oldest_first
    assert len(held) == min(MOST_FAILURES, MOST_BYTES // size)
    assert (held[-1].model, held[0].kind.symptom) == ("119", "think_only")
    assert all(each.request for each in held)


def test_a_failure_outlives_a_request_that_there_is_no_room_for():
    recent = RecentFailures()
    for cause, size in zip(list(CAUSES)[1:], [*[LARGEST_REQUEST] * 5, LARGEST_REQUEST + 1], strict=False):
        recent.add(described(judged(cause=cause, request=b"{}".ljust(size))))
    assert [bool(each.request) for each in recent.oldest_first] == [False, True, True, True, True, False]


def test_text_is_shortened_in_the_middle_and_hidden_characters_are_spelled_out():
    text = "a\u202e\u200f\x1b\ud800" + "x" * 10**6 + "the end"
    failure = described(judged(reply=Reply(reasoning=text), generated=text), text)
    generated, received = (dict(fields) for _, fields in failure.steps[0]["panels"])
    for each in (generated[""], received["reasoning"], failure.model):
        assert each.startswith(r"a\u202e\u200f\x1b\ud800x") and each.endswith("the end")
        assert len(each) < TEXT_SHOWN + 100


@pytest.mark.parametrize("padding", [0, LARGEST_REQUEST])
def test_no_secret_is_shown(padding):
    text = 'hunter2/"client hunter2-in-body'
    reply = Reply(reasoning=text, text=text, error=text, finish_reason=text, calls=[ReceivedCall("", text, text)])
    request = json.dumps({"input": text + "." * padding, "api_key": "hunter2-in-body"}).replace("/", "\\/").encode()
    # The cut in the middle of a long text falls inside the key.
    generated = "x" * (TEXT_SHOWN // 2 - 9) + f" {text} " + "x" * TEXT_SHOWN
    attempts = judged(reply=reply, generated=generated, evidence=text, request=request)
    assert "hunter2" not in repr(described(attempts, text, ('hunter2/"client', "not-utf8-\udcff")))


@pytest.mark.parametrize(("status", "notice"), [(200, SCRIPTED_NOTICE), (404, None)])
async def test_the_notice_is_shown_when_the_lab_answers(server, proxied, http, status, notice):
    server.play(json_answer({"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}, status))
    async with proxied() as (proxy, send):
        await send(REQUEST | {"model": "swarm-lab/k2", "stream": False})
        assert (await state_of(http, proxy, 1))["notice"] == notice


@pytest.mark.parametrize("api", APIS)
async def test_the_command_fetches_a_request_that_isolate_accepts(server, http, api, tmp_path, monkeypatch):
    root = f"http://127.0.0.1:{server.port}/it's $(here)"
    async with serve_proxy(Endpoint(root, None), NO_REPAIRS, page_token=TOKEN) as proxy:
        route = "chat/completions" if api == "chat" else api
        await (await http.post(f"{proxy.url}/{route}", json=request_for(api))).read()
        (failure,) = await failures_of(http, proxy, 1)
        script = 'swarm() { printf "%s\\0" "$@"; }; ' + failure["command"]
        shell = await asyncio.create_subprocess_exec(
            "bash", "-c", script, cwd=tmp_path, env={"PATH": os.environ["PATH"]}, stdout=asyncio.subprocess.PIPE
        )
        name, *words = (await shell.communicate())[0].decode().split("\0")[:-1]
        its_token = failure["request_url"].partition("?")[2]
        assert [(await http.get(f"{own_url(proxy, path)}?{its_token}")).status for path in PATHS] == [401] * 4
    monkeypatch.chdir(tmp_path)
    given = isolate.make_context(name, words).params
    assert (name, given["endpoint"]) == ("isolate", root)
    (request,) = open_source(given["path"], api=given["api"]).requests
    assert (request.api, request.body) == (api, request_for(api))
    assert "sesame" not in failure["command"]


async def test_the_command_uses_the_address_that_the_browser_sees(server, proxied, http):
    server.play(error_answer(400, "No."))
    async with proxied() as (proxy, send):
        for api in ("completions", "chat"):
            await send(REQUEST, api)
        chat, completions = await failures_of(http, proxy, 2)
        path, page = f"failures/{chat['id']}", "https://gateway.example/a;b/swarm/"
        command = (await from_page(http, proxy, path, page=page))["command"]
        assert (await http.get(proxy.page_url.replace("/?", f"/{path}?page=--config=x/&"))).status == 400
        gone = await http.get(proxy.page_url.replace("/?", "/requests/0?"))
        assert (gone.status, "no longer held" in await gone.text()) == (404, True)
    assert shlex.split(command)[4].startswith(f"{page}requests/{chat['id']}?token=")
    assert completions["command"] is None


@pytest.mark.parametrize("token", [None, " "])
async def test_a_token_is_made_up_and_this_machine_needs_it_too(proxied, http, token):
    async with proxied(page_token=token) as (proxy, _), proxied() as (other, _):
        assert [(await http.get(own_url(proxy, f"{path}?token="))).status for path in PATHS] == [401] * 4
        assert (await http.get(own_url(proxy, f"?{other.page_url.partition('?')[2]}"))).status == 401
        for url in (proxy.page_url, proxy.page_url.replace("/?", "?"), proxy.page_url.replace("swarm/?", "?")):
            opened = await http.get(url)
            assert (opened.status, opened.cookies) == (200, {})


async def test_everyone_needs_the_token_and_anyone_may_use_it(proxied, http):
    def basic(pair):
        return f"Basic {base64.b64encode(pair.encode()).decode()}"

    relayed = {"Host": "gateway.example", "X-Forwarded-For": "192.0.2.1"}
    async with proxied(page_token=TOKEN) as (proxy, _):
        for right in (f"Bearer {TOKEN}", basic(f"anyone:{TOKEN}"), basic(f":{TOKEN}")):
            assert (await http.get(own_url(proxy, ""), headers=relayed | {"Authorization": right})).status == 200
        for wrong in ("", "Bearer ", f"Bearer {TOKEN}x", TOKEN, basic(TOKEN), "Basic a", "Basic é"):
            for path in PATHS:
                response = await http.get(own_url(proxy, path), headers={"Authorization": wrong})
                assert (response.status, response.headers["WWW-Authenticate"][:6]) == (401, "Basic ")


@pytest.mark.parametrize("judge", [True, False])
async def test_nothing_below_the_page_goes_upstream(server, proxied, http, judge):
    relayed = []
    paths = [*PATHS, "other", "health", "metrics"]
    server.routes |= {f"/swarm/{path}": lambda body: relayed.append(True) for path in paths}
    async with proxied(judge=judge) as (proxy, _):
        for path in paths:
            for method in ("GET", "POST"):
                await (await http.request(method, proxy.page_url.replace("/?", f"/{path}?"))).read()
    assert (relayed, proxy.counters["requests"]) == ([], 0)


async def test_nothing_is_cached(proxied, http):
    async with proxied() as (proxy, _):
        for path in (*PATHS, "page.js"):
            headers = (await http.get(proxy.page_url.replace("/?", f"/{path}?"))).headers
            assert (headers["Cache-Control"], headers["X-Content-Type-Options"]) == ("no-store", "nosniff")
            assert headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
