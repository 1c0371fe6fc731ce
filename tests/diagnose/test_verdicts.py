"""Literal histories: what was generated, what arrived, and the verdict."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

import swarm
from swarm.diagnose import judge
from swarm.formats import FORMATS, Format
from swarm.formats.detection import detect_format
from swarm.wire import ReceivedCall, Reply, Usage

THOUGHT = "I will read it."
ARGUMENTS = '{"path": "a.py"}'
READ = ReceivedCall("functions.Read:0", "Read", ARGUMENTS)
END = "<|im_end|>"


def k2_calls(*calls):
    written = "".join(f"<|tool_call_begin|>{i}<|tool_call_argument_begin|>{a}<|tool_call_end|>" for i, a in calls)
    return f"<|tool_calls_section_begin|>{written}<|tool_calls_section_end|>"


def k2(*calls):
    return f"{THOUGHT}</think>{k2_calls(*calls)}{END}"


def element(name, content, attributes=""):
    return f"<|open|>{name}{attributes}<|sep|>{content}<|close|>{name}<|sep|>"


def k3(text="", tools=""):
    return f"{THOUGHT}<|close|>think<|sep|>{element('response', text)}{tools}<|close|>message<|sep|><|end_of_msg|>"


def seen(**fields):
    return Reply(**{"reasoning": THOUGHT, "finish_reason": "stop", "model": "served"} | fields)


GOOD, BAD_ID = ("functions.Read:0", ARGUMENTS), ("functions_Read_0", ARGUMENTS)
IN_A_CALL = (
    f'{THOUGHT}</think><|tool_calls_section_begin|><|tool_call_begin|>functions.Read:0<|tool_call_argument_begin|>{{"pa'
)
QUOTING = json.dumps({"text": k2(BAD_ID)})
HALF_READ = ReceivedCall("", "Read", '{"pa')
K3_READ = element(
    "tools", element("call", element("argument", "a.py", ' key="path" type="string"'), ' tool="Read" index="1"')
)
K3_UNCLOSED = f"{THOUGHT}<|close|>think<|sep|><|open|>response<|sep|>Hi<|close|>message<|sep|><|end_of_msg|>"
QWEN_READ = f'<tool_call>\n{{"name": "Read", "arguments": {ARGUMENTS}}}\n</tool_call>'
CODER_READ = "<tool_call>\n<function=Read>\n<parameter=lines>\n3\n</parameter>\n</function>\n</tool_call>"
BARE_READ = "<function=Read>\n<parameter=path>\na.py\n</parameter>\n</function>"

HISTORIES = {
    "a good call": (k2(GOOD), seen(calls=[READ]), "ok none"),
    "white space is no change": (k2((" functions.Read:0 ", '{"path":"a.py"}')), seen(calls=[READ]), "ok none"),
    "nor are key order and 2.0": (
        k2((GOOD[0], '{"b": 2.0, "a": 1}')),
        seen(calls=[ReceivedCall("", "Read", '{"a": 1, "b": 2}')]),
        "ok none",
    ),
    "a bad id": (k2(BAD_ID), seen(), "think_only bad_call_id"),
    "a random id": (k2(("call_8f2c", ARGUMENTS)), seen(), "think_only bad_call_id"),
    "an id without its number": (k2(("functions.Read", ARGUMENTS)), seen(), "think_only bad_call_id"),
    "a bad id, and nothing arrives": (k2(BAD_ID), seen(reasoning=""), "empty bad_call_id"),
    "a bad id beside a good one": (k2(BAD_ID, GOOD), seen(calls=[READ]), "lost_call bad_call_id"),
    "a bad id after text": (
        f"{THOUGHT}</think>Now.{k2_calls(BAD_ID)}{END}",
        seen(text="Now."),
        "lost_call bad_call_id",
    ),
    "a bad id that was delivered": (k2(BAD_ID), seen(calls=[READ]), "ok none"),
    "a dropped call": (k2(GOOD), seen(), "think_only parser_dropped"),
    "one of two equal calls": (k2(GOOD, GOOD), seen(calls=[READ]), "lost_call parser_dropped"),
    "changed arguments": (k2(GOOD), seen(calls=[ReceivedCall("", "Read", "{}")]), "lost_call parser_dropped"),
    "a changed name": (k2(GOOD), seen(calls=[ReceivedCall("", "Re", ARGUMENTS)]), "lost_call parser_dropped"),
    "damaged arguments": (k2(GOOD), seen(calls=[HALF_READ]), "broken_call parser_dropped"),
    "a stray fragment": (k2(GOOD), seen(calls=[READ, ReceivedCall("", "", "}")]), "broken_call parser_dropped"),
    "only a nameless call": (k2(GOOD), seen(calls=[ReceivedCall("", "", ARGUMENTS)]), "think_only parser_dropped"),
    "dropped text": (f"{THOUGHT}</think>Hi{END}", seen(), "think_only parser_dropped"),
    "invalid arguments": (k2((GOOD[0], '{"pa')), seen(calls=[HALF_READ]), "broken_call model_bad_arguments"),
    "a list": (k2((GOOD[0], "[]")), seen(calls=[ReceivedCall("", "Read", "[]")]), "broken_call model_bad_arguments"),
    "the turn ends in a call": (IN_A_CALL + END, seen(calls=[HALF_READ]), "broken_call model_bad_arguments"),
    "the limit, called tool_calls": (
        IN_A_CALL,
        seen(calls=[HALF_READ], finish_reason="tool_calls"),
        "broken_call length",
    ),
    "a stop string in a call": (IN_A_CALL, seen(calls=[HALF_READ], stop_reason="th"), "broken_call stop_string"),
    "a stop string": (None, seen(stop_reason="it"), "think_only stop_string"),
    "tokens past a stop string": (k2(GOOD), seen(calls=[HALF_READ], stop_reason="th"), "broken_call stop_string"),
    "a call past a stop string": (k2(BAD_ID), seen(stop_reason="</think>"), "think_only stop_string"),
    "a loss before a stop string": (
        k2(BAD_ID),
        seen(stop_reason="<|tool_calls_section_end|>"),
        "think_only bad_call_id",
    ),
    "the limit, and arguments filled in": (
        IN_A_CALL.removesuffix('{"pa'),
        seen(calls=[ReceivedCall("", "Read", "{}")], finish_reason="tool_calls"),
        "lost_call length",
    ),
    "a bad id beside invalid arguments": (
        k2(BAD_ID, (GOOD[0], '{"pa')),
        seen(calls=[HALF_READ]),
        "broken_call model_bad_arguments",
    ),
    "a name with a space": (k2(GOOD), seen(calls=[ReceivedCall("", " Read", ARGUMENTS)]), "lost_call parser_dropped"),
    "a call quoted in arguments": (k2((GOOD[0], QUOTING)), seen(calls=[ReceivedCall("", "Read", QUOTING)]), "ok none"),
    "the same, dropped": (k2((GOOD[0], QUOTING)), seen(), "think_only parser_dropped"),
    "an open string hides no call": (k2((GOOD[0], '{"a": "'), BAD_ID), seen(), "think_only bad_call_id"),
    "no call opener": (k2(GOOD).replace("<|tool_call_begin|>", ""), seen(), "think_only unknown"),
    "no argument marker": (
        k2(GOOD).replace("<|tool_call_argument_begin|>", ""),
        seen(calls=[ReceivedCall("", "Read", "{}")]),
        "lost_call unknown",
    ),
    "a bad id before the think close": (f"{THOUGHT}{k2_calls(BAD_ID)}</think>{END}", seen(), "think_only bad_call_id"),
    "a call as reasoning, then text": (
        f"{THOUGHT}{k2_calls(GOOD)}</think>Hi{END}",
        seen(reasoning=THOUGHT + k2_calls(GOOD), text="Hi"),
        "lost_call call_in_reasoning",
    ),
    "a second think close is no text": (
        f"{THOUGHT}</think></think>{END}",
        seen(model="kimi"),
        "think_only eos_after_think",
    ),
    "text after an empty section": (k2().replace(END, "Hi" + END), seen(), "think_only parser_dropped"),
    "half a marker": (k2(GOOD), seen(text=" <|tool_calls_sec", calls=[READ]), "leaked_marker parser_leak"),
    "a garbled marker": (k2(GOOD), seen(text="<|tool_calls_beend|>", calls=[READ]), "leaked_marker parser_leak"),
    "a stop token": (f"{THOUGHT}</think>", seen(model="kimi", stop_reason=7), "think_only stop_string"),
    "an end after thinking": (f"{THOUGHT}</think>\n{END}", seen(model="kimi", text="\n"), "think_only eos_after_think"),
    "an empty section": (k2(), seen(), "think_only eos_after_think"),
    "an end in thinking": (THOUGHT + END, seen(model="kimi"), "think_only eos_in_think"),
    "no format proves no end": (f"{THOUGHT}</think>{END}", seen(), "think_only unknown"),
    "nor does one that misses markup": (
        f"{THOUGHT} <|action_start|>Read a.py<|action_end|>{END}",
        seen(model="kimi"),
        "think_only unknown",
    ),
    "another family's call, dropped": (f"{THOUGHT}</think>{BARE_READ}<eot>", seen(), "think_only parser_dropped"),
    "a model that does not think": ("Hi" + END, seen(model="Qwen3-Coder", reasoning=""), "empty parser_dropped"),
    "its text as reasoning": (THOUGHT + END, seen(model="Qwen3-Coder"), "think_only answer_in_reasoning"),
    "thinking or text": (THOUGHT + END, seen(model="Qwen3-8B"), "think_only unknown"),
    "no end token proves no end": (THOUGHT, seen(model="kimi"), "think_only unknown"),
    "no think close": (THOUGHT + k2_calls(GOOD) + END, seen(calls=[READ]), "ok none"),
    "a call as reasoning": (None, seen(reasoning=THOUGHT + k2_calls(GOOD)), "think_only call_in_reasoning"),
    "the same, its markers gone": (k2(GOOD), seen(reasoning=THOUGHT + ARGUMENTS), "think_only call_in_reasoning"),
    "a marker only mentioned": (None, seen(reasoning="I use <tool_call> next."), "think_only unknown"),
    "a draft in the thinking": (f"{QWEN_READ}</think>Hi{END}", seen(reasoning=QWEN_READ, text="Hi"), "ok none"),
    "forced JSON output": (f"{THOUGHT}</think>{ARGUMENTS}{END}", seen(calls=[READ]), "ok none"),
    "the token limit": (THOUGHT, seen(truncated=True), "truncated length"),
    "no tokens": (None, seen(), "think_only unknown"),
    "another vocabulary": (f"zzz</think>{END}", seen(), "think_only unknown"),
    "the same, after one word": (f"zzz</think>{END}", seen(reasoning="Greet."), "think_only unknown"),
    "some tokens only": (THOUGHT + END, seen(token_ids=[1], usage=Usage(1, 40)), "think_only unknown"),
    "an unknown family": (f"{THOUGHT}</think><eot>", seen(), "think_only unknown"),
    "its leak": (None, seen(text="Hi<|channel|>"), "leaked_marker unknown"),
    "K3 text": (k3("Hi"), seen(text="Hi"), "ok none"),
    "K3 call": (k3(tools=K3_READ), seen(calls=[READ]), "ok none"),
    "K3 dropped call": (k3(tools=K3_READ), seen(), "think_only parser_dropped"),
    "K3 quoted marker": (
        k3(tools=K3_READ.replace("a.py", "<|close|>response<|sep|>")),
        seen(calls=[ReceivedCall("", "Read", '{"path": "<|close|>response<|sep|>"}')]),
        "ok none",
    ),
    "K3 nameless call": (k3(tools=K3_READ.replace(' tool="Read"', "")), seen(), "think_only unknown"),
    "K3 open argument": (k3(tools=K3_READ.replace("<|close|>argument<|sep|>", "")), seen(), "think_only unknown"),
    "K3 stop": (k3(), seen(), "think_only eos_after_think"),
    "K3 terminator": (K3_UNCLOSED, seen(text="Hi<|close|>message<|sep|>"), "leaked_marker parser_leak"),
    "Qwen calls": (f"{THOUGHT}</think>{QWEN_READ}\n{QWEN_READ}{END}", seen(calls=[READ, READ]), "ok none"),
    "Qwen text between calls": (
        f"{THOUGHT}</think>{QWEN_READ} and {QWEN_READ}{END}",
        seen(calls=[READ, READ]),
        "ok none",
    ),
    "Qwen empty call": (f"{THOUGHT}</think><tool_call></tool_call>{END}", seen(), "think_only unknown"),
    "Qwen call that is not JSON": (
        f"{THOUGHT}</think><tool_call>{{\"name': 'Read'}}</tool_call>{END}",
        seen(model="Qwen3-8B"),
        "think_only model_bad_arguments",
    ),
    "Qwen opener as a word": (f"{THOUGHT} <tool_call> is next.{END}", seen(), "think_only unknown"),
    "Qwen dropped call": (f"<think>{THOUGHT}</think>{QWEN_READ}{END}", seen(), "think_only parser_dropped"),
    "Qwen call in thinking": (QWEN_READ + END, seen(reasoning=QWEN_READ), "think_only call_in_reasoning"),
    "Qwen Coder types": (
        CODER_READ + END,
        seen(reasoning="", calls=[ReceivedCall("", "Read", '{"lines": 3}')]),
        "ok none",
    ),
}


@pytest.mark.parametrize(("generated", "reply", "expected"), HISTORIES.values(), ids=HISTORIES)
def test_verdict(generated, reply, expected):
    verdict = judge(reply, generated)
    assert f"{verdict.symptom} {verdict.cause}" == expected


def test_an_unknown_cause_counts_the_lost_tokens_and_says_what_would_settle_it():
    verdict = judge(seen(usage=Usage(100, 35, 13)))
    assert verdict.unaccounted_tokens == 22
    assert "return_token_ids" in verdict.evidence


@pytest.mark.parametrize(
    ("model", "generated", "expected"),
    [
        ("moonshotai/Kimi-K2.7-Code", None, "kimi-k2"),
        ("moonshotai/Kimi-K3", None, "kimi-k3"),
        ("Qwen/Qwen3-32B", f"a</think>b{END}", "qwen3"),
        ("kimi", k3("Hi"), "kimi-k3"),
        ("kimi", f"a</think>Qwen writes <tool_call>{END}", "kimi-k2"),
        ("prod", k2(GOOD), "kimi-k2"),
        ("prod", QWEN_READ + END, "qwen3"),
        ("llama", "Hi<|eot_id|>", None),
    ],
)
def test_detection(model, generated, expected):
    assert detect_format(model, generated) is FORMATS.get(expected)


@given(
    st.lists(st.dictionaries(st.text("ab", max_size=2), st.text(max_size=9) | st.integers()), min_size=1, max_size=3)
)
def test_calls_are_ok_when_all_arrive_and_lost_when_one_does_not(arguments):
    written = [(f"functions.Read:{number}", json.dumps(value)) for number, value in enumerate(arguments)]
    arrived = [ReceivedCall(call_id, "Read", text) for call_id, text in written]
    assert judge(seen(calls=arrived), k2(*written)).symptom == "ok"
    assert judge(seen(calls=arrived[1:]), k2(*written)).cause == "parser_dropped"


MARKERS = sorted({marker for d in FORMATS.values() for marker in (*d.markers, *d.end_tokens)})


@given(
    st.lists(st.sampled_from([*MARKERS, "call", "argument", "functions.A:0", "{}", "<function=A>", " "]), max_size=14)
)
def test_any_jumble_of_markers_gets_a_verdict(pieces):
    for format in FORMATS.values():
        assert judge(seen(), THOUGHT + "".join(pieces), format).symptom == "think_only"


def test_the_package_judges_by_a_format_that_it_is_given():
    thinking = {"open": "<<", "close": ">>", "prompt": "opens"}
    own = msgspec.convert({"name": "own", "thinking": thinking, "end_tokens": ["<eot>"]}, Format)
    assert swarm.judge(seen(), f"{THOUGHT}>><eot>", own).cause == "eos_after_think"
    assert swarm.judge(seen(), k2(BAD_ID), FORMATS["kimi-k2"]).cause == "bad_call_id"
