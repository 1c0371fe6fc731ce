import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarm.formats import format_named, reader_of
from swarm.lab.solver import Call
from swarm.lab.templates import IN_MAKERS_SHAPE
from tests.lab.prompts import SCHEMA, history, render

words = st.text('abc é{}"\\\n', max_size=12)
values = st.recursive(st.none() | st.booleans() | st.integers() | words, lambda inner: st.lists(inner, max_size=2))
arguments = st.dictionaries(st.text("abc_", min_size=1, max_size=5), values, max_size=3)
every_family = pytest.mark.parametrize("name", IN_MAKERS_SHAPE)


@every_family
@given(arguments=arguments)
def test_the_model_reads_what_the_template_renders(name, arguments):
    transcript = IN_MAKERS_SHAPE[name].read_prompt(render(name, history("functions.Read:0", arguments=arguments)))
    assert transcript.tools == {"Read": SCHEMA}
    assert [(turn.role, turn.reasoning, turn.text, list(turn.calls)) for turn in transcript.turns[1:]] == [
        ("user", "", "Look around.", []),
        ("assistant", "I should look.", "", [Call("Read", arguments)]),
        ("tool", "", "print(1)", []),
    ]
    assert transcript.begun == ""


@every_family
@given(arguments=arguments)
def test_the_model_writes_what_the_template_renders_and_the_diagnosis_reads(name, arguments):
    family = IN_MAKERS_SHAPE[name]
    answer = family.write_answer("", [Call("Read", arguments)], ["functions.Read:0"])
    assert family.think_close + answer + family.format.end_token() in render(
        name, history("functions.Read:0", "Hm.", arguments)
    )
    (call,) = reader_of(format_named(name)).read("Hm." + family.think_close + answer).calls
    assert (call.name, json.loads(call.arguments)) == ("Read", arguments)


@every_family
@given(st.data())
def test_any_prompt_can_be_read(name, data):
    whole = render(name, history("call_1", arguments={"path": "a"}))
    start, end = sorted(data.draw(st.tuples(*[st.integers(0, len(whole))] * 2)))
    assert len(IN_MAKERS_SHAPE[name].read_prompt(whole[:start] + whole[end:]).turns) <= 5


@pytest.mark.parametrize("call_id", ["functions.Read:7", "functions_Read_0__2", "call_8f2c"])
def test_kimi_k2_ids_are_copied_as_they_are(call_id):
    prompt = render("kimi-k2", history(call_id))
    assert f"<|tool_call_begin|>{call_id}<|tool_call_argument_begin|>" in prompt
    assert f"## Return of {call_id}\n" in prompt
    assert IN_MAKERS_SHAPE["kimi-k2"].read_prompt(prompt).turns[2].call_ids == [call_id]


def test_kimi_k2_keeps_thinking_unless_told_to_blank_it():
    messages = [*history("a:0", "early"), {"role": "assistant", "content": "Done."}, *history("a:1", "late")]
    assert "early" in render("kimi-k2", messages)
    blanked = render("kimi-k2", messages, preserve_thinking=False)
    assert "early" not in blanked
    assert "late" in blanked
