"""Faults that people report of Qwen, Gemma 4, MiniMax, GLM, DeepSeek, Mistral and gpt-oss, and healthy look-alikes.

The replies are model-written and model-labelled, and none of these models was run. A name in brackets is the GitHub
issue or pull request that describes the shape.
"""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarm.diagnose import CAUSES, judge_attempt
from swarm.session.examiner import new_attempt
from swarm.wire import Exchange

THOUGHT = "The forecast comes first."
CITY = '{"city": "Oslo"}'
FORECAST = {
    "type": "object",
    "properties": {
        "city": {"type": "string"},
        "days": {"type": "integer"},
        "unit": {"enum": ["C", "F"]},
        "hours": {"type": "array", "items": {"type": "object", "required": ["at"]}},
    },
    "required": ["city"],
}
SCHEMAS = {"forecast": FORECAST, "clock": {"type": "object", "properties": {"zone": {"type": "str"}}}}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": schema}} for name, schema in SCHEMAS.items()]
AS_SCHEMA = {"type": "json_schema", "json_schema": {"name": "answer", "schema": FORECAST}}
NAMED = {"type": "function", "function": {"name": "forecast"}}
LIMIT = 900
BAR = "\uff5c"


def capture(text=None, *, reasoning=THOUGHT, calls=(), finish=None, used=50, ask="What is the weather?", **request):
    tool_calls = [
        {"id": f"call_{number}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for number, (name, arguments) in enumerate(calls)
    ]
    message = {"role": "assistant", "content": text, "reasoning": reasoning, "tool_calls": tool_calls}
    choice = {"message": message, "finish_reason": finish or ("tool_calls" if calls else "stop")}
    reply = {"model": "served", "choices": [choice], "usage": {"completion_tokens": used}}
    sent = {"messages": [{"role": "user", "content": ask}], "tools": TOOLS, "max_tokens": LIMIT} | request
    return Exchange(api="chat", request=json.dumps(sent).encode(), response=json.dumps(reply).encode(), status=200)


def call(arguments, name="forecast", **more):
    return capture(calls=[(name, arguments if isinstance(arguments, str) else json.dumps(arguments))], **more)


def verdict_on(exchange):
    verdict = judge_attempt(new_attempt(exchange))
    return f"{verdict.symptom} {verdict.cause}"


def dsml(bar):
    tag = f"{bar}DSML{bar}"
    parameter = f'<{tag}parameter name="city" string="true">Oslo</{tag}parameter>'
    return f'<{tag}invoke name="forecast">\n{parameter}\n</{tag}invoke>'


def deepseek(template):
    return template.replace("|", BAR).replace("_", "\u2581").replace("ARGUMENTS", CITY)


BARE_JSON = f'{{"name": "forecast", "arguments": {CITY}}}'
FUNCTION = "<function=forecast>\n<parameter=city>\nOslo\n</parameter>\n</function>"
INVOKE = '<invoke name="forecast">\n<parameter name="city">Oslo</parameter>\n</invoke>'
GLM_PAIR = "<arg_key>city</arg_key><arg_value>Oslo</arg_value>"
M3 = "]<]minimax[>["
MARKED_CALLS = {
    "Qwen": f"<tool_call>\n{BARE_JSON}\n</tool_call>",
    "Qwen, unclosed": f"<tool_call>\n{BARE_JSON}",
    "Qwen Coder (waybarrios/vllm-mlx 107)": f"<tool_call>\n{FUNCTION}\n</tool_call>",
    "Qwen Coder, bare": FUNCTION,
    "Qwen Coder, with code in a value": FUNCTION.replace("Oslo", "`a` and\n```\nb\n```"),
    "Gemma 4 (NousResearch/hermes-agent 48412)": '<|tool_call>call:forecast{city:<|"|>Oslo<|"|>,days:2}<tool_call|>',
    "Gemma 4, no opener (vllm-project/vllm 54256)": 'call:forecast{city:<|"|>Oslo<|"|>}',
    "Gemma 4, drifted (osaurus-ai/vmlx-swift 61)": f"<|tool_call|>call:forecast({CITY})<tool_call|>",
    "MiniMax M2 (earendil-works/pi 368)": f"<minimax:tool_call>\n{INVOKE}\n</minimax:tool_call>",
    "MiniMax M2, bare": INVOKE,
    "MiniMax M3 (ml-explore/mlx-lm 1416)": (
        f'{M3}<tool_call>\n{M3}<invoke name="forecast">{M3}<city>Oslo{M3}</city>{M3}</invoke>\n{M3}</tool_call>'
    ),
    "GLM": f"<tool_call>forecast{GLM_PAIR}</tool_call>",
    "GLM, no opener": f"forecast\n{GLM_PAIR}\n</tool_call>",
    "GLM, no arguments (osaurus-ai/vmlx-swift 228)": "<tool_call>clock</tool_call>",
    "DeepSeek (TokenRhythm/opensquilla 985)": f"<{BAR}DSML{BAR}tool_calls>\n{dsml(BAR)}\n</{BAR}DSML{BAR}tool_calls>",
    "DeepSeek, a bare invoke (sgl-project/sglang 40236)": dsml(BAR),
    "DeepSeek, doubled bars (lsdefine/GenericAgent 804)": dsml(BAR * 2),
    "DeepSeek, ASCII bars (kittors/deepseek-web-api 11)": dsml("|"),
    "DeepSeek V3.1": deepseek("<|tool_calls_begin|><|tool_call_begin|>forecast<|tool_sep|>ARGUMENTS<|tool_call_end|>"),
    "R1": deepseek("<|tool_call_begin|>function<|tool_sep|>forecast\n```json\nARGUMENTS\n```<|tool_call_end|>"),
    "Mistral (cubist38/mlx-openai-server 116)": f"[TOOL_CALLS]forecast[ARGS]{CITY}",
    "Mistral, no [ARGS]": f"[TOOL_CALLS]forecast{CITY}",
    "Mistral, no opener": f"forecast[ARGS]{CITY}",
    "Mistral, a list": f"[TOOL_CALLS][{BARE_JSON}]",
    "gpt-oss (lablup/mlxcel 654)": (
        f"<|start|>assistant<|channel|>commentary to=functions.forecast <|constrain|>json<|message|>{CITY}<|call|>"
    ),
    "gpt-oss, its tokens removed": f"assistantcommentary to=functions.forecast json{CITY}",
    "Kimi K2": f"<|tool_call_begin|>functions.forecast:0<|tool_call_argument_begin|>{CITY}<|tool_call_end|>",
    "Llama": f'<|python_tag|>{{"name": "forecast", "parameters": {CITY}}}',
}
BARE_CALLS = {
    "JSON": BARE_JSON,
    "JSON, in another order": f'{{"arguments": {CITY}, "name": "forecast"}}',
    "a list of them": f"[{BARE_JSON}, {BARE_JSON}]",
    "after a sentence": f"I will look it up. {BARE_JSON}",
    "on a line of its own": f"I will look it up:\n\n{BARE_JSON}\n",
    "as the API spells it": json.dumps({"tool_calls": [{"function": {"name": "forecast", "arguments": CITY}}]}),
    "Gemma 4 (Gitlawb/openclaude 380)": "call:forecast{city:Oslo}",
    "a name and its arguments": f"forecast{CITY}",
    "Kimi K2, its tokens removed": f"functions.forecast:0 {CITY}",
    "Python": '[forecast(city="Oslo")]',
}


@pytest.mark.parametrize("written", MARKED_CALLS.values(), ids=MARKED_CALLS)
def test_a_call_in_markup_is_found_wherever_it_arrives_unless_it_is_quoted(written):
    assert verdict_on(capture(written)) == "leaked_marker call_in_text"
    assert verdict_on(capture(f"I will `look` it up.\n{written}", tools=None)) == "leaked_marker call_in_text"
    assert verdict_on(capture(written, tool_choice="none")) == "leaked_marker call_in_text"
    assert verdict_on(capture(f"The code:\n````python\nx = 1\n{written}")).startswith("leaked")
    assert verdict_on(capture(reasoning=f"{THOUGHT}\n{written}")) == "think_only call_in_reasoning"
    assert verdict_on(capture("Now.", reasoning=written, finish="tool_calls")) == "lost_call call_in_reasoning"
    for quoted in (
        f"A call looks so:\n````xml\n{written}\n````\nThat is all.",
        f"~~~\n{written}\n~~~",
        f"``{written} ``",
    ):
        assert verdict_on(capture(quoted)) == "ok none"
        assert verdict_on(capture(reasoning=quoted)) == "think_only unknown"


@pytest.mark.parametrize("written", BARE_CALLS.values(), ids=BARE_CALLS)
def test_a_call_without_markup_counts_if_its_tool_was_offered(written):
    assert verdict_on(capture(written)) == "lost_call call_in_text"
    assert verdict_on(capture(reasoning=written)) == "think_only call_in_reasoning"
    assert verdict_on(capture(f"```\n{written}\n```")) == "ok none"
    if not written.startswith("functions."):
        assert verdict_on(capture(written.replace("forecast", "example"))) == "ok none"
        assert verdict_on(capture(written, tools=None)) == "ok none"
        assert verdict_on(capture(written, tool_choice="none")) == "ok none"


LOOP = "Wait, let me check the 2 cities again. "
ROW = "| Oslo | 0 | 0 |\n"
CASES = {
    "ok none": {
        "a marker in a code span": capture("It ends its thinking with `</think>`, and a turn with `<|im_end|>`."),
        "a span that holds a backtick": capture("Write `` `<think>` `` to quote it."),
        "a marker in the requested JSON": capture('{"city": "<think>"}', response_format=AS_SCHEMA),
        "a requested answer shaped like a call": capture(BARE_JSON, response_format={"type": "json_object"}),
        "a call as an example": capture(f"To ask for it, a client sends {BARE_JSON}"),
        "the same, set apart": capture(f"A client sends this:\n{BARE_JSON}\nThe server then answers."),
        "a tool's result": capture(f"The forecast: {CITY}"),
        "a tool's description": capture('{"name": "forecast", "description": "Tells the weather."}'),
        "a usage line": capture("Usage: tool [OPTIONS] COMMAND [ARGS]..."),
        "HTML": capture("It was <b>cold</b>, <s>not warm</s>"),
        "pipes and comparisons": capture("Both f <| x and a < b || c > d parse. The <function> element is XML."),
        "thinking that a prompt asked for": capture("<thinking>Cold.</thinking> Take a coat."),
        "a draft in the thinking": capture("It is cold.", reasoning=MARKED_CALLS["Qwen"] + " No need."),
        "a table": capture("| City | Rain | Snow |\n|---|---|---|\n" + ROW * 60),
        "a rule at the end": capture("It is cold.\n" + "-" * 400),
        "a box": capture("Done.\n" + "\u2550" * 200),
        "zeros": capture("0, " * 300 + "0"),
        "zeros in a list": capture(json.dumps([0] * 2000)),
        "a matrix": capture("0 0 0 0 0 0 0 0\n" * 40),
        "a large number": capture("It is 1" + "0" * 300),
        "base64": capture("The file: " + base64.b64encode(bytes(900)).decode()),
        "base64 of a pattern": capture(base64.b64encode(b"abc" * 200).decode()),
        "repeated code": capture("Unrolled:\n" + "    total += step(x);\n" * 40),
        "a repeated line in a fence": capture("```\n" + "I will not shout.\n" * 40 + "```"),
        "repeats that were asked for": capture("I will not shout.\n" * 50, ask="Write 'I will not shout.' 50 times."),
        "a chorus": capture("And the rain it raineth every day, with a hey and a ho.\n" * 4),
        "excitement": capture("Snow!!!!!!!!!!!!!!!!!!!!"),
        "a loop that the model left": capture("It is cold.", reasoning=LOOP * 30),
        "a file of one character": call({"city": "x" * 5000}),
        "a finished answer at the limit": capture("It is cold in Oslo, so take a coat.", used=LIMIT),
        "one word at the limit": capture("Oslo", used=LIMIT),
        "whole JSON at the limit": capture(CITY, used=LIMIT),
        "a whole call at the limit": call(CITY, used=LIMIT),
        "a limit that was not applied": capture("It is cold in Oslo, so take a coat", used=LIMIT + 300),
        "no full stop, below the limit": capture("It is cold in Oslo, so take a coat", used=LIMIT - 1),
        "a forced call that ends with stop": call(CITY, finish="stop", tool_choice=NAMED),
        "a required call": call(CITY, tool_choice="required"),
        "text when calls are forbidden": capture("It is cold.", tool_choice="none"),
        "nothing is required": call("{}", "clock"),
        "no arguments at all": call("", "clock"),
        "a type that JSON Schema lacks": call({"zone": "CET"}, "clock"),
        "an extra key, null and 2.0": call({"city": "Oslo", "why": "rain", "unit": None, "days": 2.0}),
        "markers in a file": call({"city": MARKED_CALLS["Qwen Coder, bare"] + "</think>"}),
        "XML in a value": call({"city": '<parameter name="a">1</parameter>'}),
        "a call whose tools were not saved": call(CITY, "other", tools=None),
    },
    "leaked_marker unknown": {
        "beside a quoted one": capture("It ends with `</think>`.<|im_end|>"),
        "after a lone backtick": capture("A ` is a backtick.\n\n</think>\n\nSo is `."),
        "in a fence that is never closed": capture("```python\nprint(1)\n<|im_end|>"),
        "Gemma 4's channel (vllm-project/vllm 57231)": capture("<|channel>thought\n<channel|>It is cold."),
        "its bare header (vllm-project/vllm 39885)": capture(f"thought\n{THOUGHT}", reasoning=None),
        "gpt-oss without its tokens": capture(f"analysis{THOUGHT}assistantfinalIt is cold.", reasoning=None),
        "Mistral's end": capture("It is cold.</s>"),
        "MiniMax's end (waybarrios/vllm-mlx 98)": capture("It is cold.[e~["),
        "half a call": capture("<tool_call>\n<function=forecast>\n<parameter=city>\nOs"),
        "a call that is not JSON": capture('<tool_call>{"name": "forecast", "arguments": {"city": }</tool_call>'),
        "the rest of a call that arrived": capture(f"</{BAR}DSML{BAR}invoke>", calls=[("forecast", CITY)]),
    },
    "leaked_marker parser_leak": {
        "the close of the thinking": capture(f"{THOUGHT}</think>It is cold.", reasoning=None),
        "Mistral's thinking": capture(f"[THINK]{THOUGHT}[/THINK]It is cold.", reasoning=None),
    },
    "broken_call wrong_argument_types": {
        "a list as a string (MoonshotAI/kimi-cli 2513)": call({"city": "Oslo", "hours": "[]"}),
        "encoded twice (vllm-project/vllm 54964)": call(json.dumps(CITY)),
    },
    "broken_call parser_leak": {
        "a newline in the name (ml-explore/mlx-lm 1756)": call(CITY, "forecast\n"),
        "a channel in the name (vllm-project/vllm 32587)": call(CITY, "forecast<|channel|>commentary"),
        "the same, with no tools saved": call(CITY, "forecast<|channel|>json", tools=None),
        "a tag in the name (fw-ai-external/python-sdk 119)": call("{}", "clock</arg_value>"),
        "a tag in a key (vllm-project/vllm 54971)": call({"city</arg_key>": "Oslo"}),
        "tags in a value (exo-explore/exo 2187)": call({"city": "page</arg_key><arg_value>5"}),
        "a value that keeps its close": call({"city": "Oslo\n</parameter>"}),
        "Gemma 4's quotes in a value": call({"city": '<|"|>Oslo<|"|>'}),
    },
    "broken_call unknown": {
        "a tool that was not offered": call(CITY, "weather"),
        "a call when calls are forbidden (waybarrios/vllm-mlx 162)": call(CITY, tool_choice="none"),
        "no arguments, though one is required": call(""),
        "a required key is missing": call({"days": 2}),
        "a nested one": call({"city": "Oslo", "hours": [{}]}),
        "a value outside its enum": call({"city": "Oslo", "unit": "K"}),
        "sent twice (simonw/llm 1130)": call(CITY * 2),
        "an early call, in a reply at the limit": capture(calls=[("forecast", "{"), ("forecast", CITY)], used=LIMIT),
    },
    "broken_call length": {
        "arguments cut (vllm-project/vllm 58228)": call('{"city": "Os', used=LIMIT),
        "arguments filled in (vllm-project/vllm 46303)": call("{}", used=LIMIT),
    },
    "lost_call unknown": {
        "a call that was announced": capture("I will look.", finish="tool_calls"),
        "a required call (vllm-project/vllm 54808)": capture("It is cold.", tool_choice="required"),
        "a forced call (vllm-project/vllm 50477)": capture("It is cold.", tool_choice=NAMED),
    },
    "lost_call call_in_text": {
        "a required call in a fence": capture(f"```json\n{BARE_JSON}\n```", tool_choice="required"),
        "an announced call whose tools were not saved": capture(BARE_JSON, finish="tool_calls", tools=None),
    },
    "truncated length": {
        "thinking": capture(used=LIMIT),
        "hidden thinking": capture(reasoning=None, used=LIMIT),
        "a sentence": capture("It is cold in Oslo, and so you", used=LIMIT),
        "Chinese": capture("奥斯陆今天很冷。明天还会继续下雪。所以你出门的时候最好", used=LIMIT),
        "JSON": capture('{"city": "Oslo"', used=LIMIT),
        "a fence": capture("```python\nprint(1)", used=LIMIT),
        "a call in the text": capture('<tool_call>\n{"name": "forecast", "argu', used=LIMIT),
        "a table": capture(ROW * 30, finish="length"),
    },
    "truncated degenerate_output": {
        "one character (youssofal/MTPLX 311)": capture("body {" + "!" * 800, finish="length"),
        "one word (vllm-project/vllm 39827)": capture(" is" * 30, reasoning=None, finish="length"),
        "a paragraph": capture(reasoning=(LOOP + THOUGHT + "\n\n") * 9 + "Wait, let", finish="length"),
        "blank lines (vllm-project/vllm 53717)": capture(CITY + "\n " * 400, finish="length"),
        "zeros without end": capture("[" + "0, " * 2000, finish="length"),
        "in a call": call('{"city": "' + "Oslo " * 200, finish="length"),
    },
    "degenerate degenerate_output": {
        "one character": capture("!" * 64, reasoning=None),
        "zeros for thinking": capture(reasoning="0" * 300),
        "a word": capture("It is " + "very " * 80),
        "a sentence": capture(reasoning=THOUGHT + LOOP * 12),
        "a sentence on each line": capture(f"{LOOP}\n" * 20),
        "Chinese": capture("好的。我来查一下天气。" * 30),
        "padding (huggingface/text-generation-inference 1723)": capture("It" + "<pad>" * 80),
        "an unused token": capture("<unused24>" * 40, reasoning=None),
        "up to a limit called stop": capture(reasoning=LOOP * 50, used=LIMIT),
        "more than was asked for": capture("I will not shout.\n" * 200, ask="Write 'I will not shout.' 50 times."),
    },
    "think_only answer_in_reasoning": {
        "it fits the schema": capture(reasoning=f"\n{CITY}\n", response_format=AS_SCHEMA),
        "the same, at the limit": capture(reasoning=CITY, response_format=AS_SCHEMA, used=LIMIT),
        "any JSON was asked for": capture(reasoning='{"cold": true}', response_format={"type": "json_object"}),
        "the close was not acted on": capture(reasoning=f"{THOUGHT}\n</think>\n\nIt is cold."),
    },
    "think_only unknown": {
        "JSON that does not fit": capture(reasoning='{"days": 2}', response_format=AS_SCHEMA),
        "a draft of the answer": capture(reasoning=f"Perhaps {CITY}", response_format=AS_SCHEMA),
        "JSON that nobody asked for": capture(reasoning=CITY),
        "the close as a word": capture(reasoning="I write </think> when I am done."),
        "an announced call": capture(finish="tool_calls"),
    },
}


@pytest.mark.parametrize(
    ("exchange", "expected"),
    [
        pytest.param(case, label, id=f"{label}: {name}")
        for label, cases in CASES.items()
        for name, case in cases.items()
    ],
)
def test_a_capture(exchange, expected):
    assert verdict_on(exchange) == expected


PIECES = ["`", "```", "\n", " ", "{", "}", '"', "[", "(", "forecast", "call:", "!" * 70, *BARE_CALLS.values()]
JUMBLE = st.lists(st.sampled_from([*PIECES, *(call[:25] for call in MARKED_CALLS.values())]), max_size=8).map("".join)


@given(JUMBLE, JUMBLE, st.lists(st.tuples(JUMBLE, JUMBLE), max_size=1), st.sampled_from([50, LIMIT]))
def test_any_jumble_gets_a_verdict_and_a_failure_gets_a_reason(text, reasoning, calls, used):
    verdict = judge_attempt(new_attempt(capture(text, reasoning=reasoning, calls=calls, used=used)))
    assert verdict.cause in CAUSES
    assert (verdict.symptom == "ok") == (verdict.cause == "none") == (not verdict.evidence)
