"""A report says what the server sent and what clients got, and its advice fits the user's engine and proxy."""

import json
import re
from pathlib import Path

import pytest
from msgspec import to_builtins

from analysis.plots import without_idle_time
from analysis.report.document import issue_markdown
from analysis.report.findings import find
from analysis.sources import open_study
from analysis.tables import load
from analysis.tally import TimelineSpan
from swarm.record import RunInfo, RunWriter
from swarm.record.types import Delivery
from swarm.repairs.settings import NO_REPAIRS, ProxySettings
from swarm.replay.result import read_replay
from swarm.wire import Exchange
from tests.replay.test_replay import every_third, record, replayed, serve, task
from tests.support.experiments import write_proxied

CURED = Delivery(repairs=("recover",), tries=1, extra_tokens=20)
GIVEN_UP = Delivery(symptom="think_only", tries=2, extra_tokens=40)
REQUESTS = [("stop", CURED)] * 5 + [("stop", GIVEN_UP)] + [("ok", Delivery(repairs=("ids",)))] * 3 + [("ok", None)] * 9
TRAFFIC = [(5 * number, *request) for number, request in enumerate([*REQUESTS, ("hang_up", None), ("hang_up", None)])]


def findings_of(path):
    return find(open_study(path))


def write_exchange(path, request, response, status=200):
    exchange = Exchange(api="chat", request=json.dumps(request).encode(), response=json.dumps(response).encode())
    exchange.status = status
    with RunWriter(path, RunInfo()) as writer:
        writer.add_attempt(exchange, agent="agent", step=0, retry=0, generated=None)
    return path


def test_cures_hidden_tries_and_hang_ups_are_told_apart(tmp_path):
    found = findings_of(write_proxied(tmp_path, TRAFFIC, to_builtins(ProxySettings())))
    text = issue_markdown(found)

    line = "The server failed 6 of 20 requests. The proxy cured 5, for 39% more tokens. 1 reached clients."
    assert found.first_line == line and line in text.splitlines()[2]
    (rate,), (retries,) = found.outcomes["think_only_stops"].rates, found.outcomes["retries"].rates
    assert (rate.failures, rate.requests, retries.failures) == (6, 18, 0)
    assert "| Attempts | Cured | Proxy's tries | Reached clients |" in text
    assert "| 8 | 5 | 2 | 1 |" in text
    assert "a repair changed: recover 5, ids 3" in text and "2 attempt(s) whose client hung up" in text
    assert text.index("The server sent:") < text.index("The client received:") < text.index("repairs: recover")
    attempts = load(tmp_path).attempts()
    assert attempts.fate.value_counts().to_dict() == {"delivered": 13, "hidden": 7, "cured": 5, "abandoned": 2}
    assert (attempts.delivered == "think_only").sum() == 1


def test_the_proxy_is_advised_only_where_it_is_not_curing_already(tmp_path):
    curing = findings_of(write_proxied(tmp_path / "curing", TRAFFIC, to_builtins(ProxySettings())))
    watching = findings_of(write_proxied(tmp_path / "watching", [(0, "stop", None)] * 3, to_builtins(NO_REPAIRS)))
    assert curing.advice.commands == [f"swarm isolate {tmp_path / 'curing'} --endpoint http://localhost:9000/v1"]
    assert watching.advice.commands[0] == "swarm proxy --upstream http://localhost:9000/v1 --port 8001"
    assert watching.circumstances["Repairs turned on"] == "none"


def test_a_repair_that_a_stored_proxy_did_not_have_counts_as_off():
    found = findings_of(Path(__file__).parents[1] / "released/0.1.0/stored/proxy")
    assert found.circumstances["Repairs turned on"] == "none"
    assert found.advice.commands[0].startswith("swarm proxy --upstream")


def test_a_command_has_no_placeholder_and_no_private_address(tmp_path):
    text = issue_markdown(findings_of(write_proxied(tmp_path, [(0, "stop", None)], endpoint="http://private.test")))
    assert not re.search(r"\bURL\b|RUN_FOLDER|private\.test", text)
    assert "Put your server's address in place of `http://localhost:8000`" in text


def test_only_the_terms_that_a_report_uses_are_explained(tmp_path):
    terms = issue_markdown(findings_of(write_proxied(tmp_path, TRAFFIC))).partition("## Terms")[2]
    assert all(term in terms for term in ("A think-only stop is", "A first attempt is", "An interval holds"))
    assert "Holm" not in terms and "An arm" not in terms


@pytest.mark.parametrize(
    ("sign", "flag"),
    [({"system_fingerprint": "vllm-0.28"}, "--enable-auto-tool-choice"), ({"timings": {}}, "--jinja"), ({}, None)],
)
def test_only_the_flags_of_the_users_engine_are_advised(tmp_path, sign, flag):
    choice = {"message": {"content": "<function=Read>\n</function>"}, "finish_reason": "stop"}
    advice = findings_of(write_exchange(tmp_path, {}, {"choices": [choice], **sign})).advice
    assert re.findall(r"--enable-auto-tool-choice|--jinja", advice.text) == ([flag] if flag else [])


@pytest.mark.parametrize(
    ("message", "cause", "party"),
    [
        ("System message must be at the beginning.", "history_refused", "client replay format"),
        ("This model's maximum context length is 4096 tokens.", "context_full", "serving configuration"),
    ],
)
def test_a_refusal_gets_a_verdict_and_is_no_think_only_stop(tmp_path, message, cause, party):
    found = findings_of(write_exchange(tmp_path, {}, {"error": {"message": message}}, 400))
    assert (found.verdict, found.mechanism, found.deciding_outcome) == (party, cause, "faulty_replies")
    assert found.outcomes["think_only_stops"].rates == found.ruled_out == []
    assert "ids" not in found.advice.text
    assert load(tmp_path).plot("causes").axes[0].get_legend().texts[0].get_text() == cause


def test_a_suspicion_is_listed_apart_and_is_no_failure(tmp_path):
    call = {"id": "a", "type": "function", "function": {"name": "Read", "arguments": "{}"}}
    history = [
        {"role": "user", "content": "Fix the bug."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "pass"},
    ]
    request = {"messages": history, "tools": [{"type": "function", "function": {"name": "Read"}}]}
    choice = {"message": {"content": "Now let me read the next file:"}, "finish_reason": "stop"}
    found = findings_of(write_exchange(tmp_path, request, {"choices": [choice]}))
    assert (found.reproduced, found.arms[0].suspicions) == (False, {"announced_only": 1})
    assert "- `announced_only`: in mid-task" in issue_markdown(found)
    results = load(tmp_path)
    assert list(results.diagnoses().suspicions) == list(results.attempts().suspicions) == ["announced_only"]


async def test_the_report_of_a_replay_opens_with_what_changed(tmp_path, server):
    serve(server, every_third)
    result = await replayed(record(tmp_path / "traffic", map(task, range(30))), server)
    found = findings_of(tmp_path / "out")
    text = issue_markdown(found)
    assert text.startswith(f"# {read_replay(tmp_path / 'out').headline}\n")
    assert text.count("The baseline:\n") == text.count("The endpoint:\n") == len(result["changes"]) > 0
    assert all(change["command"] in text for change in result["changes"])
    assert text.index("Failures by cause") < text.index("generated tokens") < text.index("## Verdict: ")
    assert found.requests["requests"] == len(server.requests)


def test_idle_time_is_cut_from_the_timeline_and_a_long_request_is_not_idle():
    times = [(0, 2), (1, 3), (3600, 3700), (3650, 3652), (90_000, 90_002)]
    spans = [TimelineSpan("agent", started, ended, True, "ok", False) for started, ended in times]
    assert without_idle_time(spans) == ([0, 1, 5, 55, 107], [4, 106])
