import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_formats import AssistantTurn, ReplayFormat, RequestOptions, ToolCall, ToolResult, UserMessage, build_body
from swarm.isolate import cuts
from swarm.isolate.request import RawRequest
from swarm.isolate.shrink import Shrinker
from swarm.isolate.trials import BASELINE, ReplayArm, Tally, failure_of
from swarm.isolate.variants import VARIANTS
from tests.support.replays import BAD_ID, OK, REFUSED, STOP, agent_request, simulated

LONG = agent_request(19)


async def shrunk(answer, request=LONG, seed=0, budget=300, **options):
    trials = simulated(answer, seed, budget)
    shrinker = Shrinker(
        trials=trials, baseline=ReplayArm(BASELINE, request), failure=failure_of(STOP), rate=Tally(9, 30), **options
    )
    return await shrinker.shrink(), shrinker


def needs(*texts, otherwise=OK):
    def answer(arm, luck):
        return (STOP if luck < 0.3 else OK) if all(text in arm.request.data for text in texts) else otherwise

    return answer


@pytest.mark.parametrize("needles", [[b"13.py"], [b'\\"4.py', b"17.py"]])
async def test_40_messages_shrink_to_those_that_matter(needles):
    results = [(await shrunk(needs(*needles), seed=seed))[0] for seed in range(20)]
    assert sum(len(result.request.history) <= 6 for result in results) >= 18
    for result in results:
        assert all(needle in result.request.data for needle in needles)
        assert result.fresh.failures == 3


async def test_a_smaller_request_that_fails_in_another_way_is_not_kept():
    result, _ = await shrunk(needs(b"13.py", otherwise=BAD_ID))
    assert b"13.py" in result.request.data


async def test_a_request_that_failed_once_by_luck_is_not_handed_over():
    lucky = [STOP]
    answer = needs(b"13.py")
    result, _ = await shrunk(lambda arm, luck: lucky.pop() if lucky else answer(arm, luck))
    assert result is None


async def test_a_refused_request_is_tried_once():
    result, shrinker = await shrunk(needs(b"13.py", otherwise=REFUSED))
    assert b"13.py" in result.request.data
    assert set(shrinker.trials.errors.values()) == {1}


async def test_it_keeps_a_question_a_tool_and_what_the_cure_removes():
    result, _ = await shrunk(lambda arm, luck: STOP if b"functions." not in arm.request.data else OK, cure=VARIANTS[0])
    assert [message["role"] for message in result.request.history] == ["user", "assistant", "tool"]
    assert [tool["function"]["name"] for tool in result.request.tools] == ["Read"]
    assert result.cured.failures == 0 < result.cured.replies


async def test_native_ids_are_numbered_again():
    result, _ = await shrunk(needs(b"13.py"), agent_request(19, "functions.Read:{}"))
    assert result.request.history[1]["tool_calls"][0]["id"] == "functions.Read:0"


async def test_long_text_is_cut_unless_the_failure_needs_it():
    request = agent_request(2)
    request.body["messages"][1]["content"] = "a" * 900
    request.body["messages"][3]["content"] = "b" * 900 + "needle"
    result, _ = await shrunk(needs(b"needle"), request)
    assert [len(message.get("content", "")) for message in result.request.history] == [200, 0, 906]


async def test_a_small_budget_is_kept_and_reported():
    _, shrinker = await shrunk(needs(b"13.py"), budget=30)
    assert shrinker.exhausted
    assert shrinker.trials.spent <= 30


@st.composite
def requests(draw):
    conversation = [UserMessage("Go.")]
    for turn, count in enumerate(draw(st.lists(st.integers(0, 3), max_size=6))):
        stem = draw(st.sampled_from(["reused", f"turn{turn}"]))
        calls = tuple(ToolCall(f"{stem}-{n}", "Read", f'{{"n": "{turn}.{n}"}}') for n in range(count))
        text = draw(st.sampled_from([None, "Hm."]))
        conversation.append(AssistantTurn(reasoning="So.", text=text, calls=calls))
        conversation += [UserMessage("Wait.")] * draw(st.booleans())
        conversation += draw(st.permutations([ToolResult(call.id, call.arguments) for call in calls]))
    api = draw(st.sampled_from(["chat", "responses"]))
    return RawRequest(api, build_body(conversation, ReplayFormat(), RequestOptions(model=None), api))


@given(requests(), st.sampled_from([cuts.turns, cuts.calls]), st.sets(st.integers(0, 12)))
def test_calls_and_results_stay_paired(request, kind, gone):
    parts = kind(request)
    assert parts.without(frozenset()) == request
    waiting = {}
    for item in parts.without(frozenset(part for part in gone if part < parts.count)).history:
        assert item.get("tool_calls") != []
        waiting |= {call["id"]: call["function"]["arguments"] for call in item.get("tool_calls", ())}
        if item.get("type") == "function_call":
            waiting[item["call_id"]] = item["arguments"]
        elif "output" in item or item.get("role") == "tool":
            assert waiting.pop(item.get("call_id") or item["tool_call_id"]) == (item.get("output") or item["content"])
    assert not waiting
