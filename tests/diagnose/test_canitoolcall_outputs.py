"""Raw outputs of real models, from the canitoolcall package, delivered rightly and wrongly."""

import json

import pytest
from canitoolcall.fixtures import load_families, load_fixtures

from swarm.diagnose import judge
from swarm.wire import Exchange, ReceivedCall, Reply, read_terms


def verdict_on(fixture, calls):
    expected = fixture.expected
    reply = Reply(
        model=fixture.reference_model,
        reasoning=expected.reasoning_content or "",
        text=expected.content or "",
        calls=[ReceivedCall("call", call.name, json.dumps(call.arguments)) for call in calls],
    )
    terms = read_terms(Exchange(api="chat", request=json.dumps({"tools": fixture.tools}).encode()))
    return judge(reply, fixture.raw_output, terms=terms, prompt_tail=fixture.generation_prompt)


@pytest.mark.parametrize("family", load_families())
def test_a_reply_is_healthy_as_expected_and_not_without_its_last_call(family):
    for fixture in load_fixtures(families=[family]):
        if not fixture.expected or not (calls := fixture.expected.tool_calls):
            continue
        was_cut = "truncated" in fixture.id
        assert verdict_on(fixture, calls).symptom == ("lost_call" if was_cut else "ok"), fixture.id
        assert verdict_on(fixture, calls[:-1]).symptom != "ok", fixture.id
