"""Regenerate the figures of docs/findings.md from real runs. It needs Node 22.19 or newer for kimi-code.

python -m benchmarks.findings [STEP...] [--work runs/findings]

It resumes where it stopped. Remove the work folder to measure afresh. `page` only rewrites the page from its tables.
The steps on real weights download 7 GB and take hours, so they run only when they are named.
"""

import argparse
from pathlib import Path

from benchmarks.findings import agents, cures, figures, measure, thinking, wire

DOCS = Path(__file__).resolve().parents[2] / "docs"
TABLES = DOCS / "findings"


def page(work: Path, tables: Path) -> None:
    for path in (DOCS / "findings.md", DOCS / "reference" / "lab.md"):
        path.write_text(figures.filled_in(path.read_text(encoding="utf-8"), tables), encoding="utf-8")
    figures.draw(tables)


USUAL = (measure.lab, measure.client, measure.load, measure.parity, wire.wire, cures.cures, page)
ON_REAL_WEIGHTS = (measure.weights_speed, agents.real_agents, thinking.real_stops)
FROM_PARTIAL_RUNS = (cures.cures_table, agents.agents_tables, thinking.thinking_tables)


def main() -> None:
    steps = {step.__name__: step for step in (*USUAL, *ON_REAL_WEIGHTS, *FROM_PARTIAL_RUNS)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("steps", nargs="*", default=[step.__name__ for step in USUAL], help=", ".join(steps))
    parser.add_argument("--work", type=Path, default=Path("runs/findings"))
    arguments = parser.parse_args()
    if unknown := set(arguments.steps) - steps.keys():
        parser.error(f"unknown step {unknown.pop()}")
    TABLES.mkdir(exist_ok=True)
    for name in arguments.steps:
        steps[name](arguments.work, TABLES)


if __name__ == "__main__":
    main()
