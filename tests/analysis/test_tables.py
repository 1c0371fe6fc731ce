"""The pandas API, and the notebook that uses it."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import analysis
from analysis.tables import load
from swarm.errors import UsageError
from tests.support.experiments import copies_ids, factorial, write_planted, write_run

NOTEBOOK = Path(analysis.__file__).with_name("notebook.ipynb")
AGREEMENT = """
by_block = redone[redone.unit == "block"]
for name in ("p", "difference"):
    assert np.allclose(by_block[name].to_numpy(float), by_block[f"{name}_redone"].to_numpy(float))
"""


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    design = factorial([("ids", "received"), ("concurrency", "1")], blocks=8)
    return write_planted(tmp_path_factory.mktemp("tables"), copies_ids, design)


def test_the_tables_agree_with_one_another(experiment):
    results = load(str(experiment))
    attempts, runs = results.attempts(), results.runs().set_index(["arm", "block"]).sort_index()
    firsts = attempts[attempts.retry == 0].groupby(["arm", "block"]).think_only_stop
    assert (list(firsts.sum()), list(firsts.size())) == (list(runs.failures), list(runs.requests))
    assert results.diagnoses().attempts.sum() == len(attempts)
    by_ids = runs.groupby("ids").rate.mean()
    assert results.main_effects().difference[0] == pytest.approx(by_ids["received"] - by_ids["sanitised"])
    assert (results.rates().low <= results.rates().rate).all()
    assert (len(results.contrasts("agents_lost")), len(results.interactions())) == (3, 1)
    assert results.markdown().startswith(f"# {results.findings()['headline']}")


def test_a_mistyped_name_gets_the_nearest(experiment):
    with pytest.raises(UsageError, match="agents_lost"):
        load(experiment).rates("agent_lost")


@pytest.mark.parametrize(("source", "plots"), [("experiment", 5), ("run", 4), ("default", 5)])
def test_the_notebook_runs_and_its_own_sums_agree(source, plots, experiment, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("SWARM_RESULTS", raising=False)
    if source != "default":
        monkeypatch.setenv(
            "SWARM_RESULTS", str(experiment if source == "experiment" else write_run(tmp_path, copies_ids))
        )
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(AGREEMENT))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": NOTEBOOK.parent}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == plots
    assert "Verdict: client replay format" in "".join(output.get("text", "") for output in outputs)
