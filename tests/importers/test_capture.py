import json

import pytest

from swarm.errors import SwarmError
from swarm.importers.capture import is_capture, open_capture
from tests.support.responses import responses_events, text_item
from tests.support.server import chat_events

STREAM = b"".join(chat_events("Hm.", "Hi"))
UNARY = {"object": "chat.completion", "choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}


def reply_in(path):
    assert is_capture(path)
    (attempt,) = open_capture(path).attempts()
    return attempt.reply


@pytest.mark.parametrize(
    "saved",
    [
        STREAM,
        b"\xef\xbb\xbf" + STREAM,
        STREAM.replace(b"\n", b"\r\n"),
        STREAM.replace(b"\n\n", b"\n"),
        b"\n\n" + STREAM.rstrip(),
        b": keep-alive\n\n" + STREAM,
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n" + STREAM,
        json.dumps(UNARY).encode(),
        json.dumps(UNARY, indent=2).encode(),
        json.dumps(UNARY | {"usage": {"prompt_tokens": "7", "completion_tokens": 2.0}}).encode(),
        b"".join(responses_events([text_item("Hi")])),
        json.dumps({"object": "response", "status": "completed", "output": [text_item("Hi")]}, indent=2).encode(),
    ],
)
def test_a_reply_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "out").write_bytes(saved)
    reply = reply_in(tmp_path / "out")
    assert (reply.text, reply.cut, reply.error) == ("Hi", None, None)


@pytest.mark.parametrize("saved", [b"HTTP/2 502\r\n\r\n<h1>busy</h1>", b'{"error": {"message": "busy"}}'])
def test_a_saved_error(tmp_path, saved):
    (tmp_path / "out").write_bytes(saved)
    assert "busy" in reply_in(tmp_path / "out").error


def test_a_folder_gives_the_request_too(tmp_path):
    (tmp_path / "request.json").write_text('{"messages": []}')
    assert not is_capture(tmp_path)
    assert not is_capture(tmp_path / "request.json")
    (tmp_path / "response.sse").write_bytes(STREAM)
    (attempt,) = open_capture(tmp_path).attempts()
    assert attempt.exchange().request == b'{"messages": []}'


def test_utf16_is_refused_by_name(tmp_path):
    (tmp_path / "out.sse").write_bytes(STREAM.decode().encode("utf-16"))
    with pytest.raises(SwarmError, match="not UTF-8"):
        open_capture(tmp_path / "out.sse")


@pytest.mark.parametrize("request_text", ['{"messages": [], "tools": [],}', '{"messages": [', "[]", "", "curl -d {}"])
def test_a_request_that_cannot_be_read_is_not_ignored(tmp_path, request_text):
    (tmp_path / "request.json").write_text(request_text)
    (tmp_path / "response.json").write_text(json.dumps(UNARY))
    with pytest.raises(SwarmError, match=r"request\.json is not a request's JSON body"):
        open_capture(tmp_path)
    (tmp_path / "response.json").write_text('{"error": {"message": "bad JSON"}}')
    assert "bad JSON" in reply_in(tmp_path).error


@pytest.mark.parametrize("content", [[], [{"type": "text", "text": "Hi"}]])
def test_an_aborted_message_is_cut(tmp_path, content):
    (tmp_path / "request.json").write_text('{"messages": []}')
    message = {
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": None,
        "usage": {"input_tokens": 9},
    }
    (tmp_path / "response.json").write_text(json.dumps(message))
    assert reply_in(tmp_path).cut
