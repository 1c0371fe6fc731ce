import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarm.formats import format_named, reader_of
from swarm.lab.dialects import DIALECTS
from swarm.lab.solver import Call
from tests.lab.prompts import SCHEMA, history, render

words = st.text('abc é{}"\\\n', max_size=12)
values = st.recursive(st.none() | st.booleans() | st.integers() | words, lambda inner: st.lists(inner, max_size=2))
arguments = st.dictionaries(st.text("abc_", min_size=1, max_size=5), values, max_size=3)
every_dialect = pytest.mark.parametrize("name", DIALECTS)


@every_dialect
@given(arguments=arguments)
def test_the_model_reads_what_the_template_renders(name, arguments):
    transcript = DIALECTS[name].read_prompt(render(name, history("functions.Read:0", arguments=arguments)))
    assert transcript.tools == {"Read": SCHEMA}
    assert [(turn.role, turn.reasoning, turn.text, list(turn.calls)) for turn in transcript.turns] == [
        ("user", "", "Look around.", []),
        ("assistant", "I should look.", "", [Call("Read", arguments)]),
        ("tool", "", "print(1)", []),
    ]
    assert transcript.begun == ""


@every_dialect
@given(arguments=arguments)
def test_the_model_writes_what_the_template_renders_and_the_diagnosis_reads(name, arguments):
    dialect = DIALECTS[name]
    answer = dialect.write_answer("", [Call("Read", arguments)], ["functions.Read:0"])
    assert dialect.think_close + answer + dialect.end_token in render(
        name, history("functions.Read:0", "Hm.", arguments)
    )
    (call,) = reader_of(format_named(name)).read("Hm." + dialect.think_close + answer).calls
    assert (call.name, json.loads(call.arguments)) == ("Read", arguments)


@every_dialect
@given(st.data())
def test_any_prompt_can_be_read(name, data):
    whole = render(name, history("call_1", arguments={"path": "a"}))
    start, end = sorted(data.draw(st.tuples(*[st.integers(0, len(whole))] * 2)))
    assert len(DIALECTS[name].read_prompt(whole[:start] + whole[end:]).turns) <= 5


@pytest.mark.parametrize(
    ("call_id", "tool"), [("functions.Read:7", "Read"), ("functions_Read_0__2", "Read"), ("call_8f2c", "")]
)
def test_kimi_k2_ids_are_copied_as_they_are_and_alone_name_the_tool(call_id, tool):
    prompt = render("kimi-k2", history(call_id))
    assert f"<|tool_call_begin|>{call_id}<|tool_call_argument_begin|>" in prompt
    assert f"## Return of {call_id}\n" in prompt
    assert DIALECTS["kimi-k2"].read_prompt(prompt).turns[1].calls[0].name == tool


def test_kimi_k2_keeps_thinking_unless_told_to_blank_it():
    messages = [*history("a:0", "early"), {"role": "assistant", "content": "Done."}, *history("a:1", "late")]
    assert "early" in render("kimi-k2", messages)
    blanked = render("kimi-k2", messages, preserve_thinking=False)
    assert "early" not in blanked
    assert "late" in blanked
