"""Replies of real vLLM, recorded from the lab. A folder's name starts with the version.

To record another, send its `request.json` to `swarm lab serve`, and the reply's token ids to `/detokenize`.
The K2 replies were decoded by a slow tokenizer with Kimi's vocabulary, which puts spaces beside the markers.
"""

import json
from pathlib import Path

import pytest

from swarm.diagnose import judge_recording
from swarm.importers.capture import open_capture


@pytest.mark.parametrize("folder", sorted(Path(__file__).with_name("captures").iterdir()), ids=lambda path: path.name)
def test_a_real_reply(folder):
    expected = json.loads((folder / "expected.json").read_text())
    (judged,) = judge_recording(open_capture(folder), lambda _: expected["decoded_tokens"])
    assert f"{judged.verdict.symptom} {judged.verdict.cause}" == expected["verdict"]
    assert len(judged.attempt.reply.token_ids) == judged.attempt.reply.usage.completion_tokens
    assert judged.attempt.reply.prompt_token_ids
    assert judged.attempt.reply.reasoning.count("One file") == 1


def test_a_tokenizer_that_lacks_the_tokens_is_noted():
    recording = open_capture(Path(__file__).with_name("captures") / "0.19.1-bad-id-after-text-unary")
    (judged,) = judge_recording(recording, lambda _: None)
    assert judged.verdict.symptom == "ok"
    assert "not in the tokenizer" in recording.notes[0]
