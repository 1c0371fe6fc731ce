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
    disagreements = [((ours & ~solved[arm]).sum(), (solved[arm] & ~ours).sum()) for arm in ("no proxy", "plain retry")]
    assert (len(solved), disagreements) == (2 * 12, [(7, 0), (8, 2)])
    changes_files = solved.index.get_level_values("agent").str.removeprefix("agent-").astype(int) % 4 >= 2
    assert solved[changes_files][["forge-guardrails", "swarm proxy"]].sum().tolist() == [5, 5]
    assert not agents.query("arm == 'forge-guardrails'").completed.any()


def test_every_replay_format_that_changes_the_prompt_raised_the_chance_of_a_stop():
    chances = pd.read_csv(TABLES / "stop-chances.csv")
    changed = chances.query("prompt_changed").pivot(index="context", columns="arm", values="chance")
    baseline = chances.query("arm == 'baseline'").set_index("context").chance[changed.index]
    assert list(changed) == ["failed turn kept", "failed turn kept, inline", "reasoning inline"]
    assert changed.gt(baseline, axis=0).sum().tolist() == [6, 6, 6]
    assert not chances.samples.any()


def test_the_cures_rest_on_five_runs_of_two_agents():
    assert set(pd.read_csv(TABLES / "cures.csv").agents) == {5 * 2}
