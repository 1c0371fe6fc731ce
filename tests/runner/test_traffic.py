"""A plan varies its settings on recorded requests."""

import asyncio
import json

import pytest

from analysis.report.findings import find
from analysis.sources import open_study
from experiments.plans.estimate import plan_cost
from experiments.plans.plan import load_plan
from experiments.runner.runner import run_experiment
from swarm.errors import SwarmError, UsageError
from swarm.lab.script import LabScript
from tests.replay.test_replay import number_of, record
from tests.support.server import MODEL, chat_answer, error_answer

TOOLS = [{"type": "function", "function": {"name": "Read", "parameters": {"type": "object"}}}]


def conversation(number, steps=3):
    history = [{"role": "user", "content": f"Task {number}."}]
    for step in range(steps):
        yield {"model": "recorded", "messages": history, "tools": TOOLS, "stream": True, "priority": 3}
        call = {"id": f"functions_Read_{step}", "type": "function", "function": {"name": "Read", "arguments": "{}"}}
        turn = {"role": "assistant", "content": None, "reasoning": "I will read.", "tool_calls": [call]}
        history = [*history, turn, {"role": "tool", "tool_call_id": call["id"], "content": f"page {step}"}]


@pytest.fixture
def plan(tmp_path, server):
    hosted = {"messages": [{"role": "user", "content": "Task 99."}], "tools": [{"type": "web_search"}]}
    record(tmp_path / "traffic", [*(body for number in range(8) for body in conversation(number)), hosted])

    def plan(factors, blocks=1, engine=server.url, baseline="agents = 4"):
        top = f'traffic = "traffic"\nblocks = {blocks}\nretry_wait = 0'
        (tmp_path / "plan.toml").write_text(f'{top}\n[baseline]\nengine = "{engine}"\n{baseline}\n[factors]\n{factors}')
        return load_plan(str(tmp_path / "plan.toml"))

    server.play(chat_answer("Hm.", "Done."))
    return plan


def of_runs(server):
    """Without the short requests of the check."""
    return [body for body in server.bodies if "max_tokens" not in body]


def test_the_setting_that_matters_is_found_on_the_users_own_prompts(plan, server, tmp_path):
    server.respond = lambda body: chat_answer("Hm.", "" if "functions_Read" in json.dumps(body) else "Done.")
    planned = plan('ids = ["received", "kimi"]\nfailed_thinking = ["keep", "drop"]', blocks=6)

    found = find(open_study(run_experiment(planned, tmp_path / "out").folder.path))

    assert (found.verdict, found.factors) == ("client replay format", ["ids"])
    rates = found.outcomes["think_only_stops"].rates
    assert [(rate.failures, rate.requests) for rate in rates] == [(48, 72), (0, 72), (48, 72)]
    assert "`failed_thinking=drop`: the request did not change." in found.not_tested
    assert "1 request(s) with a tool that the server would run" in " ".join(found.caveats)
    assert plan_cost(planned).requests == len(of_runs(server))
    assert set(map(number_of, of_runs(server))) == set(range(8))


def test_an_arm_changes_only_what_the_plan_sets(plan, server, tmp_path):
    run_experiment(plan('thinking_keep = ["all", "strip"]', baseline="agents = 8\ntoken_ids = false"), tmp_path / "out")
    recorded = [body | {"model": MODEL} for number in range(8) for body in conversation(number)]
    stripped = json.loads(json.dumps(recorded).replace('"reasoning": "I will read.", ', ""))
    assert sorted(json.dumps(body, sort_keys=True) for body in of_runs(server)) == sorted(
        json.dumps(body, sort_keys=True) for body in recorded + stripped
    )


def test_concurrency_is_a_factor(plan, server, tmp_path):
    async def slowly(body):
        await asyncio.sleep(0.01)
        return chat_answer("Hm.", "Done.")

    server.respond = slowly
    study = open_study(run_experiment(plan("concurrency = [4, 1]"), tmp_path / "out").folder.path)
    assert {run.arm: run.peak_requests for run in study.runs} == {"baseline": 4, "concurrency=1": 1}


def test_an_outage_spoils_a_run_and_other_traffic_is_not_resumed(plan, server, tmp_path):
    server.respond = lambda body: chat_answer("Hm.", "Ok.") if "max_tokens" in body else error_answer(503, "busy")
    ending = run_experiment(plan("stream = [true, false]"), tmp_path / "out")
    assert ending.folder.runs == {} and "got no answer" in ending.folder.failures[0].reason

    (tmp_path / "traffic").rename(tmp_path / "earlier")
    record(tmp_path / "traffic", conversation(50))
    with pytest.raises(SwarmError, match="another plan or input"):
        run_experiment(plan("stream = [true, false]"), tmp_path / "out")


def test_a_setting_that_recorded_requests_cannot_take_is_refused(plan):
    with pytest.raises(UsageError, match=r"`nudge` .* does not go with `traffic`"):
        plan("nudge = [false, true]")


@pytest.mark.engine
def test_vllm_shows_which_arms_reach_the_prompt(plan, lab, tmp_path):
    engine = lab(script=LabScript(behaviour="well-formed", step_ms=1))
    factors = 'ids = ["received", "kimi"]\nreasoning = ["echo", "reasoning_content"]'
    planned = plan(factors, engine=engine.url, baseline="agents = 1")
    ids, reasoning = open_study(run_experiment(planned, tmp_path / "out").folder.path).compare().contrasts
    assert (ids.tested, reasoning.tested) == (True, False)
    assert "the prompt that the model saw did not" in reasoning.note
