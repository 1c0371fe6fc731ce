import asyncio
import json
import time

import pytest

from swarm.agents.launcher import run_swarm
from swarm.agents.settings import RunSettings
from swarm.diagnose import summarise
from swarm.errors import SwarmError, UsageError
from swarm.record import open_run
from swarm.session import Target
from swarm.wire import Endpoint
from tests.support.server import (
    Answer,
    ScriptedServer,
    chat_answer,
    chunk,
    error_answer,
    json_answer,
    one_call_then_done,
)

CALL = chat_answer("I will look.", calls=[("functions.Glob:0", "Glob", '{"pattern": "*.md"}')])
THINK_ONLY = chat_answer("I will read it.", raw="I will read it.</think><|im_end|>")
DONE = chat_answer("That is all.", "Done.")


@pytest.fixture
def run(server, tmp_path):
    def start(model=None, **settings):
        quick = {"agents": 1, "ramp": 0, "backoff_scale": 0, "prefix_tokens": 0}
        return run_swarm(RunSettings(**quick | settings), Target(Endpoint(server.url, None), model), tmp_path / "run")

    return start


async def test_the_record_gives_back_what_was_sent_and_the_same_verdicts(run, server, tmp_path):
    server.play(CALL, THINK_ONLY, DONE)
    summary = await run()
    recording = open_run(tmp_path / "run")
    assert [attempt.exchange().request for attempt in recording.attempts()] == server.requests
    places = [(attempt.agent, attempt.step, attempt.retry) for attempt in recording.attempts()]
    assert places == [("agent-0", 0, 0), ("agent-0", 1, 0), ("agent-0", 1, 1), ("lead", 0, 0)]
    assert summary.causes == {"none": 3, "eos_after_think": 1}
    assert (summary.first_attempts, summary.first_failures, summary.agents_completed) == (3, 1, 1)
    assert summarise(recording).as_json() == summary.as_json()
    assert (recording.info.server_version, recording.info.settings["seed"]) == ("0.0-test", 0)


@pytest.mark.parametrize(
    ("profile", "call_id", "failed_turns"),
    [
        ("kimi-code-0.39", "functions_Glob_0", 1),
        ("kimi-code-2", "functions_Glob_0", 0),
        ("faithful", "functions.Glob:0", 0),
    ],
)
async def test_what_each_profile_replays(run, server, profile, call_id, failed_turns):
    server.play(CALL, THINK_ONLY, DONE)
    await run(profile=profile)
    retried = server.bodies[2]
    _, _, turn, result, *rest = retried["messages"]
    assert (turn["tool_calls"][0]["id"], result["tool_call_id"], turn["reasoning"]) == (
        call_id,
        call_id,
        "I will look.",
    )
    assert "README.md" in result["content"]
    assert len(rest) == failed_turns
    assert not {"tool_choice", "temperature", "top_p"} & retried.keys()


async def test_an_agent_is_lost_after_its_attempts_and_the_lead_hears_of_it(run, server):
    server.play(*[THINK_ONLY] * 10, DONE)
    summary = await run()
    assert (summary.attempts, summary.agents_failed, summary.first_failures) == (11, 1, 1)
    assert "agent-0: FAILED" in server.bodies[-1]["messages"][-1]["content"]


async def test_an_agent_that_never_finishes_is_given_up(run, server):
    server.play(CALL)
    summary = await run(max_steps=3)
    assert (summary.attempts, summary.agents_failed) == (6, 1)


@pytest.mark.parametrize(("concurrency", "peak"), [(None, 6), (2, 2)])
async def test_concurrency_is_apart_from_the_number_of_agents(run, server, concurrency, peak):
    server.respond = lambda body: Answer([0.1, *DONE.chunks])
    summary = await run(agents=6, concurrency=concurrency)
    assert (summary.load.peak_requests, summary.agents_completed) == (peak, 6)


async def test_transport_failures_are_retried_and_kept_out_of_the_rate(run, server, tmp_path):
    busy = error_answer(429, "Slow down", **{"Retry-After": "1"})
    server.play(busy, error_answer(503, "Busy"), Answer([chunk({"reasoning": "I"})], ending="reset"), DONE)
    summary = await run()
    assert summary.symptoms == {"http_error": 2, "cut": 1, "ok": 2}
    assert (summary.first_attempts, summary.agents_completed) == (1, 1)
    refused, second, *_ = open_run(tmp_path / "run").attempts()
    assert second.started - refused.ended >= 0.99


async def test_a_server_that_restarts_in_mid_stream_loses_no_agent(run, server):
    server.play(Answer([chunk({"reasoning": "I"})], ending="stall"))
    running = asyncio.create_task(run(backoff_scale=0.2))
    while not server.requests:
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.1)
    await asyncio.to_thread(server.stop)
    await asyncio.sleep(0.3)
    restarted = ScriptedServer(port=server.port)
    summary = await running
    restarted.stop()
    assert (summary.agents_completed, summary.symptoms["cut"], summary.symptoms["ok"]) == (1, 1, 4)


@pytest.mark.parametrize("complaint", ["Unknown field return_token_ids", "Bad request"])
async def test_a_server_that_rejects_the_token_field_still_works(run, server, complaint):
    think_only = chat_answer("I will read it.")
    server.respond = lambda body: error_answer(400, complaint) if "return_token_ids" in body else think_only
    summary = await run(agents=3, attempts=2)
    assert summary.verdicts == {("think_only", "unknown"): 8}
    assert "rejects the request for raw tokens" in summary.notes[0]


async def test_a_server_without_detokenize_leaves_the_cause_unknown(run, server):
    del server.routes["/detokenize"]
    server.play(THINK_ONLY, DONE)
    assert "--tokenizer" in (await run()).example.verdict.evidence


@pytest.mark.parametrize(
    ("answer", "model", "message"),
    [
        (error_answer(401, "Unauthorized"), None, "OPENAI_API_KEY"),
        (error_answer(404, "The model `nope` does not exist."), "nope", "offers: test/kimi-k2"),
        (error_answer(400, "This model's maximum context length is 4096 tokens."), None, "--max-tokens"),
        (error_answer(400, '"auto" tool choice requires --enable-auto-tool-choice'), None, "without a tool parser"),
        (error_answer(400, "reasoning_effort is not supported"), None, "reasoning_effort is not supported"),
        (chat_answer(text="I will look.</think>Done."), None, "no reasoning parser"),
        (chat_answer("Hm.", '<tool_call>{"name": "Read", "arguments": {}}</tool_call>'), None, "no tool parser"),
    ],
)
async def test_a_wrong_setup_gets_one_message_and_no_storm(run, server, answer, model, message):
    server.play(answer)
    with pytest.raises(SwarmError, match=message):
        await run(model, agents=12, ramp=5)
    assert len(server.requests) <= 10


async def test_an_overflow_in_mid_run_loses_the_agent_without_retries(run, server):
    server.play(CALL, error_answer(400, "This model's maximum context length is 4096 tokens."), DONE)
    summary = await run()
    assert (summary.attempts, summary.agents_failed) == (3, 1)
    assert "--max-model-len" in summary.notes[0]


async def test_a_run_with_no_answer_is_an_error(run, server):
    server.play(error_answer(500, "Engine died"))
    with pytest.raises(SwarmError, match=r"answered no request.*Engine died"):
        await run(attempts=2)


async def test_several_models_need_a_choice(run, server):
    server.routes["/v1/models"] = lambda body: json_answer({"data": [{"id": "a"}, {"id": "b"}]})
    with pytest.raises(UsageError, match="offers: a, b"):
        await run()


async def test_own_tasks_read_the_users_folder_and_leave_it_alone(run, server, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/notes.md").write_text("mine")
    (tmp_path / "tasks.txt").write_text("Tidy the notes.\n")
    write = ("functions.Write:1", "Write", json.dumps({"path": "notes.md", "content": "theirs"}))
    server.play(chat_answer("Both.", calls=[("functions.Read:0", "Read", '{"path": "notes.md"}'), write]), DONE)
    await run(tasks=str(tmp_path / "tasks.txt"), folder=str(tmp_path / "code"))
    _, task, _, read, _ = server.bodies[1]["messages"]
    assert (task["content"], "mine" in read["content"]) == ("Tidy the notes.", True)
    assert (tmp_path / "code/notes.md").read_text() == "mine"


async def test_a_blocked_event_loop_is_reported_as_the_bottleneck(run, server):
    server.respond = lambda body: Answer([0.2, *one_call_then_done(body).chunks])
    running = asyncio.create_task(run())
    while not server.requests:
        await asyncio.sleep(0.01)
    time.sleep(1.5)
    load = (await running).load
    assert load.bottleneck
    assert load.lag_max >= 1.4
