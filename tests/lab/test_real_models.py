"""Replies that HuggingFaceTB/SmolLM3-3B and ibm-granite/granite-4.0-350m gave on vLLM 0.28.0 in the lab."""

import json
from pathlib import Path

import pytest

from swarm.diagnose import judge, judge_recording
from swarm.formats.format import Format, Thinking
from swarm.importers.capture import open_capture
from swarm.wire import Reply

CAPTURES = [folder for model in ("smollm3", "granite") for folder in sorted(Path(__file__).with_name(model).iterdir())]


@pytest.mark.parametrize("folder", CAPTURES, ids=lambda path: path.name)
def test_a_real_models_reply(folder):
    expected = json.loads((folder / "expected.json").read_text())
    (judged,) = judge_recording(open_capture(folder), lambda _: expected["decoded_tokens"])
    assert judged.verdict.symptom == expected["symptom"]
    assert judged.verdict.cause == expected["cause"]
    assert [call.name for call in judged.attempt.reply.calls] == expected["calls"]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (
            r'{"name": "Grep", "arguments": {"pattern": "^def batch\(units: int\)"}}',
            "model_bad_arguments",
        ),
        ('{"name": "Grep", "arguments": {"pattern": "def", "ignore_case": False}}', "model_bad_arguments"),
        ('{"pattern": "def"}', "unknown"),
        ("Grep for it", "unknown"),
        ('{"name": "Grep", "arguments": {"pattern": "def"}}', "call_in_text"),
    ],
)
def test_no_parser_is_blamed_for_a_broken_call_where_the_template_shows_none(call, cause):
    """SmolLM3's template renders no past call, and it wrote calls like the first two."""
    learned = Format(name="SmolLM3", thinking=Thinking(open="<think>", close="</think>"), end_tokens=("<|im_end|>",))
    text = f"<tool_call>\n{call}\n</tool_call>"
    reply = Reply(reasoning="Hm.", text=text, finish_reason="stop")
    assert judge(reply, f"<think>Hm.</think>{text}<|im_end|>", learned).cause == cause
