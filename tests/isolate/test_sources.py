import json
from pathlib import Path

import pytest

from swarm.errors import SwarmError
from swarm.isolate.sources import MAX_REQUEST_BYTES, open_source
from swarm.record import RunInfo, RunWriter
from swarm.wire import Exchange
from tests.support.replays import agent_request
from tests.support.server import chat_events

FIXTURES = Path(__file__).parents[1] / "importers" / "fixtures"
BODY = agent_request(note="é").body
TEXT = json.dumps(BODY, indent=2, ensure_ascii=False)


def opened(tmp_path, content, name="failing.json", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return open_source(tmp_path / name, **options)


@pytest.mark.parametrize(
    "content",
    [
        ("\n" + TEXT.replace("\n", "\r\n") + "\r\n\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        {"custom_id": "1", "url": "/v1/chat/completions", "body": BODY},
        {"request": BODY, "response": {"choices": []}},
        {key: BODY[key] for key in BODY if key != "note"} | {"extra_body": {"note": "é"}, "api_key": "secret"},
        BODY | {"return_token_ids": True},
    ],
)
def test_a_request_as_people_save_it(tmp_path, content):
    assert [request.body for request in opened(tmp_path, content).requests] == [BODY]


def test_half_a_surrogate_pair_is_sent_as_it_came(tmp_path):
    assert b"\\ud83d" in opened(tmp_path, agent_request(note="\ud83d").body).requests[0].data


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "is not one JSON request"),
        (TEXT[:-9].encode(), "is not one JSON request: .* line"),
        (b"[" * 100_000, "is not one JSON request"),
        (BODY["messages"], "Give the whole body"),
        ({"prompt": "Hi"}, "`messages` or `input`"),
        ({"messages": []}, "holds no message"),
        ({"messages": "Hi"}, "not a valid chat request"),
        (BODY | {"extra_body": {"messages": [{"role": "tool", "content": 5}]}}, "not a valid chat request"),
        (b"".join(chat_events("Hm.")), "no request of its failed attempts"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(tmp_path, content, complaint):
    with pytest.raises(SwarmError, match=complaint):
        opened(tmp_path, content)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "request.json").open("wb") as file:
        file.truncate(MAX_REQUEST_BYTES + 1)
    with pytest.raises(SwarmError, match="over the limit"):
        open_source(tmp_path)


def test_a_seed_is_dropped_and_a_key_removed(tmp_path):
    source = opened(tmp_path, BODY | {"seed": 0, "temperature": 0, "note": "sk-12345678"}, secrets=("sk-12345678",))
    assert source.requests[0].body == BODY | {"temperature": 0, "note": "[redacted]"}
    assert "`seed`" in source.notes[0]


def test_a_capture_gives_its_request(tmp_path):
    (tmp_path / "request.json").write_text(TEXT, encoding="utf-8")
    (tmp_path / "response.sse").write_bytes(b"".join(chat_events("Hm.", "Fine.")))
    for path in (tmp_path, tmp_path / "response.sse"):
        assert open_source(path).requests[0].body == BODY


def recorded(folder, attempts):
    with RunWriter(folder, RunInfo()) as writer:
        for number, (agent, text, status) in enumerate(attempts):
            reply = b"".join(chat_events("Hm.", text))
            exchange = Exchange(api="chat", request=agent_request(number).data, response=reply, status=status)
            writer.add_attempt(exchange, agent=agent, step=0, retry=0, generated=None)
    return folder


def test_a_run_gives_the_last_failure_of_each_step_the_most_stubborn_first(tmp_path):
    run = recorded(tmp_path, [("a", "", 200), ("b", "", 200), ("b", "", 200), ("b", "Done.", 200), ("c", "", 500)])
    assert list(open_source(run).requests) == [agent_request(2), agent_request(0)]


def test_a_run_without_a_failure_is_an_error(tmp_path):
    with pytest.raises(SwarmError, match="holds no failed attempt"):
        open_source(recorded(tmp_path, [("a", "Done.", 200), ("b", "", 500)]))


def test_kimi_code_records_give_the_request_with_its_rewritten_ids():
    requests = open_source(FIXTURES / "kimi-code-0.39.0").requests
    assert any(b'"id":"functions_' in request.data for request in requests)


def test_a_trajectory_gives_the_request_of_its_failed_step():
    assert open_source(FIXTURES / "mini-chat.traj.json").requests[0].body.keys() == {"model", "messages", "tools"}
