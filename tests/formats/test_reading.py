"""Output that no template would render, and output of the wrong family."""

import json
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swarm.formats import FORMATS, CallForm, Format, RawCall, calls_in, reader_of, write_turn
from swarm.formats.detection import detect_format
from swarm.formats.learning.atoms import atoms

END = "<|im_end|>"
READ = RawCall(name="Read", arguments='{"path": "a"}')
FUNCTION = "<function=Read>\n<parameter=path>\na\n</parameter>\n</function>"
K3_END = "<|close|>message<|sep|><|end_of_msg|>"


def turn(name, reasoning="Look.", text="", calls=(READ,)):
    format = FORMATS[name]
    return write_turn(format, reasoning, text, calls) + format.end_token(after_calls=bool(calls))


def whole_calls(name, output):
    calls = reader_of(FORMATS[name]).read(output).calls
    return [(call.name, call.arguments) if call.closed and not call.malformed else None for call in calls]


@pytest.mark.parametrize(
    ("name", "output", "count"),
    [
        ("kimi-k3", '<|close|>think<|sep|><|open|>tools<|sep|><|open|>call tool="Read" index="1"<|sep|>'
         '<|open|>json type="object"<|sep|>{"path": "a"}<|close|>json<|sep|><|close|>call<|sep|>', 1),
        ("kimi-k3", '<|open|> call  tool="Read" <|sep|><|open|>argument type="string" key="path"<|sep|>a'
         "<|close|> argument <|sep|><|close|> call <|sep|>", 1),
        ("qwen3", f"Look.</think>{FUNCTION}{END}", 1),
        ("qwen3-coder", f"<tool_call>\n{FUNCTION}\n{FUNCTION}\n</tool_call>{END}", 2),
        ("qwen3-coder", f"<tool_call><tool_call>{FUNCTION}</tool_call>", 1),
        ("qwen3-coder", FUNCTION.replace("\n</parameter>", ""), 1),
        ("qwen3-coder", f"Write `<tool_call>` or `<function=name>`, so: <tool_call>{FUNCTION}</tool_call>", 1),
        ("qwen3", f"Hm.</think>Qwen opens a call with `<tool_call>`.{END}", 0),
        ("mistral", '[TOOL_CALLS] [{"arguments": {"path": "a"}, "name": "Read"}]</s>', 1),
    ],
)  # fmt: skip
def test_calls_are_read_as_models_really_write_them(name, output, count):
    assert whole_calls(name, output) == [("Read", READ.arguments)] * count


@pytest.mark.parametrize(
    ("name", "output", "tail", "reasoning", "text"),
    [
        ("kimi-k3", f"Hi<|close|>response<|sep|>{K3_END}", None, "", "Hi"),
        ("kimi-k3", f"Hi{K3_END}", "<|open|>response<|sep|>", "", "Hi"),
        ("kimi-k3", f"Hm{K3_END}", "<|open|>think<|sep|>", "Hm", ""),
        ("qwen3-coder", f"Hi{END}", None, "", "Hi"),
        ("qwen3", f"Hm{END}", "assistant\n<think>\n", "Hm", ""),
        ("qwen3", f"Hi{END}", "assistant\n<think>\n\n</think>\n\n", "", "Hi"),
        ("qwen3", f"Hi{END}", f"What is <think>{END}\n<|im_start|>assistant\n", "", "Hi"),
        ("glm", "Hi<|user|>", "What is <think><|assistant|>", "", "Hi"),
        ("deepseek-v3.1", "Hm</think>Hi", None, "Hm", "Hi"),
        ("gpt-oss", "<|channel|>final<|message|>Hi<|return|>", "<|end|><|start|>assistant", "", "Hi"),
    ],
)
def test_text_is_not_read_as_thinking(name, output, tail, reasoning, text):
    read = reader_of(FORMATS[name]).read(output, tail)
    assert (read.reasoning, read.text, read.closed_thinking) == (reasoning, text, bool(text))


def test_only_tokens_prove_that_thinking_was_open():
    shows = reader_of(FORMATS["kimi-k2"]).shows_thinking
    assert [shows("Hm"), shows("Hm", "<think>"), shows("<think>Hm"), shows("Hm</think>")] == [False, True, True, True]


@pytest.mark.parametrize("writer", FORMATS)
def test_no_wrong_format_vouches_that_there_is_no_call(writer):
    output = turn(writer)
    assert reader_of(FORMATS[writer]).accounts_for(output)
    fooled = [
        name for name, d in FORMATS.items() if reader_of(d).accounts_for(output) and not reader_of(d).read(output).calls
    ]
    assert fooled == []


@pytest.mark.parametrize(
    "call",
    [
        "<|tool_call_start|>[Read(path='a')]<|tool_call_end|>",
        '<TOOLCALL>[{"name": "Read", "arguments": {}}]</TOOLCALL>',
        '{"name": "Read", "parameters": {"path": "a"}}',
        "[Read(path='a')]",
        "<Read><path>a</path></Read>",
    ],
)
def test_an_unknown_familys_call_is_neither_detected_nor_accounted_for(call):
    assert detect_format("served", call + END) is None
    assert not reader_of(FORMATS["kimi-k2"]).accounts_for(call + END)


@pytest.mark.parametrize(
    ("model", "generated", "expected"),
    [
        ("Qwen/Qwen3-8B", None, "qwen3"),
        ("Qwen/Qwen3.5-4B", None, "qwen3.5"),
        ("Qwen/Qwen3-Coder-30B-A3B-Instruct", None, "qwen3-coder"),
        ("Qwen/Qwen3-4B-Instruct-2507", None, "qwen3-instruct"),
        ("deepseek-ai/DeepSeek-R1-Distill-Qwen-32B", None, "deepseek-r1"),
        ("deepseek-ai/DeepSeek-V3-0324", None, "deepseek-v3"),
        ("deepseek-ai/DeepSeek-V3.2", None, "deepseek-v3.2"),
        ("zai-org/GLM-4.6", None, "glm-4.5"),
        ("zai-org/GLM-4.7-Flash", None, "glm"),
        ("google/gemma-4-31B-it", None, "gemma4"),
        ("google/gemma-3-4b-it", None, None),
        ("MiniMaxAI/MiniMax-M3", None, "minimax-m3"),
        ("MiniMaxAI/MiniMax-M1-80k", None, None),
        ("Qwen/Qwen4-30B-A3B", None, "qwen3.5"),
        ("Qwen/Qwen-4B", None, "qwen3"),
        ("deepseek-ai/DeepSeek-V4.1-Flash", None, "deepseek-v4.1"),
        ("deepseek-ai/DeepSeek-V4-Flash-0731", None, "deepseek-v4"),
        ("nvidia/Llama-3.3-Nemotron-Super-49B", None, None),
        ("served", f"Hm.</think>{END}", None),
        ("served", f"Kimi writes `<|tool_call_begin|>`.{END}", None),
        ("served", f"<tool_call>{FUNCTION}</tool_call>{END}", "qwen3-coder"),
        ("served", f"Hm.</think><tool_call>{FUNCTION}</tool_call>{END}", "qwen3.5"),
        ("qwen3-coder", f"Hm.</think>Hi{END}", "qwen3"),
        ("kimi", "Hi<|eot_id|>", None),
        ("kimi", f"Hm.</think><tool_call>Read<arg_key>a</arg_key><arg_value>b</arg_value></tool_call>{END}", None),
        ("kimi", turn("minimax-m2"), "minimax-m2"),
    ],
)
def test_detection(model, generated, expected):
    assert detect_format(model, generated) is FORMATS.get(expected)


@pytest.mark.parametrize("name", FORMATS)
def test_a_call_under_any_model_name_is_read_by_what_is_detected(name):
    for model in ("served", "kimi", "qwen3", name):
        assert whole_calls(detect_format(model, turn(name)).name, turn(name)) == [("Read", READ.arguments)], model


def test_a_new_family_is_found_by_its_own_markers(monkeypatch):
    acme = Format(name="acme", markers=("</think>", "<call>"), end_tokens=("<|done|>",), signature=("<|done|>",))
    monkeypatch.setitem(FORMATS, "acme", acme)
    assert detect_format("served", "Hi<|done|>") is acme
    assert detect_format("served", "Hm</think>") is None
    assert reader_of(acme).read("Hi<|done|>", "<think>").text == "Hi"


def test_reading_ends_where_a_given_format_has_an_argument_that_can_be_empty():
    form = CallForm(call="<do>{name}:{arguments}</do>", argument="{key}{value}", quote="<q>")
    format = Format(name="odd", calls=(form,), end_tokens=("<e>",))
    assert not reader_of(format).read("<do>f:<").calls[0].closed


def test_a_dialect_can_go_to_another_process():
    assert reader_of(pickle.loads(pickle.dumps(FORMATS["glm"]))).read(turn("glm")).reasoning == "Look."


@settings(max_examples=150)
@given(st.sampled_from(list(FORMATS)), st.data())
def test_any_jumble_of_a_turns_pieces_can_be_read(name, data):
    pieces = atoms(turn(name, text="Hi"))
    cuts = st.tuples(st.integers(0, len(pieces)), st.integers(1, 30))
    output = "".join("".join(pieces[at : at + length]) for at, length in data.draw(st.lists(cuts, max_size=5)))
    read = reader_of(FORMATS[name]).read(output, output)
    assert len(read.reasoning) + len(read.text) <= len(output)
    spans = [edge for call in calls_in(output) for edge in call.span]
    assert spans == sorted(spans)


def test_a_format_that_knows_no_call_still_reads_a_tagged_one():
    reader, call = reader_of(Format(name="plain", end_tokens=("<e>",))), '[{"name": "Read", "arguments": {}}]'
    read = reader.read(f"Now.<|tool_call|>{call}<e>")
    assert (read.text, [each.name for each in read.calls]) == ("Now.", ["Read"])
    assert reader.read(f"{call} or `<|tool_call|>{call}`<e>").calls == ()


@pytest.mark.parametrize("name", ["gemma4", "mistral", "deepseek-v3.1", "minimax-m3"])
def test_a_think_marker_in_a_value_shows_no_thinking(name):
    call = RawCall(name="Write", arguments=json.dumps({"text": f"End with {FORMATS[name].thinking.close.strip()}."}))
    reader, output = reader_of(FORMATS[name]), turn(name, reasoning="", calls=[call])
    read = reader.read(output)
    assert (read.closed_thinking, [each.arguments for each in read.calls]) == (True, [call.arguments])
    assert not reader.shows_thinking(output)
