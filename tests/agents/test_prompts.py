import json
import re

import pytest

from swarm.agents.launcher import run_swarm
from swarm.agents.prompts import NUDGE, declarations, lead_prompt, system_prompt
from swarm.agents.settings import RunSettings
from swarm.session import Target
from swarm.wire import Endpoint
from tests.support.server import chat_answer

# Words, short numbers, runs of punctuation and blanks: a measure that owes nothing to the product's characters a token.
# On these texts, Kimi K2's tokenizer gives 1.01 tokens a piece of the prefix, and 1.14 a piece of the earlier work.
PIECE = re.compile(r"[^\n\w]?_?[A-Za-z]+|\d{1,3}| ?[^\sA-Za-z\d]+\n*|\s+")
TEMPLATE_TOKENS_A_STEP = 30


def pieces(*texts):
    return len(PIECE.findall("".join(texts)))


@pytest.fixture
def first_request(server, tmp_path):
    async def sent(**settings):
        server.play(chat_answer("That is all.", "Done."))
        await run_swarm(RunSettings(agents=1, ramp=0, **settings), Target(Endpoint(server.url)), tmp_path)
        return server.bodies[0]

    return sent


@pytest.mark.parametrize("tokens", [2_000, 4_000, 16_000, 100_000])
async def test_the_prefix_has_about_the_size_asked_for(first_request, tokens):
    body = await first_request(prefix_tokens=tokens)
    assert pieces(body["messages"][0]["content"], json.dumps(body["tools"])) == pytest.approx(tokens, rel=0.05)
    characters = len(system_prompt(tokens)) + len(json.dumps(declarations(tokens)))
    assert characters / 4.5 == pytest.approx(tokens, rel=0.1)


def test_the_smallest_prefix_still_has_a_role_and_every_tool():
    assert system_prompt(0).startswith("You are a software engineer")
    assert len(system_prompt(0)) < 300
    tools = {tool["function"]["name"]: tool["function"] for tool in declarations(0)}
    assert list(tools) == ["Read", "Grep", "Glob", "Write", "Edit", "Bash"]
    assert tools["Edit"]["parameters"]["required"] == ["path", "old_string", "new_string"]


def test_the_nudge_changes_nothing_else():
    assert system_prompt(nudge=True) == f"{system_prompt()}\n{NUDGE}\n"
    assert ["Never end a turn with thinking alone" in system_prompt(nudge=on) for on in (False, True)] == [False, True]


@pytest.mark.parametrize("tokens", [0, 2_000, 99_000])
async def test_earlier_work_has_about_the_size_asked_for(first_request, tokens):
    messages = (await first_request(prefix_tokens=0, history_tokens=tokens))["messages"]
    calls = [call["function"]["arguments"] for message in messages for call in message.get("tool_calls", ())]
    thoughts = [message.get("reasoning") or message.get("reasoning_content", "") for message in messages]
    results = [message["content"] for message in messages if message["role"] == "tool"]
    sent = 1.14 * pieces(*calls, *thoughts, *results) + TEMPLATE_TOKENS_A_STEP * len(calls)
    assert sent == pytest.approx(tokens, rel=0.15)
    characters = len("".join([*calls, *thoughts, *results])) + 120 * len(calls)
    assert characters / 3.5 == pytest.approx(tokens, rel=0.1)


def test_the_lead_of_a_large_swarm_gets_a_bounded_prompt():
    prompt = lead_prompt({f"agent-{number}": "word " * 10_000 for number in range(1024)})
    assert len(prompt) < 120_000
    assert "- agent-1023: word" in prompt
    assert min(line.count("word") for line in prompt.splitlines()[-1024:]) >= 15


def test_the_lead_gets_short_reports_whole_and_hears_who_was_lost():
    report = "Renamed it in three files. " * 20 + "One is left."
    lines = lead_prompt({"agent-0": report, "agent-1": None}).splitlines()
    assert lines[-2:] == [f"- agent-0: {report}", "- agent-1: FAILED, no report."]
