"""What Prometheus reads from a proxy that records nothing."""

import asyncio
import re
from collections import Counter

import pytest

from swarm.proxy.metrics import MOST_MODELS, OTHER_MODEL
from swarm.repairs.settings import ProxySettings
from swarm.wire.apis import AGENT_APIS
from tests.proxy.operating import counts_by, proxy_process, samples, state_of, text_of
from tests.support.bad_replies import BAD, SEND, SOUND
from tests.support.command import swarm, swarm_json
from tests.support.model_turns import Turn, play, request_for
from tests.support.responses import text_item, thinking_item
from tests.support.server import MODEL, Answer, chat_answer, error_answer, json_answer

USER = {"role": "user", "content": "Look."}
REQUESTS = {
    "chat": {"model": MODEL, "messages": [USER]},
    "responses": {"model": MODEL, "input": [USER]},
    "messages": {"model": MODEL, "max_tokens": 100, "messages": [USER]},
}
STREAMED = REQUESTS["chat"] | {"stream": True}


def whole_reply(api, text):
    if api == "chat":
        message = {"role": "assistant", "reasoning": "Hm.", "content": text}
        return {"id": "r1", "model": MODEL, "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
    if api == "responses":
        output = [thinking_item("Hm."), *[text_item(text)] * bool(text)]
        return {"id": "r1", "object": "response", "model": MODEL, "status": "completed", "output": output}
    content = [{"type": "thinking", "thinking": "Hm."}, *[{"type": "text", "text": text}] * bool(text)]
    return {"id": "r1", "type": "message", "role": "assistant", "content": content, "stop_reason": "end_turn"}


async def replies(http, proxy, expected, *labels):
    """The replies by these labels, once the proxy has judged as many as expected."""
    async with asyncio.timeout(10):
        while True:
            counts = Counter()
            for sample in await samples(http, proxy, "swarm_proxy_replies_total"):
                counts[tuple(sample.labels[label] for label in labels)] += sample.value
            if counts.total() >= expected:
                return counts
            await asyncio.sleep(0.02)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", REQUESTS)
async def test_every_reply_is_judged_and_timed(server, proxied, http, api, stream):
    request = REQUESTS[api] | {"stream": stream}
    server.routes["/v1/messages"] = lambda body: server.respond(body)
    wholes = [whole_reply(api, text) for text in ("Done.", "", "Done.")]
    answers = [Answer([AGENT_APIS[api].as_stream(each, request)]) if stream else json_answer(each) for each in wholes]
    server.play(*answers, error_answer(400, "No."))
    async with proxied(ProxySettings(recover=False)) as (proxy, send):
        for _ in range(4):
            await send(request, api)
        counts = await replies(http, proxy, 4, "model", "api", "symptom")
        (timed,) = await samples(http, proxy, "swarm_proxy_reply_seconds_count")

    assert counts == {(MODEL, api, "ok"): 2, (MODEL, api, "think_only"): 1, (MODEL, api, "http_error"): 1}
    assert (timed.labels, timed.value) == ({"model": MODEL, "api": api}, 3)


@pytest.mark.parametrize(("asks", "cause"), [(False, "unknown"), (True, "eos_after_think")])
async def test_raw_tokens_are_asked_for_only_on_request(server, proxied, http, asks, cause):
    server.respond = lambda body: chat_answer(
        "Hm.", raw="Hm.</think><|im_end|>" if "return_token_ids" in body else None
    )
    async with proxied(ProxySettings(token_ids_unrecorded=asks, recover=False)) as (proxy, send):
        await send(STREAMED)
        assert await replies(http, proxy, 1, "cause") == {(cause,): 1}


async def test_a_recovered_failure_still_counts_and_says_so(server, proxied, http):
    server.play(chat_answer("Hm."), chat_answer("So.", "Done."))
    async with proxied(ProxySettings(recover=True)) as (proxy, send):
        assert b"Done." in (await send(STREAMED)).response
        counts = await replies(http, proxy, 2, "symptom", "recovered")
    assert counts == {("think_only", "true"): 1, ("ok", "false"): 1}


async def test_no_client_can_make_the_labels_grow(server, proxied, http):
    server.respond = lambda body: error_answer(404, "No.") if "typo" in body["model"] else chat_answer(text="Done.")
    served = [f'model "{number}"\\' for number in range(MOST_MODELS + 5)]
    names = [*(f"typo {number}" for number in range(30)), "long" * 100, *served]
    del server.routes["/v1/models"]
    async with proxied() as (proxy, send):
        for name in names:
            await send(STREAMED | {"model": name})
        counts = await replies(http, proxy, len(names), "model")
    assert counts == {**{(name,): 1 for name in served[:MOST_MODELS]}, (OTHER_MODEL,): 36}


async def test_the_alert_rules_name_only_metrics_that_are_served_before_any_traffic(proxied, http):
    async with proxied() as (proxy, _):
        named = set(re.findall(r"swarm_proxy_\w+", await text_of(http, proxy, "alerts.yml")))
        assert len(named) == 5
        assert [name for name in named if not await samples(http, proxy, name)] == []


async def test_the_metrics_the_page_the_log_and_inspect_agree(server, http, tmp_path):
    stop, announced = BAD["thinking alone"].turn, Turn(text="Now I will read the file:")
    turns = [SOUND, stop, stop, SOUND, BAD["a wrong type"].turn, *[stop] * 4, error_answer(404, "No."), announced]
    play(server, "chat", *turns)
    renamed = request_for("chat", made=SEND, model=MODEL)
    with proxy_process("--upstream", server.url, "--out", tmp_path, "--no-continue") as proxy:
        for request in [*[request_for("chat")] * 5, renamed]:
            await (await http.post(f"{proxy.url}/chat/completions", json=request)).read()
        state = await state_of(http, proxy, 6)
        wanted = "delivered outcome,delivered symptom,replies symptom,replies asked_by,repairs repair,tokens asked_by"
        outcomes, delivered, sent, askers, repairs, tokens = [
            await counts_by(http, proxy, *each.split()) for each in wanted.split(",")
        ]
        suspicions = await counts_by(http, proxy, "suspicions", "suspicion")
        metrics, log = await text_of(http, proxy, "metrics"), proxy.stop()

    line = "The server failed 4 of 6 requests. The proxy cured 2, for 100% more tokens. 2 reached clients."
    assert state["first_line"] == line
    assert all(line in text for text in (metrics.splitlines()[0], log, swarm("inspect", tmp_path).stdout))
    summary = swarm_json("inspect", tmp_path)
    assert outcomes == {"healthy": 2, "cured": 2, "bad_reply": 1, "error": 1}
    assert (delivered, sent) == (summary["delivered"], summary["symptoms"])
    assert (askers, tokens) == ({"client": 6, "recover": 5}, {"client": 50, "proxy": 50})
    assert repairs == summary["outcomes"]["repairs"] == {"recover": 2, "arguments": 1, "ids": 1}
    assert suspicions == summary["suspicions"] == {name: count for name, count, _ in state["suspicions"]}
    assert ("announced_only 1" in log, "ids 1" in log, "ids 1" in state["details"][0]) == (True, True, True)
