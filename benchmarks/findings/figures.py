"""Fill in the tables and the plot of docs/findings.md from the compact tables."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
import pandas as pd

from analysis.tables import load
from swarm.repairs.cures import measured_cells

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
    "recover": "`swarm proxy --recover`",
}
_FAULTS = {
    "stops-at-random": "Stop after `</think>`",
    "stops-after-blank-line": "Stop after a blank line",
    "stops-in-thinking": "Stop inside thinking",
    "copies-foreign-id": "Copied id",
}


def filled_in(page: str, tables: Path) -> str:
    """The page, with each marked table computed afresh."""
    builders = {"wire": _wire, "client": _client, "load": _load, "parity": _parity}
    builders |= {"cures": _cures, "costs": _costs, "client_cures": _client_cures, "real": _real, "end": _end_chance}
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
    stops = {(cell.fix, cell.behaviour): f"{cell.think_only}/{cell.first_attempts}" for cell in measured_cells()}
    rows = [[label, *(stops[fix, fault] for fault in _FAULTS)] for fix, label in _CURES.items()]
    return _markdown(["Cure", *_FAULTS.values()], rows)


def _costs(tables: Path) -> str:
    """The times are left out, since they are mostly noise."""
    stops = pd.DataFrame(map(msgspec.structs.asdict, measured_cells())).query("cause.str.startswith('eos')")
    extra = stops.groupby("fix").extra_tokens.agg(["min", "max"]).loc[["none", "retry", "recover", "end-guard"]]
    return _markdown(
        ["Cure", "Extra tokens"], [[_CURES[fix], f"{low:.0%} to {high:.0%}"] for fix, low, high in extra.itertuples()]
    )


def _client_cures(tables: Path) -> str:
    cells = pd.read_csv(tables / "client-cures.csv").query("behaviour != 'well-formed'")
    rows = [[_CURES[cell.fix], f"{cell.think_only}/{cell.first_attempts}"] for cell in cells.itertuples()]
    return _markdown(["Cure", "Think-only stops"], rows)


def _real(tables: Path) -> str:
    kinds = pd.read_csv(tables / "weights.csv").groupby(["thinking", "symptom", "cause"])
    rows = [
        [thinking.capitalize(), f"`{symptom}`", f"`{cause}`", len(attempts), (attempts.calls > 0).sum()]
        for (thinking, symptom, cause), attempts in kinds
    ]
    return _markdown(["Thinking", "Symptom", "Cause", "Attempts", "With a call"], rows)


def _end_chance(tables: Path) -> str:
    rows = [
        [form.capitalize(), "no" if found.same_prompt.all() else "yes", *map("{:.1e}".format, found.chance)]
        for form, found in pd.read_csv(tables / "end-chance.csv").groupby("form", sort=False)
    ]
    contexts = [f"Context {number}" for number in range(1, len(rows[0]) - 1)]
    return _markdown(["The earlier turn", "Prompt changed", *contexts], rows)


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
