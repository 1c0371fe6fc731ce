import pytest
from msgspec.structs import replace

from analysis.experiment_folder import FinishedRun, Manifest, read_experiment, write_experiment
from swarm.errors import SwarmError
from tests.support.experiments import one_at_a_time

MANIFEST = Manifest(name="plan", design=one_at_a_time(), command="swarm experiment plan.toml")


def run(block):
    return FinishedRun(block=block, arm="baseline", folder=f"runs/{block}")


def test_a_journal_cut_at_any_byte_resumes_with_each_run_once(tmp_path):
    with write_experiment(tmp_path, MANIFEST) as writer:
        writer.record(run(0))
        writer.record(run(1))
    whole = (tmp_path / "journal.jsonl").read_bytes()
    for length in range(0, len(whole) + 1, 3):
        (tmp_path / "journal.jsonl").write_bytes(whole[:length])
        with write_experiment(tmp_path, MANIFEST) as writer:
            for block in (0, 1, 2):
                if (block, "baseline") not in writer.runs:
                    writer.record(run(block))
        assert (tmp_path / "journal.jsonl").read_bytes().startswith(whole[:length])
        assert list(read_experiment(tmp_path).runs.values()) == [run(0), run(1), run(2)]


def test_a_second_try_gets_a_folder_of_its_own(tmp_path):
    with write_experiment(tmp_path, MANIFEST) as writer:
        (tmp_path / (first := writer.new_run_folder(0, "baseline"))).mkdir(parents=True)
        assert writer.new_run_folder(0, "baseline") != first


def test_a_second_writer_another_plan_and_a_strangers_folder_are_refused(tmp_path):
    def refused(path, manifest, message):
        with pytest.raises(SwarmError, match=message), write_experiment(path, manifest):
            pass

    with write_experiment(tmp_path / "out", MANIFEST):
        refused(tmp_path / "out", MANIFEST, "Another command")
    refused(tmp_path / "out", replace(MANIFEST, fingerprint="edited"), "another plan")
    refused(tmp_path, MANIFEST, "not empty")


@pytest.mark.parametrize(
    ("text", "message"), [('{"format": 2}', "Upgrade"), ("{", "damaged"), ('{"format": 1}', "name")]
)
def test_a_manifest_that_cannot_be_read_names_the_cause(tmp_path, text, message):
    (tmp_path / "experiment.json").write_text(text)
    with pytest.raises(SwarmError, match=message):
        read_experiment(tmp_path)
