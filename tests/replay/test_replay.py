import asyncio
import json
import re
import shlex
import stat
from pathlib import Path

import pytest

from swarm import Endpoint, ProxySettings, serve_proxy
from swarm.errors import SwarmError, UsageError
from swarm.record import RunInfo, RunWriter, open_run
from swarm.replay.result import read_replay
from swarm.replay.sending import Replay, ReplaySettings
from swarm.replay.traffic import read_traffic
from swarm.session.examiner import new_attempt
from swarm.wire import Exchange
from tests.support.command import swarm
from tests.support.replays import step
from tests.support.server import MODEL, Answer, ScriptedServer, chat_answer, chat_events, error_answer, json_answer

ROOT = Path(__file__).parents[2]
LOST_CALL = (
    "Hm.</think>Done.<|tool_calls_section_begin|><|tool_call_begin|>functions.Read:0<|tool_call_argument_begin|>{}"
    "<|tool_call_end|><|tool_calls_section_end|><|im_end|>"
)


def task(number, steps=0, **fields):
    history = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": f"Task {number}."}]
    history += [message for each in range(steps) for message in step(each, result=f"pass {each}")]
    return {"model": MODEL, "messages": history, "stream": True} | fields


def number_of(body):
    return int(re.search(r"Task (\d+)", json.dumps(body))[1])


def record(folder, bodies, fails=lambda body: False, at_once=1, api="chat", **fields):
    with RunWriter(folder, RunInfo(kind="proxy")) as writer:
        for place, body in enumerate(bodies):
            reply, start = b"".join(chat_events("Hm.", "" if fails(body) else "Done.")), 1000.0 + place // at_once
            exchange = Exchange(
                api=api, request=json.dumps(body).encode(), response=reply, status=200, started=start, ended=start + 0.9
            )
            attempt = new_attempt(exchange)
            for name, value in fields.items():
                setattr(attempt, name, value(place))
            writer.add(attempt, exchange)
    return folder


def serve(server, fails=lambda body: False, failure=None):
    server.respond = lambda body: (failure or chat_answer("Hm.")) if fails(body) else chat_answer("Hm.", "Done.")


def every_third(body):
    return number_of(body) % 3 == 0


async def replayed(path, server, baseline=None, **options):
    settings, out = ReplaySettings(**options), path.parent / "out"
    replay = Replay(read_traffic([path], settings.budget), settings, out, has_baseline=baseline is not None)
    await replay.run(Endpoint(server.url, None), baseline and Endpoint(baseline.url, None), lambda: None)
    return read_replay(out).as_json()


@pytest.fixture
def sixty(tmp_path):
    return record(tmp_path / "traffic", map(task, range(60)))


@pytest.fixture
def old_server():
    running = ScriptedServer()
    yield running
    running.stop()


def test_20_new_failures_in_60_tasks_trip_the_gate(server, sixty, tmp_path):
    serve(server, every_third, chat_answer("Hm. \x1b[2J"))
    key = "sk-secret-0123456789"
    arguments = "replay", sixty, "--endpoint", server.url, "--out", "out"
    done = swarm(*arguments, "--json", cwd=tmp_path, env={"OPENAI_API_KEY": key})
    result = json.loads(done.stdout)
    assert (done.returncode, result["verdict"], result["requests"]) == (3, "worse", 60)
    assert 0 < result["interval"][0] < result["difference"] == pytest.approx(1 / 3)
    assert result["tables"][0]["rows"] == [["think_only", "unknown", 0, 20, "+20"]]
    assert len(list(open_run(tmp_path / "out").attempts())) == len(server.requests) == 60
    request = shlex.split(result["changes"][0]["command"])[2]
    assert every_third(json.loads((tmp_path / request).read_text()))

    again = swarm(*arguments, cwd=tmp_path)
    assert (again.returncode, len(server.requests)) == (3, 60)
    assert "It failed 20 of 60 requests, and the recorded server 0." in again.stdout
    assert "\x1b" not in again.stdout
    for path in (tmp_path / "out", *(tmp_path / "out").rglob("*")):
        assert not path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)
        assert path.is_dir() or key.encode() not in path.read_bytes()


async def test_a_server_that_no_longer_fails_is_better(server, tmp_path):
    serve(server)
    result = await replayed(record(tmp_path / "traffic", map(task, range(60)), every_third), server)
    assert (result["verdict"], result["difference"]) == ("better", pytest.approx(-1 / 3))


async def test_an_identical_server_is_equivalent_and_the_replay_stops_early(server, tmp_path):
    serve(server)
    result = await replayed(record(tmp_path / "traffic", map(task, range(200))), server, margin=0.05)
    assert (result["verdict"], result["difference"]) == ("equivalent", 0)
    assert 100 <= result["requests"] <= len(server.requests) < 130


@pytest.mark.parametrize("agent", [lambda place: "agent", lambda place: f"agent-{place}"])
async def test_one_conversation_that_fails_throughout_is_one_piece_of_evidence(server, tmp_path, agent):
    serve(server, every_third)
    bodies = [task(number, steps) for number in range(3) for steps in range(20)]
    result = await replayed(record(tmp_path / "traffic", bodies, agent=agent), server)
    assert (result["verdict"], result["conversations"], result["requests"]) == ("inconclusive", 3, 60)


def test_requests_of_one_agent_belong_together_and_a_shared_opening_does_not_join_tasks(tmp_path):
    example = [{"role": "user", "content": "Example."}, {"role": "assistant", "content": "So."}]
    bodies = [{"messages": example + task(number)["messages"][1:]} for number in range(6)]
    assert len(read_traffic([record(tmp_path / "a", bodies)]).conversations) == 6
    assert len(read_traffic([record(tmp_path / "b", bodies, agent=lambda at: f"a{at % 2}")]).conversations) == 2


async def test_failures_that_were_picked_need_a_baseline(server, old_server, tmp_path):
    traffic = record(tmp_path / "traffic", map(task, range(30)), lambda body: True)
    serve(server)
    serve(old_server)
    with pytest.raises(UsageError, match="--baseline"):
        await replayed(traffic, server)
    result = await replayed(traffic, server, old_server)
    assert (result["verdict"], result["difference"], len(old_server.requests)) == ("inconclusive", 0, 30)


def test_a_folder_kept_with_only_failures_is_biased():
    assert read_traffic([ROOT / "tests/released/f2f413f/stored/restarted"]).is_biased


async def test_a_fault_that_only_raw_tokens_show_needs_them_on_both_sides(server, old_server, sixty):
    server.play(chat_answer("Hm.", "Done.", raw=LOST_CALL))
    old_server.play(chat_answer("Hm.", "Done.", raw="Hm.</think>Done.<|im_end|>"))
    assert (await replayed(sixty, server))["difference"] == 0
    assert (await replayed(sixty, server, old_server))["verdict"] == "worse"


async def test_what_would_act_on_the_server_is_left_out_and_counted(server, tmp_path):
    extras = [{"previous_response_id": "r"}, {"background": True}, {"tools": [{"type": "web_search"}]}]
    extras += [{"tools": [{"type": "mcp"}]}, {"input": []}, {"tools": [{"type": "function", "name": "Read"}]}, {}]
    bodies = [{"model": MODEL, "input": f"Task {number}"} | extra for number, extra in enumerate(extras)]
    hidden_try = {"asked_by": lambda place: "retry" if place == 6 else "", "agent": str}
    server.play(json_answer({"object": "response", "status": "completed", "output": []}))
    result = await replayed(record(tmp_path / "traffic", bodies, api="responses", **hidden_try), server)
    assert sorted(result["left_out"].values()) == [1, 2, 2]
    assert [(number_of(body), body["store"]) for body in server.bodies] == [(5, False)]


@pytest.mark.parametrize(("recorded", "options", "peak"), [(6, {}, 6), (1, {}, 1), (6, {"concurrency": 3}, 3)])
async def test_the_recorded_concurrency_is_kept(server, tmp_path, recorded, options, peak):
    running, seen = [], []

    async def respond(body):
        running.append(body)
        seen.append(len(running))
        await asyncio.sleep(0.1 if peak > 1 else 0)
        running.pop()
        return chat_answer("Hm.", "Done.")

    server.respond = respond
    await replayed(record(tmp_path / "traffic", map(task, range(12)), at_once=recorded), server, **options)
    assert max(seen) == peak


async def test_it_keeps_to_its_budget_and_resumes_without_asking_twice(server, old_server, sixty):
    serve(server, every_third)
    assert (await replayed(sixty, server, budget=10))["requests"] == len(server.requests) == 10
    assert (await replayed(sixty, server))["verdict"] == "worse"
    assert sorted(map(number_of, server.bodies)) == list(range(60))
    with pytest.raises(SwarmError, match="another server"):
        await replayed(sixty, old_server)
    with pytest.raises(SwarmError, match="other requests"):
        await replayed(record(sixty.parent / "other", [task(99)]), server)


@pytest.mark.parametrize(
    "failure", [error_answer(400, "roles must alternate"), error_answer(500, "Oops"), Answer(chat_events("Hm.")[:2])]
)
async def test_a_refusal_a_crash_and_a_cut_stream_are_failures(server, sixty, failure):
    serve(server, lambda body: number_of(body) % 3 < 2, failure)
    assert (await replayed(sixty, server))["verdict"] == "worse"


async def test_a_busy_server_is_asked_again_and_a_wrong_key_ends_the_replay(server, sixty):
    serve(server, lambda body: True, error_answer(401, "bad key"))
    with pytest.raises(SwarmError, match="refused the API key"):
        await replayed(sixty, server)
    serve(server, lambda body: len(server.requests) % 10 == 0, error_answer(429, "busy"))
    result = await replayed(sixty, server)
    assert (result["requests"], result["difference"], result["unanswered"]) == (60, 0, 0)


async def test_a_server_without_the_models_parsers_is_told_the_flags(server, tmp_path):
    server.play(chat_answer(text=LOST_CALL.removesuffix("<|im_end|>")))
    server.routes["/version"] = lambda body: json_answer({"version": "0.28.0"})
    tools = [{"type": "function", "function": {"name": "Read"}}]
    result = await replayed(record(tmp_path / "traffic", [task(number, tools=tools) for number in range(9)]), server)
    assert result["verdict"] == "worse"
    assert "--tool-call-parser kimi_k2" in result["parser_advice"].text


async def test_the_model_is_renamed_for_a_server_that_lists_another(server, tmp_path):
    serve(server)
    await replayed(record(tmp_path / "traffic", [task(1, model="old", return_token_ids=True)]), server, token_ids=False)
    assert server.bodies == [task(1)]


def test_a_record_without_requests_is_an_error(tmp_path):
    (tmp_path / "reply.sse").write_bytes(b"".join(chat_events("Hm.")))
    with pytest.raises(SwarmError, match="Left out: 1 without a stored conversation"):
        read_traffic([tmp_path / "reply.sse"])


def test_a_clients_log_is_traffic():
    traffic = read_traffic([ROOT / "tests/importers/fixtures/kimi-code-0.39.0"])
    assert 1 < len(traffic.conversations) < sum(map(len, traffic.conversations))


@pytest.mark.parametrize(
    "raw",
    [
        None,
        "Hm.</think><|im_end|>",
        LOST_CALL.replace("Done.", ""),
        LOST_CALL.replace("Done.", "").replace(".Read:", "_Read_"),
    ],
)
async def test_through_the_default_proxy_it_shows_what_the_cures_would_do(server, tmp_path, raw):
    seen = set()

    def fails_once(body):
        is_new = number_of(body) not in seen
        seen.add(number_of(body))
        return is_new and every_third(body)

    serve(server, fails_once, chat_answer("Hm.", raw=raw))
    bodies = [task(number, tools=[{"type": "function", "function": {"name": "Read"}}]) for number in range(24)]
    async with serve_proxy(Endpoint(server.url, None), ProxySettings()) as proxy:
        result = await replayed(record(tmp_path / "traffic", bodies, every_third), proxy)
    assert (result["verdict"], result["difference"]) == ("better", pytest.approx(-1 / 3))
