"""Planted causes, found from the records alone."""

import json
import re

import pytest

from analysis.report.findings import find
from analysis.sources import open_study
from tests.support import experiments as made
from tests.support.experiments import BASELINE, factorial, one_at_a_time, write_planted, write_run

CLIENT, MODEL, SERVING, NOT_ISOLATED = (
    "client replay format",
    "model behaviour",
    "serving configuration",
    "not isolated",
)
IDS, UNARY, NUDGE = ("ids", "received"), ("stream", "false"), ("nudge", "true")
PLANTED = [
    (made.copies_ids, CLIENT, {"ids"}, "swarm fix"),
    (made.stops_on_foreign_ids, CLIENT, {"ids"}, "swarm fix"),
    (made.stops_at_random, MODEL, set(), "swarm isolate"),
    (made.merged_deltas, SERVING, {"stream", "engine"}, "swarm proxy"),
    (made.healthy, NOT_ISOLATED, set(), "--out recording"),
]


def findings_of(path):
    return find(open_study(path))


@pytest.mark.parametrize(("model", "party", "factors", "command"), PLANTED)
@pytest.mark.parametrize(
    "design", [one_at_a_time(), factorial([IDS, UNARY, ("engine", "0.28.0")])], ids=["one", "full"]
)
def test_the_right_party_is_named_and_no_innocent_factor(tmp_path, design, model, party, factors, command):
    found = findings_of(write_planted(tmp_path, model, design))
    assert (found.verdict, set(found.factors)) == (party, factors)
    assert found.reproduced == (model is not made.healthy) == ("nothing reproduced" not in found.headline)
    assert command in " ".join(found.advice.commands)
    assert bool(found.advice.does_not_cure) == (party in (CLIENT, SERVING))


@pytest.mark.slow
@pytest.mark.parametrize(("model", "party", "factors", "command"), PLANTED)
@pytest.mark.parametrize("seed", range(1, 21))
def test_the_verdict_does_not_depend_on_the_seed(tmp_path, seed, model, party, factors, command):
    found = findings_of(write_planted(tmp_path, model, seed=seed))
    assert (found.verdict, set(found.factors)) == (party, factors)


@pytest.mark.parametrize(
    ("model", "changes", "party"),
    [
        (made.copies_ids, {}, CLIENT),
        (made.copies_ids, {"token_ids": "false"}, NOT_ISOLATED),
        (made.stops_on_foreign_ids, {}, NOT_ISOLATED),
        (made.stops_at_random, {}, MODEL),
        (made.merged_deltas, {}, SERVING),
        (lambda turn, chance: "bad_id" if chance.random() < 0.2 else "ok", {"ids": "received"}, MODEL),
    ],
)
def test_a_lone_run_claims_only_what_its_tokens_and_requests_show(tmp_path, model, changes, party):
    found = findings_of(write_run(tmp_path, model, BASELINE | changes))
    assert (found.verdict, found.factors, found.reproduced) == (party, [], True)


def test_a_lone_run_has_an_interval_for_any_faulty_reply(tmp_path):
    (rate,) = findings_of(write_run(tmp_path, made.merged_deltas)).outcomes["faulty_replies"].rates
    assert 0.05 < rate.interval[0] < rate.rate < rate.interval[1] < 0.5


def test_without_tokens_the_contrasts_alone_decide(tmp_path):
    design = one_at_a_time([IDS, UNARY])
    for arm in design.arms:
        arm.levels["token_ids"] = "false"
    found = findings_of(write_planted(tmp_path, made.copies_ids, design))
    assert (found.verdict, found.mechanism, found.factors) == (CLIENT, "unknown", ["ids"])


def test_too_few_blocks_leave_a_lead_and_no_verdict(tmp_path):
    found = findings_of(write_planted(tmp_path, made.stops_on_foreign_ids, one_at_a_time([IDS], blocks=3)))
    assert (found.verdict, found.factors) == (NOT_ISOLATED, [])
    assert "`ids=received` alone, over more blocks" in found.advice.text


@pytest.mark.parametrize(("change", "kind", "party"), [(NUDGE, "stop", MODEL), (IDS, "dropped", SERVING)])
def test_a_setting_that_only_masks_the_fault_is_not_blamed(tmp_path, change, kind, party):
    def model(turn, chance):
        return kind if chance.random() < (0.03 if turn.levels[change[0]] == change[1] else 0.3) else "ok"

    found = findings_of(write_planted(tmp_path, model, one_at_a_time([change])))
    assert (found.verdict, found.factors) == (party, [])
    assert found.also_found[0].startswith(f"Significant, but not the cause: `{'='.join(change)}`")


def test_not_seeing_lost_calls_is_not_mistaken_for_a_cure(tmp_path):
    design = one_at_a_time([("token_ids", "false")])
    found = findings_of(write_planted(tmp_path, lambda _, chance: chance.choice(["ok", "one_of_two"]), design))
    assert (found.verdict, found.factors) == (SERVING, [])


def test_a_fix_that_works_is_shown_as_one_and_is_not_a_culprit(tmp_path):
    found = findings_of(write_planted(tmp_path, made.stops_on_foreign_ids, one_at_a_time([("fix", "proxy")])))
    assert (found.verdict, found.factors) == (CLIENT, [])
    assert found.explanation[-1].startswith("With and without the fix: `fix=proxy`")


def test_infrastructure_failures_are_neither_failures_nor_successes(tmp_path):
    some = findings_of(write_run(tmp_path / "some", lambda turn, _: "http_error" if turn.step == 2 else "ok"))
    assert some.outcomes["think_only_stops"].rates[0].requests == 24
    assert "36 attempt(s)" in some.caveats[0]
    every = findings_of(write_run(tmp_path / "all", lambda *_: "http_error"))
    assert every.headline == "Verdict: not isolated (nothing was answered)"


def test_think_only_stops_lead_and_a_more_common_fault_gets_a_verdict_of_its_own(tmp_path):
    def model(turn, chance):
        damaged = turn.levels["engine"] == "0.19.1" and chance.random() < 0.5
        return "damaged" if damaged else made.copies_ids(turn, chance)

    found = findings_of(write_planted(tmp_path, model, factorial([IDS, ("engine", "0.28.0")])))
    assert (found.verdict, found.factors, found.also_found) == (CLIENT, ["ids"], [])
    assert (found.second_fault.verdict, found.second_fault.factors) == (SERVING, ["engine"])
    assert "0.28.0 delivers well-formed" in found.second_fault.advice.text


def said_of_ids(found):
    return " ".join([*found.explanation, *found.ruled_out, found.advice.text, *found.advice.does_not_cure])


def test_ids_are_suspect_only_if_healthy_requests_lacked_them(tmp_path):
    blind = BASELINE | {"token_ids": "false"}
    always = findings_of(write_run(tmp_path / "always", lambda turn, _: "stop" if turn.foreign_ids else "ok", blind))
    assert "One suspect" in said_of_ids(always)
    sometimes = findings_of(write_run(tmp_path / "sometimes", made.stops_on_foreign_ids, blind))
    assert "suspect" not in said_of_ids(sometimes)
    assert "Healthy requests had the same call ids" in said_of_ids(sometimes)


@pytest.mark.parametrize("model", ["zai-org/GLM-4.7", "house-model"])
def test_ids_are_no_suspects_for_a_model_whose_ids_name_nothing(tmp_path, model):
    history = [{"role": "tool", "tool_call_id": "call_8f2c", "content": "pass"}]
    choice = {"message": {"reasoning": "I will read it."}, "finish_reason": "stop"}
    (tmp_path / "request.json").write_text(json.dumps({"messages": history}))
    (tmp_path / "response.json").write_text(json.dumps({"model": model, "choices": [choice]}))
    found = findings_of(tmp_path)
    assert found.reproduced
    assert not re.search(r"\bids?\b|Kimi", said_of_ids(found))


@pytest.mark.parametrize(
    ("text", "finish_reason", "party", "advice"),
    [
        ("<function=Read>\n</function>", "stop", SERVING, "Turn on the tool parser"),
        ("!" * 500, "length", NOT_ISOLATED, "sampling settings"),
    ],
    ids=["call_in_text", "degenerate_output"],
)
def test_a_cause_needs_only_its_row_to_get_a_verdict_and_advice(tmp_path, text, finish_reason, party, advice):
    choice = {"message": {"content": text}, "finish_reason": finish_reason}
    (tmp_path / "response.json").write_text(json.dumps({"choices": [choice]}))
    found = findings_of(tmp_path)
    assert (found.verdict, found.reproduced) == (party, True)
    assert advice in found.advice.text
