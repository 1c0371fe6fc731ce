import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from swarm.errors import SwarmError
from swarm.record import AgentOutcome, ClientLoad, RunInfo, RunWriter, open_run
from swarm.wire import Exchange, read_terms
from tests.support.responses import responses_events, text_item
from tests.support.server import chat_events, event

HEALTHY = b"".join(chat_events(text="Hi"))


def write(folder, exchanges, secrets=()):
    with RunWriter(folder, RunInfo(model="m"), secrets) as writer:
        for step, exchange in enumerate(exchanges):
            writer.add_attempt(exchange, agent="a", step=step, retry=0, generated=None)
        writer.add_outcome(AgentOutcome(agent="a", completed=True))
        writer.finish(ClientLoad(peak_requests=1))
    return folder


def size(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


fragments = st.sampled_from(
    [
        b'"messages":',
        b'"tools":',
        b'"instructions":"',
        b'"prompt_token_ids":[',
        b"]",
        b'"',
        b"\n",
        b"a" * 1024,
        b"b" * 700,
    ]
)
bodies = st.lists(fragments | st.binary(max_size=5), max_size=10).map(b"".join)


@given(st.lists(st.tuples(st.sampled_from(["chat", "responses"]), bodies, bodies), max_size=6))
def test_any_bytes_come_back_exactly(tmp_path_factory, traffic):
    sent = [Exchange(api=api, request=request, response=response, status=200) for api, request, response in traffic]
    folder = write(tmp_path_factory.mktemp("run"), sent)
    assert [attempt.exchange() for attempt in open_run(folder).attempts()] == sent


def conversation(steps, api, wrap=dict):
    """An agent's traffic, with text that does not compress and replies that echo the prompt."""
    rng = random.Random(0)
    tools, history, ids = [rng.randbytes(10_000).hex()], [], []
    for _ in range(steps):
        history.append(rng.randbytes(1000).hex())
        ids += [rng.randrange(160_000) for _ in range(500)]
        request = {"model": "m", "messages" if api == "chat" else "input": history, "tools": tools}
        if api == "chat":
            response = event({"choices": [], "prompt_token_ids": ids}) + HEALTHY
        else:
            prompt = [wrap({"message": '", "tokens": ['.join(history), "tokens": ids})]
            response = b"".join(responses_events([text_item("Hi")], tools=tools, top_p=1, input_messages=prompt))
        yield Exchange(api=api, request=json.dumps(request).encode(), response=response, status=200)


@pytest.mark.parametrize(("api", "wrap"), [("chat", dict), ("responses", dict), ("responses", json.dumps)])
def test_the_folder_grows_linearly_with_steps(tmp_path, api, wrap):
    short, long = (write(tmp_path / str(steps), conversation(steps, api, wrap)) for steps in (10, 100))
    assert size(long) < 11 * size(short)
    attempts = list(open_run(long).attempts())
    assert {attempt.reply.text for attempt in attempts} == {"Hi"}
    assert attempts[-1].exchange() == list(conversation(100, api, wrap))[-1]


def as_read(terms):
    return terms and (replace(terms, history=()), list(map(bytes, terms.history)))


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
@pytest.mark.parametrize("seed", range(4))
def test_terms_are_those_of_the_whole_request_however_histories_grow_and_branch(tmp_path, api, seed):
    rng, histories, sent = random.Random(seed), [[]], []
    key, indent = "input" if api == "responses" else "messages", rng.choice([None, 1])
    for _ in range(60):
        history = rng.choice(histories[-3:])[: rng.choice([None, None, None, -1, 3])]
        words = "ab"[rng.randrange(2)] * rng.choice([1, 300, 2000])
        histories.append(history + [{"role": "user", rng.choice(["content", "input"]): words}] * rng.randrange(3))
        fields = [(key, histories[-1] or words), ("tools", [{"name": rng.choice("aaab")}]), ("stop", rng.choice("aab"))]
        request = json.dumps(dict(fields[:: 1 if seed % 2 else -1]), indent=indent).encode()
        sent.append(Exchange(api=api, request=request[: rng.choice([None] * 9 + [-1])], response=b"{}", status=200))
    found = [as_read(attempt.terms) for attempt in open_run(write(tmp_path, sent)).attempts()]
    assert found == [as_read(read_terms(exchange)) for exchange in sent]


def test_a_longer_history_is_not_parsed_again(tmp_path):
    *_, before, last = open_run(write(tmp_path, conversation(30, "chat"))).attempts()
    assert all(old is new for old, new in zip(before.terms.history[:-1], last.terms.history, strict=False))
    assert len(last.terms.history) == 30


def test_a_run_killed_at_any_byte_keeps_its_whole_attempts(tmp_path):
    folder = write(tmp_path, conversation(3, "chat"))
    (folder / "load.json").unlink()
    lines = (folder / "attempts.jsonl").read_bytes()
    for length in range(0, len(lines), 7):
        (folder / "attempts.jsonl").write_bytes(lines[:length])
        recording = open_run(folder)
        assert len(list(recording.attempts())) == (lines[: length + 1]).count(b"\n")
        assert "did not reach its end" in recording.notes[0]


def test_damaged_parts_are_counted(tmp_path):
    folder = write(tmp_path, conversation(3, "chat"))
    (folder / "parts.bin").write_bytes((folder / "parts.bin").read_bytes()[:-20])
    recording = open_run(folder)
    assert len(list(recording.attempts())) == 2
    assert recording.notes == ["Left out: 1 attempt(s) whose reply is damaged in parts.bin."]


def test_a_folder_takes_one_run(tmp_path):
    before = size(write(tmp_path, conversation(1, "chat")))
    with pytest.raises(SwarmError, match="already holds a run"):
        RunWriter(tmp_path, RunInfo())
    assert size(tmp_path) == before


def test_a_later_format_is_refused_by_name(tmp_path):
    (write(tmp_path, []) / "run.json").write_text('{"format": 3}')
    with pytest.raises(SwarmError, match="format 3"):
        open_run(tmp_path)


def test_secrets_are_not_stored(tmp_path):
    leaky = Exchange(api="chat", request=b"sk-12345678", response=b"bad key abcd", status=401, fault="sk-12345678")
    (attempt,) = open_run(write(tmp_path, [leaky], ("sk-12345678", "abcd"))).attempts()
    stored = attempt.exchange()
    assert (stored.request, stored.response, stored.fault) == (b"[redacted]", b"bad key [redacted]", "[redacted]")
