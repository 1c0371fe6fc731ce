"""Where no single change cures, isolate tries pairs of changes, and then workarounds."""

import json
import random

import pytest

from swarm.agents.prompts import NUDGE
from swarm.lab.script import LabScript
from tests.support.replays import agent_request, isolated
from tests.support.server import chat_answer

FAILED = {"role": "assistant", "content": "", "reasoning": "Lost."}


def stops_when(server, condition, rate=0.6):
    rng = random.Random(1)
    server.respond = lambda body: chat_answer("Hm.", "" if condition(body) and rng.random() < rate else "Done.")


def helping(result):
    return {row.name for row in result.workarounds if row.status == "helps"}


async def test_two_changes_are_found_where_neither_is_enough(server, tmp_path):
    request = agent_request()

    def has_failed_turn(body):
        return any(turn["role"] == "assistant" and not turn.get("tool_calls") for turn in body["messages"])

    stops_when(server, lambda body: "functions_" in json.dumps(body) or has_failed_turn(body))
    result = await isolated(server.url, tmp_path, request.with_history([*request.history, FAILED]))
    assert result.conclusion.cure == "ids-restored+failed-thinking-removed"
    assert "neither is enough alone" in result.conclusion.explanation
    assert (result.confirmation.cure_failures, result.workarounds) == (0, [])


async def test_without_a_cause_it_says_which_workarounds_help(server, tmp_path):
    stops_when(server, lambda body: NUDGE not in json.dumps(body), rate=1)
    result = await isolated(server.url, tmp_path)
    assert (result.conclusion.verdict, result.conclusion.cure) == ("not isolated", None)
    assert (result.conclusion.workaround, helping(result)) == ("nudge", {"nudge"})
    assert {"proxy", "temperature", "tool-choice"} <= {row.name for row in result.workarounds if row.status == "fails"}
    cost = result.requests
    assert cost.replays + cost.curing + cost.probes == len(server.requests)


@pytest.mark.engine
async def test_a_real_stop_ends_with_a_recovery_that_was_verified(lab, tmp_path):
    engine = lab(script=LabScript(behaviour="stops-at-random", rate=0.5, step_ms=0))
    result = await isolated(engine.url, tmp_path, model=engine.model)
    assert (result.conclusion.verdict, result.conclusion.cause) == ("model behaviour", "eos_after_think")
    assert result.conclusion.workaround == "proxy" and "nudge" not in helping(result)
    assert result.conclusion.workaround in helping(result) and result.confirmation.p < 0.05
