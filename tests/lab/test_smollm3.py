"""Replies that HuggingFaceTB/SmolLM3-3B gave with its real weights, on vLLM 0.28.0 in the lab."""

import json
from pathlib import Path

import pytest

from swarm.diagnose import judge_recording
from swarm.importers.capture import open_capture


@pytest.mark.parametrize("folder", sorted(Path(__file__).with_name("smollm3").iterdir()), ids=lambda path: path.name)
def test_a_real_models_reply(folder):
    expected = json.loads((folder / "expected.json").read_text())
    (judged,) = judge_recording(open_capture(folder), lambda _: expected["decoded_tokens"])
    assert judged.verdict.symptom == expected["symptom"]
    assert judged.verdict.cause == expected["cause"]
    assert [call.name for call in judged.attempt.reply.calls] == expected["calls"]
