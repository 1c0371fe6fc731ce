"""Make the runs behind docs/findings.md, and reduce each to a compact table. Finished runs are not made again."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pandas as pd

from benchmarks.findings import agents, thinker
from swarm.diagnose import judge_recording, summarise
from swarm.engines import DEFAULT_VERSION, LabEngine, start_engine
from swarm.engines.install import ensure_environment
from swarm.importers.detect import open_recordings
from swarm.lab.script import LabScript
from swarm.lab.setup import write_plugin
from swarm.lab.weights import model_folder
from swarm.record import open_run

VERSIONS = ("0.19.1", "0.28.0")
CLIENT_FIXES = {"no-fix": (), "middleware": ("--server-fix", "middleware")}
# Streams at once -> the agents of each run. Each load gets a few hundred requests, but for the slow single stream.
LOADS = {1: (12,), 12: (12, 12, 12), 64: (64,)}
LOAD_FLAGS = "--ids received --history-tokens 30000 --prefix-tokens 1000 --ramp 0 --backoff-scale 0"


def swarm(*arguments: object) -> str:
    command = [sys.executable, "-m", "swarm", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def run_once(folder: Path, *arguments: object) -> None:
    if not (result := folder.with_name(f"{folder.name}.json")).exists():
        shutil.rmtree(folder, ignore_errors=True)
        result.write_text(swarm(*arguments, "--out", folder, "--json"))


def lab(work: Path, tables: Path) -> None:
    """The reporter's matrix, in the lab."""
    swarm("experiment", "reporter-lab", "--out", work / "lab")
    shutil.rmtree(tables / "lab", ignore_errors=True)
    swarm("report", work / "lab", "--export", tables / "lab")


def client(work: Path, tables: Path) -> None:
    """The real kimi-code, with and without the fix."""
    rows = []
    for version in VERSIONS:
        for fix, flags in CLIENT_FIXES.items():
            folder = work / "client" / f"{version}-{fix}"
            # Merged deltas are a fault of their own on 0.19.1, which the load step measures.
            engine = ["--engine", f"vllm=={version}", *(["--lockstep"] if version == "0.19.1" else [])]
            run_once(folder, "run", "--client", "kimi-code@0.39.0", *engine, *flags)
            ours, its_own = summarise(open_run(folder)), summarise(next(open_recordings(folder / "kimi-code")))
            rows.append(
                {
                    "vllm": version,
                    "fix": fix,
                    "attempts": ours.attempts,
                    "think_only": ours.symptoms["think_only"],
                    "think_only_in_cli_records": its_own.symptoms["think_only"],
                    "bad_call_id": ours.causes["bad_call_id"],
                    "parser_dropped": ours.causes["parser_dropped"],
                }
            )
    pd.DataFrame(rows).to_csv(tables / "client.csv", index=False)


def load(work: Path, tables: Path) -> None:
    """A model that never errs, under rising load."""
    rows = []
    for version in VERSIONS:
        runs = {
            work / "load" / f"{version}-{streams}-{seed}": (streams, size, seed)
            for streams, sizes in LOADS.items()
            for seed, size in enumerate(sizes)
        }
        if not all(folder.with_name(f"{folder.name}.json").exists() for folder in runs):
            with start_engine(LabEngine(version=version, script=LabScript(behaviour="well-formed"))) as engine:
                for folder, (streams, size, seed) in runs.items():
                    sizes = ("--agents", size, "--concurrency", streams, "--seed", seed)
                    run_once(folder, "run", "--endpoint", engine.url, *sizes, *LOAD_FLAGS.split())
        rows += [{"vllm": version, "streams": size[0], **_count_losses(folder)} for folder, size in runs.items()]
    pd.DataFrame(rows).to_csv(tables / "load.csv", index=False)


def parity(work: Path, tables: Path) -> None:
    """Every case and grouping, on the four releases."""
    if not (result := work / "parity" / "parity.json").exists():
        swarm("parity", "--engine", "all", "--out", result.parent)
    rows = [
        {key: cell[key] for key in ("version", "dialect", "api", "case", "status", "unary")}
        | cell["streamed"]
        | {"faults": " ".join(f"{failure['kind']}:{failure['count']}" for failure in cell["failures"])}
        for cell in json.loads(result.read_text())["cells"]
    ]
    pd.DataFrame(rows).to_csv(tables / "parity.csv", index=False)


def weights_speed(work: Path, tables: Path) -> None:
    """`distance` is the largest total variation between the two unquantised ways' chances for a token."""
    if "LLAMA_CPP" not in os.environ:
        sys.exit("Build llama.cpp for this CPU in its folder `build`, and put the source's path in LLAMA_CPP.")
    write_plugin(work / "plugin")
    python = ensure_environment(DEFAULT_VERSION).python
    program = [python, "-P", Path(__file__).with_name("weights_speed.py")]
    variables, rows = os.environ | {"PYTHONPATH": str((work / "plugin").absolute())}, []
    for model in (agents.MODEL, thinker.MODEL):
        quantised = _quantised_speed(model, python, Path(os.environ["LLAMA_CPP"]), work)
        printed = subprocess.run([*program, model], env=variables, check=True, stdout=subprocess.PIPE).stdout
        rows.append({"model": model, **json.loads(printed), "quantised": quantised})
    pd.DataFrame(rows).to_csv(tables / "weights-speed.csv", index=False, float_format="%.3g")


def _quantised_speed(model: str, python: Path, source: Path, work: Path) -> float:
    """Tokens a second on one thread of llama.cpp, with 8-bit weights and the same streams and prompts."""
    if not (file := work / f"{Path(model).name}.gguf").exists():
        converter = [python, source / "convert_hf_to_gguf.py", model_folder(model), "--outtype", "q8_0"]
        subprocess.run([*converter, "--outfile", unfinished := file.with_suffix(".part")], check=True)
        unfinished.rename(file)
    flags = ["-t", "1", "-c", "4096", "-npl", "12", "-npp", "8", "-pps", "-ntg", "8", "--output-format", "jsonl"]
    bench = [source / "build" / "bin" / "llama-batched-bench", "-m", file, *flags]
    printed = subprocess.run(bench, check=True, stdout=subprocess.PIPE, text=True).stdout
    return next(json.loads(line)["speed_tg"] for line in printed.splitlines() if line.startswith("{"))


def _count_losses(folder: Path) -> dict[str, int]:
    counts = Counter(attempts=0, faulty=0, think_only_stops=0, parser_dropped=0, tokens=0, merged_tokens=0)
    for judged in judge_recording(open_run(folder)):
        counts["attempts"] += 1
        counts["tokens"] += sum(judged.attempt.reply.delta_sizes)
        counts["merged_tokens"] += sum(size for size in judged.attempt.reply.delta_sizes if size > 1)
        counts["faulty"] += judged.verdict.symptom != "ok"
        counts["think_only_stops"] += judged.is_think_only_stop
        counts["parser_dropped"] += judged.verdict.cause == "parser_dropped"
    return counts
