"""Replies that HuggingFaceTB/SmolLM3-3B and ibm-granite/granite-4.0-350m gave on vLLM 0.28.0 in the lab."""

import json
from pathlib import Path

import pytest

from swarm.diagnose import judge_recording
from swarm.importers.capture import open_capture

CAPTURES = [folder for model in ("smollm3", "granite") for folder in sorted(Path(__file__).with_name(model).iterdir())]


@pytest.mark.parametrize("folder", CAPTURES, ids=lambda path: path.name)
def test_a_real_models_reply(folder):
    expected = json.loads((folder / "expected.json").read_text())
    (judged,) = judge_recording(open_capture(folder), lambda _: expected["decoded_tokens"])
    assert judged.verdict.symptom == expected["symptom"]
    assert judged.verdict.cause == expected["cause"]
    assert [call.name for call in judged.attempt.reply.calls] == expected["calls"]
