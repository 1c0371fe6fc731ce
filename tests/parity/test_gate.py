"""The baseline and the JUnit file."""

from xml.etree import ElementTree

import msgspec
import pytest

from experiments.parity.gate import KnownFault, faults_of, mended, read_baseline, write_baseline, write_junit
from experiments.parity.results import Cell, CellFailure, Matrix
from swarm.errors import UsageError

HOSTILE = '</failure>]]> "\\ \x00\x1b\x7f\uffff😀'


def cell(case, *kinds, status=None):
    details = {"count": 1, "output": "", "truncated": False, "sizes": None, "deltas": [], "received": ""}
    failures = [CellFailure(kind=kind, cause="parser_dropped", detail=HOSTILE, **details) for kind in kinds]
    where = {"engine": "vllm==1", "version": "1", "api": "chat", "dialect": "glm", "case": case}
    return Cell(**where, status=status or ("fail" if kinds else "pass"), failures=failures)


def known(case, kind):
    return KnownFault("glm", "chat", case, kind)


MATRIX = Matrix(
    cells=[cell("good"), cell("old", "cut"), cell(HOSTILE, "cut", "lost_call"), cell("none", status="not available")],
    errors=["It did not start.\nWhy."],
)


@pytest.mark.parametrize("name", ["known.toml", "known.json"])
def test_a_baseline_is_read_as_it_was_written(name, tmp_path):
    for faults in (faults_of(MATRIX.cells), set()):
        write_baseline(faults, tmp_path / name)
        assert read_baseline(tmp_path / name) == faults


def test_an_earlier_result_serves_as_a_baseline(tmp_path):
    (tmp_path / "parity.json").write_bytes(msgspec.json.encode(MATRIX))
    assert len(read_baseline(tmp_path / "parity.json")) == 4


def test_a_slip_in_a_baseline_is_explained(tmp_path):
    (tmp_path / "known.toml").write_text("faults = []")
    with pytest.raises(UsageError, match="Did you mean `fault`"):
        read_baseline(tmp_path / "known.toml")


def test_only_a_case_that_was_played_can_be_mended():
    baseline = {known(case, "cut") for case in ("good", "old", "none", "not chosen")}
    assert mended(baseline, MATRIX) == {known("good", "cut")}


@pytest.mark.parametrize(
    ("baseline", "outcomes"),
    [
        (None, [[], ["failure"], ["failure"], ["skipped"], ["error"]]),
        ({known("old", "cut"), known(HOSTILE, "cut")}, [[], ["skipped"], ["failure"], ["failure"], ["error"]]),
    ],
)
def test_junit_fails_what_is_not_in_the_baseline(baseline, outcomes, tmp_path):
    write_junit(MATRIX, tmp_path / "junit.xml", baseline)
    root = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert [[child.tag for child in test] for test in root.iter("testcase")] == outcomes
    assert [root.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["5", "2", "1", "1"]
