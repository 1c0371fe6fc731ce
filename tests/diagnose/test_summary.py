"""What the server sent, counted apart from what clients were delivered."""

import json

from swarm.cli.summary_view import show_attempt, show_summary
from swarm.diagnose import Outcomes, summarise
from swarm.record import Attempt, Recording, RunInfo
from swarm.record.types import Delivery
from swarm.render.outcomes import first_line
from swarm.wire import Reply, Usage
from tests.support.command import swarm


def attempt(text, **fields):
    return Attempt(reply=Reply(reasoning="Hm.", text=text, finish_reason="stop", usage=Usage(9, 100)), **fields)


ATTEMPTS = [
    attempt("Hi", delivery=Delivery()),
    attempt("Hi", delivery=Delivery(repairs=("restore_ids",))),
    attempt("", delivery=Delivery(repairs=("ask_again",), tries=1, extra_tokens=100, text="Cured.")),
    attempt("Cured.", asked_by="ask_again"),
    attempt("", delivery=Delivery(symptom="think_only", tries=1, extra_tokens=100)),
    attempt("", asked_by="ask_again"),
]


def behind_a_proxy(attempts):
    return summarise(Recording(source="live", info=RunInfo(kind="proxy"), attempts=lambda: attempts))


def test_hidden_tries_and_cured_replies_are_not_counted_as_delivered():
    summary = behind_a_proxy(ATTEMPTS)
    counts = summary.as_json()
    assert (counts["symptoms"], counts["delivered"]) == ({"ok": 3, "think_only": 3}, {"ok": 3, "think_only": 1})
    assert counts["first_attempts"] == {"requests": 4, "failures": 2, "rate": 0.5}
    assert first_line(summary.outcomes) == (
        "The server failed 2 of 4 requests. The proxy cured 1, for 50% more tokens. 1 reached clients."
    )
    assert behind_a_proxy(ATTEMPTS[:2]).outcomes + behind_a_proxy(ATTEMPTS[2:]).outcomes == summary.outcomes


def test_the_first_line_says_only_what_happened():
    assert first_line(Outcomes(requests=1)) == "The server failed 0 of 1 request."
    assert first_line(Outcomes(requests=9, failed=2, cured=2)).endswith("The proxy cured 2. None reached clients.")


def test_a_summary_shows_repairs_and_does_not_advise_the_proxy_that_runs(capsys):
    summary = behind_a_proxy(ATTEMPTS[:4])
    show_summary(summary)
    show_attempt(summary.example, "Example")
    shown = capsys.readouterr().out
    assert shown.startswith("The server failed 1 of 3 requests. The proxy cured 1")
    assert all(words in shown for words in ("restore_ids 1", "the server sent", "text: Cured."))
    assert "--port 8001\n" not in shown


def test_a_summary_says_what_the_proxy_would_have_cured(capsys):
    attempts = [attempt(""), Attempt(reply=Reply(text="It is", truncated=True)), attempt("Hi")]
    show_summary(summarise(Recording(source="run", info=RunInfo(), attempts=lambda: attempts)))
    assert "`swarm proxy` has a cure for 1 of 2 failures." in capsys.readouterr().out


def test_a_think_only_fragment_is_a_failure(tmp_path):
    (tmp_path / "paste").write_text(json.dumps({"choices": [{"message": {"content": None, "reasoning": "Hm."}}]}))
    done = swarm("inspect", tmp_path / "paste", "--fail-above", "0.5")
    assert (done.returncode, "1 of 1" in done.stdout, "0 of 1" in done.stdout) == (3, True, False)
