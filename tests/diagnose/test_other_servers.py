"""Empty and reasoning-only replies that people have reported from other servers.

Each key names the GitHub issue or pull request that describes the shape. The bytes are written from that description:
none of these servers was run.
"""

import json

import pytest

from swarm.diagnose import judge
from swarm.importers.capture import is_capture, open_capture
from tests.support.server import chunk, event

DONE = b"data: [DONE]\n\n"
THOUGHT = "The log comes first."
CODER_CALL = "<tool_call>\n<function=Read>\n<parameter=path>\na.log\n</parameter>\n</function>\n</tool_call>"
TOO_LONG = "The prompt is too long."


def body(**fields):
    return json.dumps(fields).encode()


def unary(message, **choice):
    return body(object="chat.completion", choices=[{"index": 0, "message": {"role": "assistant"} | message, **choice}])


def stream(*deltas, **ending):
    return b"".join([*map(chunk, deltas), chunk({}, **ending), DONE])


def ollama_line(done, message, **fields):
    return body(model="qwen3", message={"role": "assistant", "content": ""} | message, done=done, **fields) + b"\n"


REPORTS = {
    "sgl-project/sglang 37645: the answer comes as reasoning": (
        unary({"content": "", "reasoning_content": "It is 4."}, finish_reason="stop", matched_stop=151336),
        "think_only unknown",
    ),
    "sgl-project/sglang 33154: a stop string inside the thinking": (
        unary({"content": "", "reasoning_content": THOUGHT}, finish_reason="stop", matched_stop="Next:"),
        "think_only stop_string",
    ),
    "sgl-project/sglang 3797: no content beside a call whose id is a digit": (
        unary(
            {
                "content": None,
                "tool_calls": [{"id": "0", "type": "function", "function": {"name": "Read", "arguments": "{}"}}],
            },
            finish_reason="tool_calls",
        ),
        "ok none",
    ),
    "sgl-project/sglang 4550: the finish reason stays null": (
        stream({"role": None, "content": "Hi", "reasoning_content": None, "tool_calls": None}, finish_reason=None),
        "cut transport",
    ),
    "ggml-org/llama.cpp 22684: the call is streamed as reasoning": (
        stream(*({"reasoning_content": piece} for piece in THOUGHT + CODER_CALL), finish_reason="stop"),
        "think_only call_in_reasoning",
    ),
    "ggml-org/llama.cpp 22398: the answer stays inside the think tags": (
        stream({"role": "assistant", "content": None}, {"reasoning_content": "It is 4."}, finish_reason="stop"),
        "think_only unknown",
    ),
    "ggml-org/llama.cpp 16109: an error in an SSE field named error": (
        b"error: " + body(code=400, message=TOO_LONG) + b"\n\n" + DONE,
        "http_error context_full",
    ),
    "ggml-org/llama.cpp 16109: the same after some thinking": (
        chunk({"reasoning_content": THOUGHT}) + b"error: " + body(code=500, message=TOO_LONG) + b"\n\n" + DONE,
        "http_error context_full",
    ),
    "lemonade-sdk/lemonade 2826: llama.cpp's error without SSE framing": (
        body(error={"code": 400, "message": TOO_LONG}),
        "http_error context_full",
    ),
    "ollama/ollama 15288: all the text is in `reasoning`": (
        unary({"content": "", "reasoning": THOUGHT}, finish_reason="stop"),
        "think_only unknown",
    ),
    "nashsu/llm_wiki 348: Ollama thinks up to the limit": (
        stream({"content": "", "reasoning": THOUGHT}, finish_reason="length"),
        "truncated length",
    ),
    "ollama/ollama 17777: the native API stops in the thinking": (
        ollama_line(False, {"thinking": THOUGHT}) + ollama_line(True, {}, done_reason="stop"),
        "think_only unknown",
    ),
    "ollama/ollama 8337: the native API has no content beside a call": (
        ollama_line(False, {"tool_calls": [{"function": {"name": "Read", "arguments": {"path": "a.log"}}}]})
        + ollama_line(True, {}, done_reason="stop"),
        "ok none",
    ),
    "BerriAI/litellm 40477: no choices": (
        body(object="chat.completion", choices=[], usage={"completion_tokens": 0}),
        "empty unknown",
    ),
    "BerriAI/litellm 40477: a completed response without output": (
        body(object="response", status="completed", output=[]),
        "empty unknown",
    ),
    "BerriAI/litellm 12375: choices that hold only their index": (
        event({"object": "text_completion", "choices": [{"index": 0}]})
        + event({"object": "text_completion", "choices": [{"index": 0, "finish_reason": "stop"}]}),
        "empty unknown",
    ),
    "BerriAI/litellm 15233: the thinking is streamed as content": (
        stream({"content": "<think>"}, {"content": THOUGHT}, {"content": "</think>"}, finish_reason="stop"),
        "leaked_marker unknown",
    ),
    "BerriAI/litellm 11302: empty text deltas in place of the thinking": (
        event({"type": "response.output_text.delta", "item_id": "m", "output_index": 0, "delta": ""})
        + event({"type": "response.completed", "response": {"status": "completed", "output": []}}),
        "empty unknown",
    ),
    "OpenRouterTeam/openrouter-examples 16: an empty message, its reasoning withheld": (
        b"\n   \n\n   \n" + unary({"content": "", "refusal": None}, finish_reason="stop"),
        "empty unknown",
    ),
    "thedotmack/claude-mem 4017: OpenRouter gives reasoning and an empty string": (
        unary({"content": "", "reasoning_content": THOUGHT}, finish_reason="stop", native_finish_reason=None),
        "think_only unknown",
    ),
    "diegosouzapw/OmniRoute 8210: OpenRouter's error is a chunk without choices": (
        b": OPENROUTER PROCESSING\n\n" + event({"choices": [], "error": {"code": 502, "message": TOO_LONG}}),
        "http_error context_full",
    ),
    "NousResearch/hermes-agent 68451: an error event with keys of its own": (
        event({"error_type": "context_length_exceeded", "error_message": TOO_LONG}) + DONE,
        "http_error context_full",
    ),
    "maximhq/bifrost 4413: an error event without words": (
        event({"type": "response.created", "response": {}}) + event({"type": "error", "error": {"message": ""}}),
        "http_error transport",
    ),
}


@pytest.mark.parametrize(("saved", "expected"), REPORTS.values(), ids=REPORTS)
def test_a_reported_shape(tmp_path, saved, expected):
    (tmp_path / "reply").write_bytes(saved)
    assert is_capture(tmp_path / "reply")
    (attempt,) = open_capture(tmp_path / "reply").attempts()
    verdict = judge(attempt.reply)
    assert f"{verdict.symptom} {verdict.cause}" == expected
    assert (TOO_LONG in verdict.evidence) == (TOO_LONG.encode() in saved)
