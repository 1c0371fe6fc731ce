"""Measure the cures side by side, with the built-in agents and with the real kimi-code."""

from pathlib import Path

import msgspec
import pandas as pd

from analysis.tables import load
from benchmarks.findings.measure import swarm
from swarm.lab.script import BEHAVIOURS
from swarm.repairs.cures import TABLE, CureCell


def cures(work: Path, tables: Path) -> None:
    """The table goes into the package, where `swarm fix` reads it."""
    swarm("experiment", "cures", "--out", work / "cures")
    cells_of(work / "cures").to_csv(str(TABLE), index=False)


def client_cures(work: Path, tables: Path) -> None:
    swarm("experiment", Path(__file__).with_name("client-cures.toml"), "--out", work / "client-cures")
    cells_of(work / "client-cures").to_csv(tables / "client-cures.csv", index=False)


def cells_of(experiment: Path) -> pd.DataFrame:
    counted = ["failures", "requests", "agents_completed", "agents_lost", "generated_tokens", "agent_seconds"]
    runs = load(experiment).runs()
    # Each block has its own tasks, so costs compare only over the blocks that every arm has run.
    whole = runs.groupby("block")["arm"].transform("size") == runs["arm"].nunique()
    arms = runs[whole].groupby(["behaviour", "fix"], sort=False)[counted].sum()
    arms["ms"] = 1000 * arms["agent_seconds"] / arms["requests"]
    healthy = arms.loc["well-formed", "none"]
    cells = [
        CureCell(
            behaviour=behaviour,
            cause=BEHAVIOURS[behaviour].fault or "none",
            fix=fix,
            think_only=int(arm.failures),
            first_attempts=int(arm.requests),
            agents_completed=int(arm.agents_completed),
            agents=int(arm.agents_completed + arm.agents_lost),
            extra_tokens=round(arm.generated_tokens / healthy.generated_tokens - 1, 4),
            extra_ms=round(arm.ms - healthy.ms),
        )
        for (behaviour, fix), arm in arms.iterrows()
    ]
    return pd.DataFrame(map(msgspec.structs.asdict, cells))
