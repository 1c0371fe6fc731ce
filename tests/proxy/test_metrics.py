"""What Prometheus reads from a proxy that records nothing."""

import asyncio
import re
from collections import Counter

import pytest
from prometheus_client.parser import text_string_to_metric_families

from swarm.proxy.metrics import MOST_MODELS, OTHER_MODEL
from swarm.repairs.settings import ProxySettings
from swarm.wire.apis import AGENT_APIS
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


async def page(http, proxy, name):
    async with http.get(f"{proxy.url.removesuffix('v1')}swarm/{name}") as response:
        assert response.status == 200
        return await response.text()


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


async def samples(http, proxy, name):
    families = text_string_to_metric_families(await page(http, proxy, "metrics"))
    return [sample for family in families for sample in family.samples if sample.name == name]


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
    async with proxied() as (proxy, send):
        for name in names:
            await send(STREAMED | {"model": name})
        counts = await replies(http, proxy, len(names), "model")
    assert counts == {**{(name,): 1 for name in served[:MOST_MODELS]}, (OTHER_MODEL,): 36}


async def test_the_alert_rules_name_only_metrics_that_are_served(proxied, http):
    async with proxied() as (proxy, send):
        await send(STREAMED)
        await replies(http, proxy, 1)
        named = set(re.findall(r"swarm_proxy_\w+", await page(http, proxy, "alerts.yml")))
        assert len(named) == 3
        assert [name for name in named if not await samples(http, proxy, name)] == []
