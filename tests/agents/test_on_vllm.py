"""The swarm and the diagnosis, on real vLLM with the lab's model."""

import pytest

from swarm.agents.launcher import run_swarm
from swarm.agents.settings import RunSettings
from swarm.agents.stop_chance import mean_stop_chance
from swarm.diagnose import judge_recording
from swarm.errors import SwarmError
from swarm.lab.script import LabScript
from swarm.record import open_run
from swarm.session import Target
from swarm.wire import Endpoint
from swarm.wire.client import Client

pytestmark = pytest.mark.engine


async def run(engine, folder, model=None, **settings):
    quick = {"agents": 4, "ramp": 0, "backoff_scale": 0, "prefix_tokens": 0}
    return await run_swarm(RunSettings(**quick | settings), Target(Endpoint(engine.url, None), model), folder)


@pytest.mark.parametrize(
    ("version", "behaviour", "settings", "cause"),
    [
        ("0.28.0", "copies-foreign-id", {}, "bad_call_id"),
        ("0.28.0", "copies-foreign-id", {"stream": False}, "bad_call_id"),
        ("0.28.0", "copies-foreign-id", {"api": "responses"}, "bad_call_id"),
        ("0.28.0", "stops-at-random", {"api": "responses", "stream": False}, "eos_after_think"),
        ("0.28.0", "stops-in-thinking", {}, "eos_in_think"),
        ("0.19.1", "copies-foreign-id", {}, "bad_call_id"),
    ],
)
async def test_the_diagnosis_agrees_with_the_labs_log_on_every_attempt(
    lab, tmp_path, version, behaviour, settings, cause
):
    engine = lab(version, script=LabScript(behaviour=behaviour, rate=0.3, step_ms=0, lockstep=True))
    summary = await run(engine, tmp_path, **settings)
    logged = {generation.response_id: generation for generation in engine.lab.generations()}
    for judged in judge_recording(open_run(tmp_path)):
        generation = logged[judged.attempt.reply.id]
        assert judged.verdict.cause == (generation.fault or "none"), generation.text
    assert summary.verdicts["think_only", cause] > 0
    assert summary.scripted


async def test_ids_as_received_show_no_failure(lab, tmp_path):
    summary = await run(lab(script=LabScript(rate=1, step_ms=0)), tmp_path, ids="received")
    assert set(summary.symptoms) == {"ok"}
    assert summary.agents_completed == 4


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [("nope", {}, "offers: swarm-lab/kimi-k2"), (None, {"max_tokens": 2_000_000}, "does not fit the model's context")],
)
async def test_vllms_own_refusals_are_understood(lab, tmp_path, model, settings, message):
    with pytest.raises(SwarmError, match=message):
        await run(lab(), tmp_path, model, **settings)


@pytest.mark.parametrize(("behaviour", "chance"), [("stops-at-random", 0.3), ("well-formed", 0)])
async def test_the_exact_chance_of_a_stop_is_the_scripts_rate(lab, tmp_path, behaviour, chance):
    endpoint = Endpoint(lab(script=LabScript(behaviour=behaviour, rate=0.3, step_ms=0)).url, None)
    await run_swarm(RunSettings(agents=1, profile="small", max_steps=2), Target(endpoint), tmp_path)
    async with Client(endpoint) as client:
        assert await mean_stop_chance(client, open_run(tmp_path)) == pytest.approx(chance, abs=1e-4)


@pytest.mark.slow
async def test_0_36_streams_the_models_own_ids_on_responses_and_the_agents_solve_their_tasks(lab, tmp_path):
    endpoint = Endpoint(lab("0.36.0", script=LabScript(behaviour="well-formed", step_ms=0)).url, None)
    settings = RunSettings(agents=4, api="responses", profile="faithful", prefix_tokens=0, ramp=0)
    summary = await run_swarm(settings, Target(endpoint), tmp_path)
    assert summary.symptoms == {"ok": summary.attempts}
    recording = open_run(tmp_path)
    assert {call.id.partition(".")[0] for attempt in recording.attempts() for call in attempt.reply.calls} == {
        "functions"
    }
    assert [outcome.solved for outcome in recording.outcomes if not outcome.lead] == [True] * 4
