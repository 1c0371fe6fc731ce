"""The sentences of docs/findings.md that rest on its data. They fail here when new measurements make them untrue."""

from pathlib import Path

import pandas as pd
import pytest

from benchmarks.findings.figures import filled_in

TABLES = Path(__file__).parents[1] / "docs" / "findings"
WIRE = pd.read_csv(TABLES / "wire.csv")


@pytest.mark.parametrize("name", ["findings.md", "reference/lab.md"])
def test_the_pages_tables_are_those_of_the_committed_data(name):
    page = (TABLES.parent / name).read_text(encoding="utf-8")
    assert page.count("<!-- end -->") == page.count("|\n| --- |")
    assert filled_in(page, TABLES) == page


def test_a_dropped_call_and_a_real_stop_look_alike_when_not_streamed():
    replies = WIRE.query("delivery == 'unary' and output in ('real stop', 'copied id')")
    assert len(replies) == 2 * WIRE.vllm.nunique()
    seen = replies[["finish_reason", "stop_reason", "text_characters", "named_calls"]].drop_duplicates()
    assert len(seen) == 1
    assert seen.stop_reason.notna().all()


def test_only_a_copied_id_on_0_20_ends_in_tool_calls_without_a_call():
    replies = WIRE.query("finish_reason == 'tool_calls' and named_calls == 0")
    assert set(replies.vllm) == {"0.20.0"}
    assert replies.output.str.startswith("copied id").all()


def test_long_runs_of_empty_deltas_come_only_with_raw_tokens():
    assert set(WIRE.query("most_empty_deltas_in_a_row > 10").delivery) == {"streamed with token ids"}


def test_what_the_page_says_of_the_real_agents_beside_their_table():
    agents = pd.read_csv(TABLES / "real-agents.csv")
    solved = agents.pivot(index=["block", "agent"], columns="arm", values="solved")
    ours = solved["swarm proxy"]
    alone = solved["no proxy"]
    assert (len(solved), (ours & ~alone).sum(), (alone & ~ours).sum()) == (4 * 12, 13, 5)


def test_continuing_is_the_cheapest_step_and_the_ladder_cured_every_stop():
    tries = pd.read_csv(TABLES / "stop-cures.csv").groupby("cure")
    counts, tokens = tries.sound.agg(["sum", "size"]), tries.tokens.mean()
    assert counts.loc[["continue", "the default ladder"]].to_numpy().tolist() == [[19, 25], [26, 26]]
    assert round(tokens["ask again"] / tokens["continue"]) == 10


def test_only_a_kept_failed_turn_raised_the_chance_of_a_stop_in_every_context():
    chances = pd.read_csv(TABLES / "stop-chances.csv")
    changed = chances.query("prompt_changed").pivot(index="context", columns="arm", values="chance")
    baseline = chances.query("arm == 'baseline'").set_index("context").chance
    assert len(baseline) == 50
    assert list(changed) == ["failed turn kept", "failed turn kept, inline", "reasoning inline"]
    assert changed.gt(baseline[changed.index], axis=0).all().tolist() == [True, False, False]


def test_sampling_agrees_with_the_exact_chance():
    samples = pd.read_csv(TABLES / "stop-samples.csv")
    assert (samples.stops.sum(), samples.samples.sum(), samples.stops.min()) == (138, 300, 14)


def test_the_cures_rest_on_nine_runs_of_two_agents():
    assert set(pd.read_csv(TABLES / "cures.csv").agents) == {9 * 2}
