"""Have a release write what its users store, and note what it reads there.

To add a release, put plans into VERSION/stored/plans, with ids.toml among them. Then run this file with the argument
VERSION, with that release on PYTHONPATH and a `vllm` program on PATH. A release that changed only the proxy's folder
needs no plans: give `--proxy-only` as well.
"""

import hashlib
import json
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path

import msgspec
from click.testing import CliRunner

from analysis.experiment_folder import read_experiment
from experiments.plans.plan import load_plan
from swarm.cli.group import swarm as swarm_command
from swarm.record import open_run

SWARM = [sys.executable, "-m", "swarm"]
LAB = "lab serve --port 0 --rate 0.5 --step-ms 1 --tokens-per-step 32 --lockstep"
SMALL = "--agents 2 --prefix-tokens 0 --ramp 0 --backoff-scale 0 --attempts 2"
RUNS = ("chat", "responses", "proxy", "restarted")
EXPERIMENTS = ("finished", "unfinished", "export")
COUNTS = ("attempts", "symptoms", "causes", "agents", "by_step", "scripted")
RECORD = ("agent", "symptom", "cause", "finish_reason")
STATISTICS = ("baseline", "arm", "difference", "interval", "p", "p_adjusted", "verdict")


def printed(*arguments):
    done = CliRunner().invoke(swarm_command, [*arguments, "--json"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def only(keys, document):
    return {key: document[key] for key in keys}


def digest(data):
    return hashlib.sha256(data).hexdigest()[:16]


def attempt_row(attempt):
    facts = [attempt.agent, attempt.step, attempt.retry, attempt.started, attempt.ended]
    if exchange := attempt.exchange():
        bodies = [exchange.request, exchange.response, attempt.generated.encode()]
        facts += [exchange.api, exchange.status, *map(digest, bodies)]
    return " ".join(map(str, facts))


def read_run(name):
    run, inspected = open_run(Path(name)), printed("inspect", name)
    return {
        "attempts": [attempt_row(attempt) for attempt in run.attempts()],
        "notes": run.notes,
        "about": msgspec.to_builtins([run.info, run.outcomes, run.load]),
        "counts": only(COUNTS, inspected),
        "records": [" ".join(str(record[key]) for key in RECORD) for record in inspected["records"]],
    }


def read_bundle(name):
    inspected = printed("inspect", name)
    return [" ".join(str(record[key]) for key in RECORD) for record in inspected["records"]]


def read_study(name):
    folder, compared = read_experiment(Path(name)), printed("compare", name)
    return {
        "journal": msgspec.to_builtins([*folder.checks.values(), *folder.runs.values()]),
        "unreadable_lines": folder.unreadable_lines,
        "rates": compared["rates"],
        "contrasts": [only(STATISTICS, contrast) for contrast in compared["contrasts"]],
        "counts": name != "export" and only(COUNTS, printed("inspect", name)),
    }


def read_plan(name):
    """An experiment is resumed only while these two stay the same."""
    plan = load_plan(name)
    return {"fingerprint": plan.fingerprint, "design": msgspec.to_builtins(plan.design)}


def readers():
    """For each thing in the current folder, the function that reads it."""
    plans = sorted(map(str, Path("plans").glob("*.toml")))
    known = dict.fromkeys(RUNS, read_run) | dict.fromkeys(EXPERIMENTS, read_study) | dict.fromkeys(plans, read_plan)
    known["bundle"] = read_bundle
    return {name: read for name, read in known.items() if Path(name).exists()}


def _swarm(line):
    subprocess.run([*SWARM, *line.split()], check=True)


@contextmanager
def _until_interrupted(line, stream="stdout"):
    with subprocess.Popen([*SWARM, *line.split()], text=True, **{stream: subprocess.PIPE}) as command:
        try:
            yield getattr(command, stream)
        finally:
            command.send_signal(signal.SIGINT)
            command.communicate()


def _url(lines):
    return next(word for line in lines for word in line.split() if word.startswith("http://"))


def _write_restarted():
    with _until_interrupted(LAB) as output:
        line = f"proxy --upstream {_url(output)} --port 0 --no-repairs --out restarted --keep failures --sample 0.2"
        for api in ("chat", "responses"):
            with _until_interrupted(line) as proxy:
                _swarm(f"run --endpoint {_url(proxy)} {SMALL} --api {api} --no-token-ids --out unkept/{api}")
    _swarm("share restarted --failures 2 --out unkept/bundle.zip")
    shutil.unpack_archive("unkept/bundle.zip", "bundle")


def _write():
    with _until_interrupted(LAB) as output:
        url = _url(output)
        _swarm(f"run --endpoint {url} {SMALL} --out chat")
        _swarm(f"run --endpoint {url} {SMALL} --api responses --no-stream --out responses")
        with _until_interrupted(f"proxy --upstream {url} --port 0 --no-repairs --out proxy") as proxy:
            _swarm(f"run --endpoint {_url(proxy)} {SMALL} --no-token-ids --out unkept/proxy")
        _swarm(f"parity --engine {url} --api chat --case one-call --case id-sanitised --out parity")
    with _until_interrupted("experiment plans/ids.toml --out finished", "stderr") as output:
        finished_runs = (line for line in output if "first attempts" in line)
        for _ in range(3):
            next(finished_runs)
    shutil.copytree("finished", "unfinished")
    _swarm("experiment plans/ids.toml --out finished")
    _swarm("report finished --out unkept/report --export export")


def main(version, *flags):
    home = Path(__file__).resolve().with_name(version)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        _write_restarted()
        if "--proxy-only" not in flags:
            shutil.copytree(home / "stored" / "plans", "plans")
            _write()
        # Logs name the machine's paths, and reports are made anew.
        unkept = shutil.ignore_patterns("unkept", "engines", ".lock", "findings.*", "*.png", "*.svg", "*.html")
        shutil.copytree(scratch, home / "stored", ignore=unkept, dirs_exist_ok=True)
    with chdir(home / "stored"):
        lines = [f"{json.dumps(name)}: {json.dumps(read(name))}" for name, read in readers().items()]
    (home / "read.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
