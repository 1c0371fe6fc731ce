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


def test_the_cures_rest_on_five_runs_of_two_agents():
    assert set(pd.read_csv(TABLES / "cures.csv").agents) == {5 * 2}
