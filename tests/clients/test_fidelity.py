"""The real CLI and our profile get the same replies. Any difference in what they send is a bug in the profile."""

import json

import pytest

from replay_formats import PROFILES
from swarm.agents.clients.scratch import ModelAddress, Scratch
from swarm.agents.launcher import run_swarm
from swarm.agents.settings import RunSettings
from swarm.diagnose import judge_recording
from swarm.errors import SwarmError
from swarm.importers.detect import open_recordings
from swarm.session import Target
from swarm.wire import Endpoint
from tests.support.command import swarm_json
from tests.support.kimi_code import FILES, every_kind_of_reply, export_session, read, run_cli, with_usage
from tests.support.server import Answer, chat_answer, chunk, error_answer

pytestmark = pytest.mark.client

VERSIONS = [("0.39.0", "kimi-code-0.39"), ("2.1.0", "kimi-code-2")]
OTHER_VERSIONS = [
    pytest.param(version, profile, marks=pytest.mark.slow)
    for version, profile in [("0.41.0", "kimi-code-0.39"), ("0.42.0", "kimi-code-2"), ("2.0.2", "kimi-code-2")]
]


def shape(body):
    """A body without what each client words for itself: prompts, tools, results and the cache key."""
    messages = [
        message | {"content": ...} if message["role"] == "tool" else message
        for message in body["messages"]
        if message["role"] not in ("system", "user")
    ]
    return body | {
        "messages": messages,
        "tools": bool(body["tools"]),
        "prompt_cache_key": bool(body["prompt_cache_key"]),
    }


async def both_send(server, tmp_path, version, profile, answers, **settings):
    """The CLI's session and bodies, and our agent's bodies."""
    server.play(*answers)
    session = run_cli(version, server, tmp_path / "cli", **settings)
    theirs = server.bodies
    server.requests.clear()
    server.play(*answers, chat_answer(text="The lead's summary."))
    ours = RunSettings(agents=1, profile=profile, backoff_scale=0, token_ids=False, **settings)
    await run_swarm(ours, Target(Endpoint(server.url, None)), tmp_path / "ours")
    return session, theirs, server.bodies[:-1]


def rebuilt_requests(recording):
    exchanges = [attempt.exchange() for attempt in recording.attempts()]
    return [exchange and json.loads(exchange.request) for exchange in exchanges]


@pytest.mark.parametrize(("version", "profile"), VERSIONS + OTHER_VERSIONS)
async def test_every_kind_of_reply(server, tmp_path, version, profile):
    answers, symptoms = zip(*every_kind_of_reply(), strict=True)
    session, theirs, ours = await both_send(server, tmp_path, version, profile, answers)
    assert len(theirs) == len(answers)
    assert list(map(shape, ours)) == list(map(shape, theirs))

    (recording,) = open_recordings(session)
    assert rebuilt_requests(recording) == theirs
    found = [judged.verdict.symptom for judged in judge_recording(recording)]
    assert found == [symptom or "broken_call" for symptom in symptoms]

    retry = PROFILES[profile].retry
    for line in (session / "agents/main/wire.jsonl").read_text().splitlines():
        if (record := json.loads(line))["type"] == "turn.step.retrying" and "statusCode" not in record:
            assert record["maxAttempts"] == retry.attempts
            failures = record["failedAttempt"]
            assert retry.delay(failures, 0) <= record["delayMs"] / 1000 <= retry.delay(failures, 1)


@pytest.mark.parametrize(("version", "profile"), VERSIONS)
@pytest.mark.parametrize(
    ("provider", "keep"),
    [("openai", "off"), *(pytest.param("kimi", keep, marks=pytest.mark.slow) for keep in ("all", "off"))],
)
async def test_providers_and_thinking_keep(server, tmp_path, version, profile, provider, keep):
    first = chat_answer(calls=[read("functions.Read:0", "a")]).chunks
    answers = [
        Answer([chunk({"reasoning_content": "in the other field"}), *first]),
        chat_answer(calls=[read("functions.Read:1", "b")]),
        error_answer(400, "not retried"),
    ]
    settings = {"provider": provider, "thinking_keep": keep, "temperature": 0.5, "top_p": 0.9}
    session, theirs, ours = await both_send(server, tmp_path, version, profile, answers, **settings)
    assert list(map(shape, ours)) == list(map(shape, theirs))
    assert theirs[-1]["messages"][-4]["reasoning_content"] == "in the other field"
    (recording,) = open_recordings(session)
    assert recording.info.settings["thinking_keep"] == keep


@pytest.mark.slow
@pytest.mark.parametrize(("version", "profile"), VERSIONS)
async def test_both_give_up_after_ten_attempts(server, tmp_path, version, profile):
    with pytest.raises(SwarmError, match="answered no request"):
        await both_send(server, tmp_path, version, profile, [error_answer(502, "down", **{"Retry-After": "1"})] * 11)
    assert len(server.requests) == 10
    (recording,) = open_recordings(tmp_path / "cli")
    assert [attempt.retry for attempt in recording.attempts()] == list(range(10))


@pytest.mark.slow
@pytest.mark.parametrize("version", ["0.39.0", "2.1.0"])
def test_requests_are_rebuilt_after_a_compaction(server, tmp_path, version):
    server.play(
        chat_answer("one", calls=[read("functions.Read:0", "a")]),
        with_usage(chat_answer("two", calls=[read("functions.Read:1", "b")]), 125_000),
        chat_answer(text="A summary."),
        chat_answer("three", calls=[read("functions.Read:0", "c")]),
        chat_answer(text="Done."),
    )
    (recording,) = open_recordings(run_cli(version, server, tmp_path / "cli"))
    rebuilt, sent = rebuilt_requests(recording), server.bodies
    assert rebuilt[:3] == [*sent[:2], None]
    if version == "2.1.0":
        for body in rebuilt[3:] + sent[3:]:
            # The CLI does not record the words of this reminder.
            assert body["messages"].pop(3)["content"].startswith("<system-reminder>")
    assert rebuilt[3:] == sent[3:]


@pytest.mark.slow
@pytest.mark.engine
@pytest.mark.parametrize("version", ["0.39.0", "2.1.0"])
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_whole_swarm_is_rebuilt(lab, tmp_path, version, api):
    options = ["--client", f"kimi-code@{version}", "--api", api, "--agents", 4, "--no-token-ids"]
    swarm_json("run", *options, "--endpoint", lab().url, "--out", tmp_path)
    (sent,), (records,) = open_recordings(tmp_path), open_recordings(tmp_path / "kimi-code")
    assert rebuilt_requests(records) == [
        json.loads(attempt.exchange().request)
        for attempt in sorted(
            sent.attempts(), key=lambda attempt: (attempt.agent != "main", attempt.agent, attempt.started)
        )
    ]


@pytest.mark.slow
@pytest.mark.parametrize("version", ["0.39.0", "2.1.0"])
def test_a_continued_session_is_rebuilt_from_its_export(server, tmp_path, version):
    server.play(
        chat_answer("one", calls=[read("functions.Read:0", "a")]),
        chat_answer("filtered", finish="content_filter"),
        chat_answer("two", calls=[read("functions.Read:0", "b")]),
        chat_answer(text="Done."),
    )
    scratch = Scratch(tmp_path, RunSettings(), ModelAddress(server.url, "model"), FILES)
    export = tmp_path / "export.zip"
    export_session(version, scratch, export, "First.", then="Second.")
    (recording,) = open_recordings(export)
    assert recording.info.settings["client_version"] == version
    assert [(attempt.step, attempt.retry) for attempt in recording.attempts()] == [(0, 0), (1, 0), (2, 0), (3, 0)]
    sent = server.bodies
    if version == "0.39.0":
        # A new process uses its default field until it has seen a reply, and the records do not show where one starts.
        for message in sent[2]["messages"]:
            if message["role"] == "assistant":
                message["reasoning"] = message.pop("reasoning_content")
    assert rebuilt_requests(recording) == sent
