"""Real mini-swe-agent through the proxy, against the lab. It runs what the lab's model says: `echo` and `pwd`."""

import asyncio
import json

import pytest

from swarm.diagnose import judge_recording
from swarm.importers.detect import open_recordings
from swarm.proxy.server import serve_proxy
from swarm.repairs.settings import NO_REPAIRS, ProxySettings
from swarm.wire import Endpoint
from tests.support.mini_swe import run_mini

pytestmark = [pytest.mark.slow, pytest.mark.client, pytest.mark.engine]


def last_history(recording):
    body = json.loads(list(recording.attempts())[-1].exchange().request)
    return [(item.get("role"), item.get("type")) for item in body.get("messages") or body["input"]]


@pytest.mark.parametrize("settings", [ProxySettings(), NO_REPAIRS], ids=["repairs", "no-repairs"])
@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_it_finishes_and_its_trajectory_agrees_with_the_proxy(lab, tmp_path, api, settings):
    engine = lab()
    async with serve_proxy(Endpoint(engine.url, None), settings, tmp_path / "run") as proxy:
        trajectory = await asyncio.to_thread(run_mini, proxy.url, engine.model, api, tmp_path)

    (theirs,), (ours,) = open_recordings(trajectory), open_recordings(tmp_path / "run")
    assert [outcome.completed for outcome in theirs.outcomes] == [True]
    calls = [[[call.name for call in attempt.reply.calls] for attempt in r.attempts()] for r in (theirs, ours)]
    assert calls[0] == calls[1]
    if settings is NO_REPAIRS:
        assert last_history(theirs) == last_history(ours)
    else:
        assert {judged.verdict.symptom for judged in judge_recording(theirs)} == {"ok"}
