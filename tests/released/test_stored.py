"""What users stored with a release opens whole, and gives what it gave then."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

from analysis.experiment_folder import read_experiment
from experiments.parity.report import render_page
from experiments.parity.results import Matrix
from experiments.plans.plan import load_plan
from experiments.runner.runner import run_experiment
from tests.released import stored

READ = {file.parent.name: json.loads(file.read_bytes()) for file in Path(__file__).parent.glob("*/read.json")}
with_experiments = pytest.mark.parametrize(
    "release", [name for name in READ if "finished" in READ[name]], indirect=True
)


@pytest.fixture(params=sorted(READ))
def release(request, tmp_path, monkeypatch):
    """The version. The current folder is a copy of what it stored."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name(request.param) / "stored", tmp_path / "stored"))
    return request.param


def changes(then, now, where=""):
    """Each value that is lost or changed. New keys are welcome."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then:
            yield from changes(then[key], now.get(key, "(missing)"), f"{where}/{key}")
    elif isinstance(then, list) and isinstance(now, list | tuple) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from changes(*pair, f"{where}/{index}")
    elif now != (pytest.approx(then, rel=1e-10) if isinstance(then, float) else then):
        yield f"{where} was {then}, and is {now}"


def test_folders_and_plans_read_as_they_did(release):
    assert list(changes(READ[release], {name: read(name) for name, read in stored.readers().items()})) == []


@with_experiments
def test_an_experiment_and_its_export_give_the_same_report(release):
    whole, compact = (stored.printed("report", name, "--out", f"{name}-report") for name in ("finished", "export"))
    assert (whole["reproduced"], whole["example"]["cause"]) == (True, "bad_call_id")
    assert list(changes(READ[release]["finished"]["rates"], whole["outcomes"]["think_only_stops"]["rates"])) == []
    assert compact["outcomes"] == whole["outcomes"]


@with_experiments
def test_an_unfinished_experiment_resumes_with_its_plan(release, stand_in):
    before = read_experiment(Path("unfinished")).runs
    attempts = {run.folder: stored.read_run(f"unfinished/{run.folder}") for run in before.values()}

    ending = run_experiment(load_plan("plans/ids.toml"), Path("unfinished"))

    assert (len(before), len(ending.folder.runs), ending.folder.failures) == (3, 6, [])
    assert list(ending.folder.runs) == list(read_experiment(Path("finished")).runs)
    assert {key: ending.folder.runs[key] for key in before} == before
    assert {folder: stored.read_run(f"unfinished/{folder}") for folder in attempts} == attempts


@with_experiments
def test_parity_results_open_whole(release):
    data = Path("parity/parity.json").read_bytes()
    matrix = msgspec.json.decode(data, type=Matrix)
    assert list(changes(json.loads(data), msgspec.to_builtins(matrix))) == []
    assert {cell.status for cell in matrix.cells} == {"pass", "fail"}
    assert "id-sanitised" in render_page(matrix)
