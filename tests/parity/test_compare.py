import pytest

from experiments.parity.cases import TOKEN_BREAK, built_in_cases
from experiments.parity.compare import find_fault
from swarm.formats import format_named, reader_of
from swarm.lab.templates import IN_MAKERS_SHAPE
from swarm.wire import ReceivedCall, Reply

KIMI = format_named("kimi-k2")
OUTPUT = (
    "Hm.</think>Here.<|tool_calls_section_begin|><|tool_call_begin|>functions.Read:0"
    '<|tool_call_argument_begin|>{"path": "a"}<|tool_call_end|><|tool_calls_section_end|>'
)
CALL = ReceivedCall("any", "Read", '{ "path":"a" }')


def reply(**changes):
    return Reply(**{"reasoning": "Hm.\n", "text": " Here.", "calls": [CALL], **changes})


def test_white_space_and_ids_do_not_count():
    assert find_fault(OUTPUT, False, KIMI, reply()) is None


@pytest.mark.parametrize(
    ("changes", "kind"),
    [
        ({"cut": "the connection broke"}, "cut"),
        ({"text": "", "calls": []}, "think_only"),
        ({"calls": []}, "lost_call"),
        ({"calls": [ReceivedCall("any", "Read", '"a"}')]}, "broken_call"),
        ({"calls": [ReceivedCall("any", "Read", '{"path": "b"}')]}, "lost_call"),
        ({"other_accounts": {"final response": []}}, "lost_call"),
        ({"calls": [CALL, CALL]}, "extra_call"),
        ({"text": "Here.<|tool_calls_section_end|>"}, "leaked_marker"),
        ({"text": "Her"}, "changed_text"),
        ({"final_text": ""}, "changed_text"),
        ({"reasoning": "Hm"}, "changed_reasoning"),
    ],
)
def test_each_kind_of_difference_is_named(changes, kind):
    assert find_fault(OUTPUT, False, KIMI, reply(**changes)).kind == kind


def test_a_truncated_call_need_not_arrive_but_the_limit_must_be_reported():
    cut = OUTPUT.partition('"a"')[0]
    assert find_fault(cut, True, KIMI, reply(calls=[], truncated=True)) is None
    assert find_fault(cut, True, KIMI, reply(calls=[])).kind == "hidden_truncation"


def test_a_malformed_call_is_held_against_the_unary_reply():
    malformed = OUTPUT.replace('"a"}', '"a')
    assert find_fault(malformed, False, KIMI, reply(calls=[]), unary=reply(calls=[])) is None
    assert find_fault(malformed, False, KIMI, reply(), unary=reply(calls=[])).kind == "unlike_unary"


@pytest.mark.parametrize("dialect", IN_MAKERS_SHAPE)
def test_the_built_in_cases_are_read_as_they_were_meant(dialect):
    read = {
        case.name: reader_of(format_named(dialect)).read(case.output.replace(TOKEN_BREAK, ""))
        for case in built_in_cases(dialect)
    }
    for name in ("no-think-close", "space-around-markers", "marker-in-arguments", "long-9kb"):
        assert (read[name].reasoning.strip(), read[name].text.strip()) == ("Look.", ""), name
        assert [call.closed and call.arguments.endswith('"}') for call in read[name].calls] == [True], name
    assert len(read["parallel-calls"].calls) == 2
    assert len(read["long-100kb"].calls[0].arguments) > 100_000
