import re

import pytest

from swarm.formats import format_named, reader_of
from swarm.lab.model import ScriptedModel
from swarm.lab.script import LabScript
from swarm.lab.templates import IN_MAKERS_SHAPE
from tests.lab.prompts import history, render

NATIVE, FOREIGN = history("functions.Read:0"), history("functions_Read_0")


def draws(messages, count, begun="", **script):
    model = ScriptedModel(IN_MAKERS_SHAPE["kimi-k2"], LabScript(**script))
    prompt = render("kimi-k2", messages) + begun
    return [model.draw(prompt) for _ in range(count)]


def test_the_same_prompt_draws_afresh_at_the_rate_and_a_seed_repeats_the_draws():
    first = draws(FOREIGN, 1000)
    assert 115 <= sum(draw.fault == "bad_call_id" for draw in first) <= 185
    assert first[:50] == draws(FOREIGN, 50)
    assert first[:50] != draws(FOREIGN, 50, seed=1)


@pytest.mark.parametrize(
    ("behaviour", "innocent", "guilty", "fault"),
    [
        ("copies-foreign-id", NATIVE, FOREIGN, "bad_call_id"),
        ("stops-on-foreign-id", NATIVE, FOREIGN, "eos_after_think"),
        ("stops-after-failed-turn", FOREIGN, [*NATIVE, {"role": "assistant", "reasoning": "Hm."}], "eos_after_think"),
        ("stops-after-failed-turn", FOREIGN, [*NATIVE, {"role": "assistant", "content": ""}], "eos_after_think"),
        ("stops-without-reasoning", FOREIGN, history("functions.Read:0", reasoning=None), "eos_after_think"),
    ],
)
def test_a_fault_needs_its_trigger(behaviour, innocent, guilty, fault):
    assert {draw.fault for draw in draws(innocent, 10, behaviour=behaviour, rate=1)} == {None}
    assert {draw.fault for draw in draws(guilty, 10, behaviour=behaviour, rate=1)} == {fault}


@pytest.mark.parametrize(
    ("seen", "written"),
    [
        ("functions_Read_0", "functions_Read_1"),
        ("functions_Read_0_2", "functions_Read_1"),
        ("functions_Read_0__2", "functions_Read_1"),
        ("call_8f2c1a", "call_[0-9a-f]{6}"),
        ("chatcmpl-tool-0123abcd", "chatcmpl-tool-[0-9a-f]{8}"),
    ],
)
def test_the_shape_of_a_foreign_id_is_copied(seen, written):
    (call,) = reader_of(format_named("kimi-k2")).read(draws(history(seen), 1, rate=1)[0].text).calls
    assert call.bad_id
    assert re.fullmatch(written, call.id)


def test_a_last_turn_fails_at_the_same_rate_as_any_other():
    finished = FOREIGN[:1] + 4 * history("functions_Read_0", arguments={"path": "README.md"})[1:]
    assert "<|tool_call_begin|>" not in draws(finished, 1, rate=0)[0].text
    assert "<|tool_call_begin|>functions_Read_4" in draws(finished, 1, rate=1)[0].text


def test_a_prompt_that_ends_after_the_thinking_is_continued_from_there():
    both = draws(NATIVE, 40, begun="Hm.</think>", behaviour="stops-at-random", rate=0.25)
    assert {(draw.text[:28], draw.chance) for draw in both} == {("", 0.25), ("<|tool_calls_section_begin|>", 0.75)}


def test_literal_outputs_play_in_order_and_the_last_repeats():
    assert [draw.text for draw in draws(NATIVE, 3, behaviour="literal", literal=("a", "b"))] == ["a", "b", "b"]


@pytest.mark.parametrize(
    "wrong", [{"behaviour": "x"}, {"rate": 2}, {"step_ms": float("nan")}, {"tokens_per_step": 0}, {"literal": ("a",)}]
)
def test_a_wrong_script_is_refused(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        LabScript(**wrong)


@pytest.mark.parametrize(
    ("grammar", "answer"),
    [("list", '[{"name": "Read", "parameters": {"path": "README.md"}}]'), ("object", '{"path": "README.md"}')],
)
def test_a_json_grammar_gets_bare_json_and_no_fault(grammar, answer):
    model = ScriptedModel(IN_MAKERS_SHAPE["kimi-k2"], LabScript(rate=1))
    assert model.draw(render("kimi-k2", FOREIGN), grammar).text.partition("</think>")[2] == answer


def test_a_grammar_for_optional_calls_rules_out_a_bad_id_but_not_a_stop():
    def fault(behaviour, grammar):
        model = ScriptedModel(IN_MAKERS_SHAPE["kimi-k2"], LabScript(behaviour=behaviour, rate=1))
        return model.draw(render("kimi-k2", FOREIGN), grammar).fault

    assert fault("copies-foreign-id", "optional_call") is None
    assert fault("stops-at-random", "optional_call") == "eos_after_think"
    assert fault("stops-at-random", "forced_call") is None
