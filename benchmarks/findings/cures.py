"""Measure the cures side by side on the scripted model."""

from pathlib import Path

import pandas as pd

from analysis.tables import load
from benchmarks.findings.measure import swarm


def cures(work: Path, tables: Path) -> None:
    swarm("experiment", "cures", "--out", work / "cures")
    cures_table(work, tables)


def cures_table(work: Path, tables: Path) -> None:
    """Write the table from the blocks that have been run so far."""
    _cells_of(work / "cures").to_csv(tables / "cures.csv")


def _cells_of(experiment: Path) -> pd.DataFrame:
    """Extra costs are over the arm with a well-formed model and no fix, and times are for one step of an agent."""
    counted = ["failures", "requests", "agents_completed", "agents_lost", "generated_tokens", "agent_seconds"]
    runs = load(experiment).runs()
    # Each block has its own tasks, so costs compare only over the blocks that every arm has run.
    whole = runs.groupby("block")["arm"].transform("size") == runs["arm"].nunique()
    arms = runs[whole].groupby(["behaviour", "fix"], sort=False)[counted].sum()
    arms["ms"] = 1000 * arms.agent_seconds / arms.requests
    healthy = arms.loc["well-formed", "none"]
    cells = {
        "think_only": arms.failures,
        "first_attempts": arms.requests,
        "agents_completed": arms.agents_completed,
        "agents": arms.agents_completed + arms.agents_lost,
        "extra_tokens": (arms.generated_tokens / healthy.generated_tokens - 1).round(4),
        "extra_ms": (arms.ms - healthy.ms).round(),
    }
    return pd.DataFrame(cells).convert_dtypes()
