"""Fill in the tables and the plot of docs/findings.md from the compact tables."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd
from scipy.stats import binomtest, gmean

from analysis.tables import load
from benchmarks.findings.forced_stops import AFTER, ASK_AGAIN, CONTINUE, END_GUARD, INSIDE, LADDER, WITH_A_NOTE
from benchmarks.findings.stop_chances import REPLAY_ARMS

_BLOCK = re.compile(r"(<!-- (?:cure )?table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
# What the page discusses, as (label, dialect, API, case). parity.csv has the rest.
_PARITY_ROWS = (
    ("A copied id", "kimi-k2", "chat", "id-sanitised"),
    ("One sound call", "kimi-k2", "chat", "one-call"),
    ("One call, Responses API", "kimi-k2", "responses", "one-call"),
    ("Two calls, Responses API", "kimi-k2", "responses", "parallel-calls"),
    ("K3, unclosed response", "kimi-k3", "chat", "end-no-response-close"),
)
_WIRE_ROWS = {
    "real stop": "A real stop",
    "copied id": "A copied id",
    "copied id before a sound call": "A copied id, then a sound call",
    "sound call in one delta": "A sound call in one delta",
}
_CURES = {
    "none": "None",
    "middleware": "Restored ids: `swarm fix middleware`",
    "strict": "`swarm proxy --strict`",
    "strict-level": "`--tool-strict-level function` on 0.35.0",
    "prevent": "`swarm proxy --prevent`",
    "end-guard": "`swarm fix end-guard`",
    "retry": "Retrying in the proxy",
    "cure": "`swarm proxy`",
}
_STOP_CURES = (
    *((stop, cure) for cure in (CONTINUE, END_GUARD, LADDER) for stop in (AFTER, INSIDE)),
    *((AFTER, cure) for cure in (ASK_AGAIN, WITH_A_NOTE)),
)
_FAULTS = {
    "stops-at-random": "Stop after `</think>`",
    "stops-after-blank-line": "Stop after a blank line",
    "stops-in-thinking": "Stop inside thinking",
    "copies-foreign-id": "Copied id",
}


def filled_in(page: str, tables: Path) -> str:
    """The page, with each marked table computed afresh."""
    builders = {"wire": _wire, "client": _client, "load": _load, "parity": _parity}
    builders |= {"cures": _cures}
    builders |= {"agents": _real_agents, "stop_cures": _stop_cures, "replay": _replay, "speed": _speed}
    return _BLOCK.sub(lambda block: block[1] + builders[block[2]](tables) + block[3], page)


def draw(tables: Path) -> None:
    load(tables / "lab").plot("effects").savefig(tables / "effects.png", dpi=110, bbox_inches="tight")


def _markdown(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def _wire(tables: Path) -> str:
    replies = pd.read_csv(tables / "wire.csv")
    replies["seen"] = ("`" + replies.finish_reason + "`").where(replies.named_calls == 0, "delivered")
    streamed = replies.query("delivery == 'streamed'").pivot(index="output", columns="vllm", values="seen")
    unary = replies.query("delivery == 'unary'").groupby("output").seen.unique().map(" or ".join)
    rows = [[label, *streamed.loc[output], unary[output]] for output, label in _WIRE_ROWS.items()]
    return _markdown(["The model writes", *streamed.columns, "Not streamed"], rows)


def _client(tables: Path) -> str:
    runs = pd.read_csv(tables / "client.csv")
    runs["stops"] = runs.think_only.astype(str) + "/" + runs.attempts.astype(str)
    stops = runs.pivot(index="vllm", columns="fix", values="stops")[["no-fix", "middleware"]]
    return _markdown(["vLLM", "Rewritten ids", "Restored ids"], stops.itertuples())


def _cures(tables: Path) -> str:
    """The costs are means over the three real stops."""
    cells, rows = pd.read_csv(tables / "cures.csv").set_index(["fix", "behaviour"]), []
    for fix, label in _CURES.items():
        own = cells.loc[fix].loc[list(_FAULTS)]
        stops, costs = own.think_only.astype(str) + "/" + own.first_attempts.astype(str), own.iloc[:3]
        rows.append([label, *stops, f"{costs.extra_tokens.mean():.0%}", f"{costs.extra_ms.mean():.0f}"])
    return _markdown(["Cure", *_FAULTS.values(), "Extra tokens", "Extra ms a step"], rows)


def _real_agents(tables: Path) -> str:
    agents, faults, rows = pd.read_csv(tables / "real-agents.csv"), pd.read_csv(tables / "real-faults.csv"), []
    tokens = faults.query("side == 'sent'").groupby("arm").tokens.sum()
    for arm, own in agents.groupby("arm", sort=False):
        low, high = binomtest(own.solved.sum(), len(own)).proportion_ci()
        sides = (faults[(faults.arm == arm) & (faults.side == side)] for side in ("sent", "delivered"))
        faulty = [f"{side.replies[side.symptom != 'ok'].sum()}/{side.replies.sum()}" for side in sides]
        solved, lost = (
            f"{own.solved.sum()}/{len(own)} ({low:.0%}-{high:.0%})",
            ~own.completed & (own.last_symptom != "ok"),
        )
        costs = [f"{tokens[arm] / tokens['no proxy'] - 1:+.0%}", f"{own.seconds.sum() / own.steps.sum():.0f}"]
        rows.append([arm, solved, *faulty, lost.sum(), *costs])
    return _markdown(["Arm", "Solved", "Faults sent", "Delivered", "Lost on a fault", "Tokens", "Seconds a step"], rows)


def _stop_cures(tables: Path) -> str:
    tries, rows = pd.read_csv(tables / "stop-cures.csv"), []
    for stop, cure in _STOP_CURES:
        own = tries[(tries.stop == stop) & (tries.cure == cure)]
        sound = f"{own.sound.sum()}/{len(own)}"
        where = "either" if cure in (ASK_AGAIN, WITH_A_NOTE) else stop
        rows.append([cure.capitalize(), where, sound, own.solved.sum(), f"{own.tokens.mean():.0f}"])
    return _markdown(["Cure", "Forced stop", "Sound", "Solved", "Mean tokens"], rows)


def _replay(tables: Path) -> str:
    """Replay formats that do not change the prompt are left out. Each ratio is to the same context's baseline."""
    chances = pd.read_csv(tables / "stop-chances.csv")
    baseline, rows = chances.query("arm == 'baseline'").set_index("context").chance, []
    chances.loc[chances.closed_by_us, "arm"] += ", closed by us"
    for arm, own in chances[chances.prompt_changed | ~chances.arm.isin(REPLAY_ARMS)].groupby("arm"):
        ratios = own.set_index("context").chance / baseline[own.context]
        span = f"{own.chance.min():.1e} to {own.chance.max():.1e}"
        compared = ("", "") if arm.startswith("baseline") else (f"{gmean(ratios):,.1f}", (ratios > 1.01).sum())
        rows.append([arm if arm.startswith("vLLM") else arm.capitalize(), len(own), span, *compared])
    return _markdown(["Arm", "Contexts", "Chance of a stop", "Times the baseline", "Higher in"], rows)


def _speed(tables: Path) -> str:
    rows = [
        [f"`{row.model}`", row.plain, row.packed, f"{row.packed / row.plain:.1f}", row.quantised]
        for row in pd.read_csv(tables / "weights-speed.csv").itertuples()
    ]
    return _markdown(["Model", "torch's own", "The lab's", "Ratio", "llama.cpp at 8 bits"], rows)


def _load(tables: Path) -> str:
    totals = pd.read_csv(tables / "load.csv").groupby(["vllm", "streams"]).sum()
    cells = totals.apply(lambda run: f"{run.faulty}/{run.attempts} ({run.think_only_stops})", axis=1).unstack()
    streams = [f"{count} stream{'s' * (count > 1)}" for count in cells.columns]
    return _markdown(["vLLM", *streams], cells.itertuples())


def _parity(tables: Path) -> str:
    cells = pd.read_csv(tables / "parity.csv").set_index(["dialect", "api", "case", "version"]).sort_index()
    versions = sorted(cells.index.unique("version"))

    def summary(key: tuple[str, ...]) -> str:
        cell = cells.loc[key]
        if cell.status == "not available":
            return "no parser"
        return f"{cell.failed}/{cell.tried}" + ("" if cell.unary == "ok" else "*")

    rows = [[label, *(summary((*case, version)) for version in versions)] for label, *case in _PARITY_ROWS]
    return _markdown(["Scripted output", *versions], rows)
