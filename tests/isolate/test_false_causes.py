"""A change that hides a failure, or that asks for something else, proves nothing."""

import json
import stat
from hashlib import sha256

import pytest

from swarm.isolate.request import RawRequest
from tests.support.replays import agent_request, isolated
from tests.support.server import chat_answer, json_answer

STOP = "Hm.</think><|im_end|>"
CALL = (
    "Hm.</think><|tool_calls_section_begin|><|tool_call_begin|>functions.Read:2<|tool_call_argument_begin|>{}"
    "<|tool_call_end|><|tool_calls_section_end|><|im_end|>"
)
COLD = agent_request(temperature=0)


def stops_if(server, condition, raw=None):
    server.respond = lambda body: chat_answer("Hm.", raw=raw) if condition(body) else chat_answer("Hm.", "Done.")


def is_unlucky(body, salt=""):
    """At temperature 0, a model fails on some prompts every time, and on the others never."""
    digest = sha256(f"{salt}{json.dumps(body['messages'])}".encode()).digest()
    return body["messages"] == COLD.history or digest[0] < 0.3 * 256


@pytest.mark.parametrize("raw", [None, STOP])
async def test_a_failure_on_one_exact_history_has_no_cause(server, tmp_path, raw):
    stops_if(server, lambda body: body["messages"] == COLD.history, raw)
    result = await isolated(server.url, tmp_path, COLD, cure_budget=0)
    assert (result.conclusion.verdict, result.conclusion.cure) == ("not isolated", None)
    assert "needs this exact prompt" in result.conclusion.explanation
    assert [row.failures for row in result.variants if row.name == "placebo"] == [0]


@pytest.mark.parametrize("salt", "abc")
async def test_a_variant_that_is_merely_lucky_is_no_cause(server, tmp_path, salt):
    stops_if(server, lambda body: is_unlucky(body, salt))
    assert (await isolated(server.url, tmp_path, COLD, cure_budget=0)).conclusion.cure is None


@pytest.mark.parametrize("fails", [is_unlucky, lambda body: True])
async def test_a_real_cause_beats_the_placebos_at_temperature_0(server, tmp_path, fails):
    stops_if(server, lambda body: "functions_" in json.dumps(body) and fails(body))
    result = await isolated(server.url, tmp_path, COLD)
    assert (result.conclusion.cure, result.confirmation.control) == ("ids-restored", "placebo")


@pytest.mark.parametrize(
    ("api", "history", "place"),
    [
        ("chat", [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "So"}], '"Hi'),
        ("chat", [{"role": "user", "content": "Hi"}, {"role": "tool", "content": ""}], '"Hi'),
        ("responses", [{"role": "user", "content": "Hi"}, {"type": "function_call_output", "output": "x"}], '"x'),
        ("messages", [{"role": "user", "content": [{"type": "tool_result", "content": [{"text": "x"}]}]}], '"x'),
    ],
)
def test_a_placebo_changes_only_the_last_input(api, history, place):
    request = RawRequest(api, {"input" if api == "responses" else "messages": history})
    assert request.with_placebo(7).data.decode() == request.data.decode().replace(place, rf"{place}\n\n(Reference 7)")


@pytest.mark.parametrize("tool_choice", ["none", "auto"])
async def test_nothing_is_advised_that_is_so_already_or_asks_for_something_else(server, tmp_path, tool_choice):
    choice = {"message": {"role": "assistant", "reasoning": "Hm."}, "finish_reason": "stop"}
    server.play(json_answer({"choices": [choice | {"token_ids": list(map(ord, CALL))}]}))
    result = await isolated(server.url, tmp_path, agent_request(stream=False, tool_choice=tool_choice), cure_budget=60)
    conclusion = result.conclusion
    assert "unary" not in " ".join([conclusion.advice, *conclusion.commands])
    assert (conclusion.verdict == "serving configuration") == (tool_choice == "auto")
    assert {body["tool_choice"] for body in server.bodies if "messages" in body} == {tool_choice}


async def test_the_folder_is_its_owners_alone(server, tmp_path):
    stops_if(server, lambda body: "functions_" in json.dumps(body))
    await isolated(server.url, out := tmp_path / "out")
    assert not [path for path in (out, *out.rglob("*")) if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)]
