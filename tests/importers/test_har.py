import base64
import json

import pytest

from swarm.diagnose import judge_recording
from swarm.errors import SwarmError
from swarm.importers.capture import is_capture, open_capture
from tests.support.server import MODEL, chat_events

KEY = "sk-not-a-real-key-0123456789"
REQUEST = {"model": MODEL, "max_tokens": 77, "messages": [{"role": "user", "content": "é"}]}
THINK_ONLY, ANSWER = b"".join(chat_events("Hm.")), b"".join(chat_events("Hm.", "Hi é"))
UNFINISHED = b"".join(chat_events("Hm.")[:-2])


def entry(body, status=200, path="/v1/chat/completions", request=REQUEST, *, encoded=False, size=None, **response):
    content = {"text": base64.b64encode(body).decode(), "encoding": "base64"} if encoded else {"text": body.decode()}
    return {
        "startedDateTime": "2026-01-01T00:00:00.000Z",
        "time": 1500,
        "request": {
            "method": "POST",
            "url": f"http://server{path}?key={KEY}",
            "headers": [{"name": "Authorization", "value": f"Bearer {KEY}"}],
            "postData": {"mimeType": "application/json", "text": json.dumps(request)},
        },
        "response": {"status": status, "content": content | {"size": size or len(body)}, **response},
    }


def opened(tmp_path, *entries):
    (tmp_path / "saved").write_text(json.dumps({"log": {"version": "1.2", "entries": entries}}, indent=2))
    assert is_capture(tmp_path / "saved")
    return open_capture(tmp_path / "saved")


def test_each_model_request_is_an_attempt(tmp_path):
    message = {"type": "message", "role": "assistant", "content": [], "stop_reason": "max_tokens"}
    recording = opened(
        tmp_path,
        entry(b"<html>", 500, "/login"),
        entry(b"down", 500, "/inbox/messages", {"to": "me"}),
        entry(THINK_ONLY),
        entry(UNFINISHED),
        entry(b"", 0, _error="net::ERR_CONNECTION_REFUSED"),
        entry(ANSWER, encoded=True),
        entry(json.dumps(message).encode(), path="/v1/messages"),
    )
    judged = list(judge_recording(recording))
    assert [(each.attempt.step, each.attempt.retry, each.verdict.symptom) for each in judged] == [
        (0, 0, "think_only"),
        (0, 1, "cut"),
        (0, 2, "http_error"),
        (0, 3, "ok"),
        (1, 0, "truncated"),
    ]
    answered = judged[3].attempt
    assert (answered.reply.text, answered.terms.limit, answered.ended - answered.started) == ("Hi é", 77, 1.5)
    assert json.loads(answered.exchange().request) == REQUEST


def test_a_key_is_kept_nowhere(tmp_path):
    recording = opened(tmp_path, entry(f"{KEY} is wrong".encode(), 401, request=REQUEST | {"api_key": KEY}))
    (attempt,) = recording.attempts()
    assert attempt.reply.error == "HTTP 401: [redacted] is wrong"
    assert KEY not in f"{recording} {attempt} {attempt.exchange()}"


@pytest.mark.parametrize(
    ("partial", "reason"),
    [
        (entry(b""), "without its reply's body"),
        (entry(UNFINISHED, size=2**21), "not saved whole"),
        (entry(UNFINISHED, _error="net::ERR_ABORTED"), "was cancelled"),
        (entry(ANSWER) | {"response": {"status": 200, "content": {"text": "a", "encoding": "base64"}}}, "base64"),
    ],
)
def test_what_the_browser_did_not_keep_is_no_fault(tmp_path, partial, reason):
    recording = opened(tmp_path, partial, entry(ANSWER))
    assert [judged.verdict.symptom for judged in judge_recording(recording)] == ["ok"]
    assert reason in recording.notes[0]
    with pytest.raises(SwarmError, match=reason):
        opened(tmp_path, partial)


def test_a_har_that_breaks_off_is_refused(tmp_path):
    (tmp_path / "a.har").write_text(json.dumps({"log": {"entries": [entry(ANSWER)]}})[:-9])
    with pytest.raises(SwarmError, match=r"a\.har cannot be read: it is not a whole HAR file"):
        open_capture(tmp_path / "a.har")
