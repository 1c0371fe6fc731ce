import asyncio
import copy

import pytest

from swarm.diagnose import judge_recording
from swarm.errors import SwarmError
from swarm.proxy.server import Hooks
from swarm.record import RunInfo, RunWriter, open_run
from swarm.repairs.settings import NO_REPAIRS
from tests.formats.templates import ACME
from tests.session.test_model_formats import serve_template
from tests.support.server import MODEL, Answer, chat_answer, chat_events, error_answer, json_answer, one_call_then_done

RAW = "Hm.</think><|tool_calls_section_begin|><|tool_call_begin|>functions_Read_1<|tool_call_argument_begin|>{}"
SWALLOWED = chat_answer("Hm.", raw=f"{RAW}<|tool_call_end|><|tool_calls_section_end|><|im_end|>")
HEALTHY_RAW = "</think>Done.<|im_end|>"
HEALTHY = chat_answer(text="Done.", raw=HEALTHY_RAW)
FAILED = {"role": "assistant", "content": "", "reasoning": "Hm."}


def body(task, *later):
    return {"model": MODEL, "stream": True, "messages": [{"role": "user", "content": task}, *copy.deepcopy(later)]}


def step(call_id):
    call = {"id": call_id, "function": {"name": "Glob", "arguments": "{}"}}
    return {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call_id, "content": "a.md"}


def places(folder):
    attempts = sorted(open_run(folder).attempts(), key=lambda attempt: attempt.started)
    return [(attempt.agent, attempt.step, attempt.retry) for attempt in attempts]


async def test_agents_steps_retries_and_causes_are_recorded(server, proxied, tmp_path):
    call = one_call_then_done(body("any"))
    server.play(call, call, SWALLOWED, SWALLOWED, SWALLOWED, chat_answer(text="Done."), SWALLOWED)
    async with proxied(NO_REPAIRS, tmp_path) as (_, send):
        await send(body("first"))
        await send(body("second"))
        await send(body("first", *step("a")))
        await send(body("second", *step("a")))
        await send(body("first", *step("a"), FAILED))
        await send(body("first", *step("renamed"), FAILED, FAILED))
        await send(body("second", *step("a")))

    one, two = "agent-1", "agent-2"
    assert places(tmp_path) == [
        (one, 0, 0),
        (two, 0, 0),
        (one, 1, 0),
        (two, 1, 0),
        (one, 1, 1),
        (one, 1, 2),
        (two, 1, 1),
    ]
    run = open_run(tmp_path)
    assert {outcome.agent: outcome.completed for outcome in run.outcomes} == {one: True, two: False}
    assert (run.info.kind, run.info.model, run.info.server_version) == ("proxy", MODEL, "0.0-test")
    assert [judged.verdict.cause for judged in judge_recording(run)].count("bad_call_id") == 4
    assert sorted(attempt.exchange().request for attempt in run.attempts()) == sorted(server.requests)


async def test_agents_with_the_same_prompt_are_not_taken_for_retries(server, proxied, tmp_path):
    async def when_all_have_asked(request):
        while len(server.requests) < 3:
            await asyncio.sleep(0.01)
        return SWALLOWED

    server.respond = when_all_have_asked
    async with proxied(NO_REPAIRS, tmp_path) as (_, send):
        for _ in range(2):
            await asyncio.gather(*(send(body("same")) for _ in range(3)))
    assert sorted(places(tmp_path)) == [(f"agent-{number}", 0, retry) for number in (1, 2, 3) for retry in (0, 1)]


async def test_a_server_that_rejects_the_token_field_is_asked_once(server, proxied, tmp_path):
    server.respond = lambda sent: error_answer(400, "extra field") if "return_token_ids" in sent else chat_answer("Hm.")
    async with proxied(NO_REPAIRS, tmp_path) as (_, send):
        assert [(await send(body(task))).status for task in "ab"] == [200, 200]
    assert len(server.requests) == 3
    assert [judged.verdict.cause for judged in judge_recording(open_run(tmp_path))] == ["unknown", "unknown"]


async def test_cut_replies_and_dead_servers_are_recorded(server, proxied, tmp_path):
    server.play(Answer(chat_events("Hm.")[:2], ending="reset"))
    async with proxied(NO_REPAIRS, tmp_path) as (_, send):
        await send(body("a"))
        server.stop()
        await send(body("a"))
    assert [judged.verdict.symptom for judged in judge_recording(open_run(tmp_path))] == ["cut", "http_error"]


async def test_a_clients_key_is_not_recorded(server, proxied, http, tmp_path):
    key = "sk-test-0123456789"
    server.play(error_answer(401, f"Incorrect API key {key}"))
    async with proxied(NO_REPAIRS, tmp_path) as (proxy, _):
        headers = {"Authorization": f"Bearer {key}"}
        assert key in await (await http.post(f"{proxy.url}/chat/completions", json=body(key), headers=headers)).text()
    (exchange,) = [attempt.exchange() for attempt in open_run(tmp_path).attempts()]
    assert key.encode() not in exchange.request + exchange.response
    assert not any(key.encode() in path.read_bytes() for path in tmp_path.iterdir())


async def test_a_folder_takes_one_recording(proxied, tmp_path):
    async with proxied(NO_REPAIRS, tmp_path):
        with pytest.raises(SwarmError, match="Another proxy"):
            async with proxied(NO_REPAIRS, tmp_path):
                pass
    RunWriter(tmp_path / "run", RunInfo(kind="run")).close()
    with pytest.raises(SwarmError, match="already holds a run"):
        async with proxied(NO_REPAIRS, tmp_path / "run"):
            pass


def hang_ups(folder):
    return [(each.verdict.symptom, each.attempt.reply.client_left) for each in judge_recording(open_run(folder))]


async def never(sent):
    await asyncio.Event().wait()


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


async def test_the_record_keeps_up_with_many_clients(server, proxied, tmp_path):
    async def version_once_attempts_wait(sent):
        await until(lambda: len(server.requests) >= 64)
        return json_answer({"version": "late"})

    server.routes["/version"] = version_once_attempts_wait
    server.play(HEALTHY)
    tasks, lags = iter(range(640)), []
    async with proxied(NO_REPAIRS, tmp_path) as (proxy, send):

        async def client():
            for task in tasks:
                await send(body(f"task {task}"))
                lags.append(len(lags) - proxy.counters["attempts_recorded"])

        await asyncio.gather(*(client() for _ in range(32)))
    assert min(lags[-100:]) < 200
    run = open_run(tmp_path)
    assert [attempt.generated for attempt in run.attempts()] == [HEALTHY_RAW] * 640
    assert (run.info.server_version, run.notes) == ("late", [])


@pytest.mark.parametrize(
    ("route", "count", "size", "most_waiting"),
    [
        ("/detokenize", 9, 4 * 2**20, 7),
        pytest.param("/version", 9, 4 * 2**20, 7, marks=pytest.mark.slow),
        pytest.param("/detokenize", 1040, 1, 1024, marks=pytest.mark.slow),
    ],
)
async def test_a_hanging_server_holds_back_only_so_many_attempts(
    server, proxied, tmp_path, route, count, size, most_waiting, caplog
):
    answer, sent_all = server.routes[route], []

    async def hang(sent):
        while not sent_all:
            await asyncio.sleep(0.05)
        return answer(sent)

    server.routes[route] = hang
    server.play(HEALTHY)
    async with proxied(NO_REPAIRS, tmp_path) as (proxy, send):
        for task in range(count):
            await send(body(f"{task}{'x' * size}"))
        await until(lambda: proxy.counters["attempts_recorded"] >= count - most_waiting)
        assert any("still running" in note for note in open_run(tmp_path).notes)
        sent_all.append(True)
    run = open_run(tmp_path)
    attempts = list(run.attempts())
    undecoded = sum(attempt.generated is None for attempt in attempts)
    assert [attempt.reply.token_ids for attempt in attempts] == [list(map(ord, HEALTHY_RAW))] * count
    assert proxy.counters["attempts_not_decoded"] == undecoded
    if route == "/detokenize":
        assert undecoded >= count - most_waiting
        assert [len(caplog.records), len(run.notes)] == [1, 1]
        assert run.notes[0].startswith(f"{undecoded} attempt(s) were recorded with their raw tokens undecoded")


async def test_a_failure_is_decoded_while_healthy_replies_wait(server, proxied, tmp_path):
    decode, causes = server.routes["/detokenize"], []

    async def failures_first(sent):
        await until(lambda: causes or len(sent["tokens"]) > len(HEALTHY_RAW))
        return decode(sent)

    server.routes["/detokenize"] = failures_first
    server.play(*[HEALTHY] * 70, SWALLOWED)
    hooks = Hooks(on_attempt=lambda judged: causes.append(judged.verdict.cause))
    async with proxied(NO_REPAIRS, tmp_path, hooks=hooks) as (_, send):
        for task in range(71):
            await send(body(str(task)))
    assert causes == ["bad_call_id", *["none"] * 70]


async def test_an_attempt_that_cannot_be_placed_is_counted(proxied, tmp_path, caplog):
    hooks = Hooks(name_agent=lambda sent: {"known": "one"}[sent["messages"][0]["content"]])
    async with proxied(NO_REPAIRS, tmp_path, hooks=hooks) as (proxy, send):
        assert [(await send(body(task))).status for task in ("odd", "known", "odd")] == [200] * 3
    assert (proxy.counters["attempts_recorded"], proxy.counters["attempts_not_recorded"], len(caplog.records)) == (
        1,
        2,
        1,
    )
    assert open_run(tmp_path).notes == ["The proxy could not record 2 attempt(s). No count here includes them."]


@pytest.mark.parametrize("stream", [True, False])
async def test_a_client_that_leaves_is_no_failure_of_the_server(server, proxied, tmp_path, stream):
    server.respond = (lambda sent: Answer(chat_events("Hm.")[:2], ending="stall")) if stream else never
    async with proxied(NO_REPAIRS, tmp_path) as (proxy, send):
        sending = asyncio.create_task(send(body("a") | {"stream": stream}))
        await until(lambda: server.requests)
        sending.cancel()
        await until(lambda: proxy.counters["clients_left"])
    assert hang_ups(tmp_path) == [("ok", True)]


async def test_attempts_in_flight_at_the_end_are_recorded(server, proxied, http, tmp_path):
    server.play(Answer(chat_events("Hm.")[:2], ending="stall"))
    async with proxied(NO_REPAIRS, tmp_path) as (proxy, _):
        replies = [await http.post(f"{proxy.url}/chat/completions", json=body(task)) for task in "abc"]
    for reply in replies:
        reply.close()
    assert hang_ups(tmp_path) == [("ok", True)] * 3


async def test_each_of_many_keys_is_removed(server, proxied, http, tmp_path):
    async with proxied(NO_REPAIRS, tmp_path) as (proxy, _):
        for key in (f"sk-test-Zq8{number:04}" for number in [*range(40), 0]):
            await (await http.post(f"{proxy.url}/chat/completions", json=body(key), headers={"X-Api-Key": key})).read()
    assert [b"sk-test" in attempt.exchange().request for attempt in open_run(tmp_path).attempts()] == [False] * 41


async def test_a_format_that_is_learned_late_judges_its_own_models_stored_replies(server, proxied, tmp_path):
    def answer(model, *events):
        return Answer([each.replace(MODEL.encode(), model.encode()) for each in events])

    serve_template(server, ACME)
    healthy, lost = chat_events(text="Done."), chat_events(raw="<call>Glob {broken</call><|done|>")
    server.play(answer("acme", *healthy), answer("acme", *lost), answer(MODEL, *SWALLOWED.chunks))
    async with proxied(NO_REPAIRS, tmp_path) as (proxy, send):
        for recorded, model in enumerate(("acme", "acme", MODEL), 1):
            await send(body(f"task {recorded}") | {"model": model})
            while proxy.counters["attempts_recorded"] < recorded:
                await asyncio.sleep(0.01)

    causes = [judged.verdict.cause for judged in judge_recording(open_run(tmp_path))]
    assert causes == ["none", "model_bad_arguments", "bad_call_id"]
