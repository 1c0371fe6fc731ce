"""The live page's routes, on a real socket."""

import asyncio
import base64
import contextlib
import json
import os
import shlex
import time
from unittest.mock import Mock

import pytest
from aiohttp import HttpVersion10, web
from aiohttp.test_utils import TestClient, TestServer, make_mocked_request
from swarm.proxy.sighting import Sighting

from swarm.cli.isolate import command as isolate
from swarm.diagnose import CAUSES, JudgedAttempt, Verdict
from swarm.isolate.sources import open_source
from swarm.proxy.live import LivePage
from swarm.proxy.live.access import refusal
from swarm.proxy.live.shelf import LARGEST_REQUEST, MOST_BYTES, MOST_FAILURES
from swarm.proxy.live.shown import TEXT_SHOWN
from swarm.proxy.live.timeline import Ring
from swarm.record import SCRIPTED_NOTICE, Attempt
from swarm.wire import Endpoint, Exchange, ReceivedCall, Reply

UPSTREAM = Endpoint("http://127.0.0.1:8000/v1", None)
TOKEN = "open: sesame's $é"
BODIES = {
    "chat": {"model": "m", "messages": [{"role": "user", "content": "Hi"}]},
    "messages": {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]},
    "responses": {"model": "m", "input": "Hi"},
}


def sighting(symptom="think_only", cause="eos_after_think", *, ago=0, api="chat", request=b"{}", **more):
    attempt = Attempt(reply=more.pop("reply", Reply()), generated=more.pop("generated", None))
    judged = JudgedAttempt(attempt, Verdict(symptom, cause, more.pop("evidence", "")))
    exchange = Exchange(api=api, request=request, ended=time.time() - ago)
    return Sighting(judged=judged, exchange=exchange, **{"model": "m"} | more)


@contextlib.asynccontextmanager
async def serving(*sightings, upstream=UPSTREAM, token=None, **client_options):
    page, app = LivePage(upstream, token), web.Application()
    page.mount(app)
    for each in sightings:
        page.add(each)
    async with TestClient(TestServer(app), **client_options) as client:
        yield client


async def state_of(client, span="hour"):
    return await (await client.get("/swarm/state", params={"span": span})).json()


async def failures_of(client):
    listed = (await state_of(client))["failures"]
    return [each | await (await client.get(f"/swarm/failures/{each['id']}")).json() for each in listed]


async def test_each_span_counts_its_own_replies_and_tells_what_reached_the_client():
    old = [sighting(ago=days * 86_400) for days in (40, 20, 0.5)]
    new = [*[sighting("ok", "none")] * 6, sighting(), sighting(recovered=True), sighting("http_error", "transport")]
    async with serving(*old, *new) as client:
        hour, day, month = [await state_of(client, span) for span in ("hour", "day", "month")]
        assert (await client.get("/swarm/state?span=year")).status == 400
    assert hour["total"] == {"replies": 9, "failed": 3, "delivered": 1, "recovered": 1, "transport": 1}
    assert [(each["total"]["replies"], each["total"]["failed"]) for each in (day, month)] == [(10, 4), (11, 5)]
    assert sum(bucket["replies"] for bucket in month["buckets"]) == 11
    first, facts = hour["causes"][0], CAUSES["eos_after_think"]
    assert (first["failed"], first["recovered"], first["symptoms"]) == (2, 1, [["think_only", 2]])
    assert (first["meaning"], first["culprit"], first["remedy"]) == (facts.meaning, facts.culprit, facts.remedy.text)
    assert first["commands"] == ["swarm proxy --upstream http://127.0.0.1:8000 --port 8001 --recover"]


def test_a_ring_forgets_what_it_has_gone_past_and_takes_a_late_reply():
    ring = Ring(10, 3)
    for when in (100, 101, 110, 130, 125):
        ring.add(when, None)
    assert [(bucket.start, bucket.replies) for bucket in ring.until(139)] == [(110, 1), (120, 1), (130, 1)]
    assert [bucket.replies for bucket in ring.until(155)] == [1, 0, 0]


@pytest.mark.parametrize("size", [2, 2**20])
async def test_a_flood_stays_within_the_limits_and_spares_a_rare_failure(size):
    flood = [sighting("http_error", "transport", request=b" " * size, model=str(n)) for n in range(120)]
    async with serving(sighting(), *flood) as client:
        held = await failures_of(client)
    assert len(held) == min(MOST_FAILURES, MOST_BYTES // size)
    assert (held[0]["model"], held[-1]["symptom"]) == ("119", "think_only")
    assert all(each["has_request"] for each in held)


async def test_a_failure_outlives_a_request_that_there_is_no_room_for():
    large = [sighting(cause=cause, request=b" " * LARGEST_REQUEST) for cause in list(CAUSES)[1:6]]
    async with serving(*large, sighting(request=b" " * (LARGEST_REQUEST + 1))) as client:
        held = await failures_of(client)
        gone = await client.get(f"/swarm/requests/{held[0]['id']}")
        assert (gone.status, "no longer held" in await gone.text()) == (404, True)
    assert [each["has_request"] for each in held] == [False, True, True, True, True, False]


async def test_text_is_shortened_in_the_middle_and_hidden_characters_are_spelled_out():
    text = "a\u202e\u200f\x1b\ud800" + "x" * 10**6 + "the end"
    async with serving(sighting(reply=Reply(reasoning=text), generated=text, model=text)) as client:
        (shown,) = await failures_of(client)
    for each in (shown["generated"], dict(shown["received"])["reasoning"], shown["model"]):
        assert each.startswith(r"a\u202e\u200f\x1b\ud800x") and each.endswith("the end")
        assert len(each) < TEXT_SHOWN + 100


async def test_no_secret_is_served():
    upstream = Endpoint("http://user:hunter2-pass@127.0.0.1:8000/v1?key=hunter2-query", "hunter2-server")
    text = 'hunter2/"client hunter2-server hunter2-pass hunter2-query'
    reply = Reply(reasoning=text, text=text, error=text, finish_reason=text, calls=[ReceivedCall("", text, text)])
    request = json.dumps({"input": text}).replace("/", "\\/").encode()
    # The cut in the middle of a long text falls inside the key.
    generated = "x" * (TEXT_SHOWN // 2 - 8) + text + "x" * TEXT_SHOWN
    secrets = ('hunter2/"client', "not-utf8-\udcff")
    seen = sighting(reply=reply, generated=generated, evidence=text, model=text, request=request, secrets=secrets)
    async with serving(seen, upstream=upstream) as client:
        state, (failure,) = await state_of(client), await failures_of(client)
        download = await (await client.get(f"/swarm/requests/{failure['id']}")).json()
    assert "hunter2" not in json.dumps([state, failure, download])
    assert (state["upstream"], download) == ("http://127.0.0.1:8000", {"input": " ".join(["[redacted]"] * 4)})


@pytest.mark.parametrize(
    ("reply", "notice"),
    [(Reply(model="swarm-lab/k2"), SCRIPTED_NOTICE), (Reply(model="k2"), None), (Reply(error="no such model"), None)],
)
async def test_the_notice_is_shown_when_the_lab_answers(reply, notice):
    async with serving(sighting(reply=reply, model="swarm-lab/k2")) as client:
        assert (await state_of(client))["notice"] == notice


@pytest.mark.parametrize(("api", "token"), [("chat", None), ("messages", TOKEN), ("responses", None)])
async def test_the_command_fetches_a_request_that_isolate_accepts(api, token, tmp_path, monkeypatch):
    upstream = Endpoint("http://127.0.0.1:8000/it's $(here)/v1", None)
    seen = sighting(api=api, request=json.dumps(BODIES[api]).encode())
    headers = {"Authorization": f"Bearer {token}"}
    async with serving(seen, upstream=upstream, token=token, headers=headers) as client:
        (failure,) = await failures_of(client)
        script = 'swarm() { printf "%s\\0" "$@"; }; ' + failure["command"]
        environment = {"PATH": os.environ["PATH"], "SWARM_PAGE_TOKEN": TOKEN}
        shell = await asyncio.create_subprocess_exec(
            "bash", "-c", script, cwd=tmp_path, env=environment, stdout=asyncio.subprocess.PIPE
        )
        name, *words = (await shell.communicate())[0].decode().split("\0")[:-1]
    monkeypatch.chdir(tmp_path)
    given = isolate.make_context(name, words).params
    assert (name, given["endpoint"]) == ("isolate", "http://127.0.0.1:8000/it's $(here)")
    (request,) = open_source(given["path"], api=given["api"]).requests
    assert (request.api, request.body) == (api, BODIES[api])
    assert "sesame" not in failure["command"]


async def test_the_command_uses_the_address_that_the_browser_sees():
    async with serving(sighting(api="completions"), sighting()) as client:
        chat, completions = await failures_of(client)
        path, page = f"/swarm/failures/{chat['id']}", "https://gateway.example/a;b/swarm/"
        command = (await (await client.get(path, params={"page": page})).json())["command"]
        assert (await client.get(path, params={"page": "--config=x/"})).status == 400
    assert f"{page}requests/{chat['id']}" in shlex.split(command)
    assert completions["command"] is None


PATHS = ["/swarm/", "/swarm/page.js", "/swarm/state", "/swarm/failures/0", "/swarm/requests/0", "/swarm/other"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"headers": {"Host": "rebound.example:8001"}}, "another host"),
        ({"headers": {"Host": "127.0.0.1.example"}}, "another host"),
        ({"headers": {"Host": "[::1"}}, "another host"),
        ({"headers": {"X-Forwarded-For": "127.0.0.1"}}, "load balancer"),
        ({"headers": {"forwarded": "for=192.0.2.1"}}, "load balancer"),
        ({"headers": {"Via": "1.1 gateway"}}, "load balancer"),
        ({"version": HttpVersion10}, "load balancer"),
    ],
)
@pytest.mark.parametrize("token", [None, " "])
async def test_without_a_token_a_relayed_or_rebound_request_is_refused(options, reason, token):
    async with serving(token=token, **options) as client:
        for path in PATHS:
            response = await client.get(path)
            text = await response.text()
            assert (response.status, reason in text, "SWARM_PAGE_TOKEN" in text) == (403, True, True)


@pytest.mark.parametrize("host", ["localhost:1", "LOCALHOST", "127.0.0.1:8001", "[::1]:8001"])
@pytest.mark.parametrize(
    ("peer", "served"),
    [("127.0.0.1", True), ("::1", True), ("::ffff:127.0.0.1", True), ("192.0.2.1", False), ("", False)],
)
def test_without_a_token_only_a_loopback_peer_is_served(host, peer, served):
    transport = Mock(get_extra_info={"peername": (peer, 1)}.get)
    request = make_mocked_request("GET", "/swarm/", {"Host": host}, transport=transport)
    assert (refusal(request, None) is None) == served


async def test_with_a_token_everyone_needs_it_and_anyone_may_use_it():
    def basic(pair):
        return f"Basic {base64.b64encode(pair.encode()).decode()}"

    async with serving(token=TOKEN, headers={"Host": "gateway.example", "X-Forwarded-For": "192.0.2.1"}) as client:
        for right in (f"Bearer {TOKEN}", basic(f"anyone:{TOKEN}"), basic(f":{TOKEN}")):
            assert (await client.get("/swarm/", headers={"Authorization": right})).status == 200
    async with serving(token=TOKEN) as client:
        for wrong in ("", "Bearer ", f"Bearer {TOKEN}x", TOKEN, basic(TOKEN), "Basic a", "Basic é"):
            for path in PATHS:
                response = await client.get(path, headers={"Authorization": wrong})
                assert (response.status, response.headers["WWW-Authenticate"][:6]) == (401, "Basic ")
        moved = await client.get("/swarm", allow_redirects=False)
        assert (moved.status, moved.headers["Location"]) == (302, "swarm/")


async def test_nothing_is_cached_and_the_proxys_own_routes_are_left_alone():
    async with serving() as client:
        for path in PATHS:
            headers = (await client.get(path)).headers
            assert (headers["Cache-Control"], headers["X-Content-Type-Options"]) == ("no-store", "nosniff")
            assert headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
        for path in ("/swarm/health", "/swarm/metrics"):
            assert await (await client.get(path)).text() == "404: Not Found"
