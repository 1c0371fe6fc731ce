"""Whether the flags that `swarm check` names make a server pass.

Each shipped family is served by vLLM in the lab with a wrong tool parser, and with no parsers. Then it is served with
the flags that the check named, and no others, and checked again. A family takes three starts of vLLM. Families that
RESULTS already holds are left out, so a run can be continued. Exits with 1 if a family does not pass.

    python benchmarks/parser_flags.py RESULTS.jsonl [FAMILY...] [--version 0.28.0]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from swarm import eventloop
from swarm.check.checker import check_server
from swarm.check.result import ServerCheck
from swarm.engines import DEFAULT_VERSION, LabEngine, start_engine
from swarm.formats import FORMATS
from swarm.lab.parsers import usual_parsers
from swarm.lab.script import LabScript
from swarm.session import Target
from swarm.wire import Endpoint

NO_PARSERS = ("--no-enable-auto-tool-choice", "--tool-call-parser=", "--reasoning-parser=")
SCRIPT = LabScript(behaviour="well-formed", step_ms=0)


def check(family: str, version: str, flags: tuple[str, ...]) -> ServerCheck:
    spec = LabEngine(dialect=family, version=version, flags=flags, script=SCRIPT)
    with start_engine(spec) as engine, tempfile.TemporaryDirectory() as out:
        return eventloop.run(check_server(Target(Endpoint(engine.url, None)), Path(out)))


def try_family(family: str, version: str) -> dict[str, Any]:
    wrong = "qwen3_coder" if usual_parsers(FORMATS[family]).tool == "hermes" else "hermes"
    advised: dict[str, tuple[str, ...]] = {}
    for name, flags in {"wrong": (f"--tool-call-parser={wrong}",), "none": NO_PARSERS}.items():
        advice = check(family, version, flags).parser_advice
        advised[name] = advice.flags if advice else ()
    followed = [check(family, version, (*NO_PARSERS, *flags)) for flags in set(advised.values()) if flags]
    failures = [f"{line.name}: {line.cause}: {line.evidence}" for each in followed for line in each.failures]
    passes = all(advised.values()) and not failures and not any(each.parser_advice for each in followed)
    return {"family": family, "version": version, "passes": passes, "advised": advised, "failures": failures}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("families", nargs="*", default=[name for name in FORMATS if usual_parsers(FORMATS[name]).tool])
    parser.add_argument("--version", default=DEFAULT_VERSION)
    options = parser.parse_args()
    options.results.touch()
    rows = [json.loads(line) for line in options.results.read_text(encoding="utf-8").splitlines()]
    done = {row["family"]: row for row in rows if row["version"] == options.version}
    for family in options.families:
        if family not in done:
            done[family] = try_family(family, options.version)
            with options.results.open("a", encoding="utf-8") as results:
                print(json.dumps(done[family]), file=results)
        print(json.dumps(done[family]), flush=True)
    sys.exit(0 if all(done[family]["passes"] for family in options.families) else 1)


if __name__ == "__main__":
    main()
