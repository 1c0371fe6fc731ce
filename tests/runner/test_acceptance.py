"""Whole experiments on real vLLM. Each takes minutes."""

import json

import pytest

from analysis.experiment_folder import read_experiment
from swarm.lab.script import LabScript
from tests.support.command import swarm_json

pytestmark = [pytest.mark.slow, pytest.mark.engine]

PLAN = """
blocks = 8

[baseline]
engine = "{url}"
prefix_tokens = 1000
ramp = 0
backoff_scale = 0

[factors]
ids = ["sanitised", "kimi"]
failed_thinking = ["keep", "drop"]
nudge = [false, true]
stream = [true, false]
{more}
"""

# Several tokens a step save time on 0.28.0, which parses them well. On 0.19.1 they are the planted cause.
PLANTED = {
    "id-copying": ("0.28.0", "copies-foreign-id", 6, "client replay format", {"ids"}),
    "stop-on-foreign-ids": ("0.28.0", "stops-on-foreign-id", 6, "client replay format", {"ids"}),
    "stop-at-random": ("0.28.0", "stops-at-random", 6, "model behaviour", set()),
    "merged-deltas": ("0.19.1", "well-formed", 12, "serving configuration", {"stream", "engine"}),
    "nothing": ("0.28.0", "well-formed", 6, "not isolated", set()),
}


@pytest.mark.parametrize("cause", PLANTED)
def test_a_planted_cause_is_found_blind(cause, lab, tmp_path):
    """The experiment gets only URLs, so nothing in its folder knows the script."""
    version, behaviour, tokens, party, factors = PLANTED[cause]
    script = LabScript(behaviour=behaviour, tokens_per_step=tokens, step_ms=4)
    more = f'engine = ["{lab("0.28.0", script=script).url}"]' if "engine" in factors else ""
    (tmp_path / "plan.toml").write_text(PLAN.format(url=lab(version, script=script).url, more=more))

    findings = swarm_json("experiment", "plan.toml", "--out", "out", cwd=tmp_path, timeout=3600)

    assert (findings["verdict"], set(findings["factors"])) == (party, factors)
    assert findings["reproduced"] == (cause != "nothing")


def test_each_fix_ends_the_id_failures_on_both_versions(tmp_path):
    findings = swarm_json("experiment", "fixes", "--out", "out", cwd=tmp_path, timeout=3600)

    runs = [json.loads(line) for line in (tmp_path / "out/journal.jsonl").read_text().splitlines()]
    bad_ids = {}
    for arm in {run["arm"] for run in runs}:
        folders = [run["folder"] for run in runs if run["type"] == "run" and run["arm"] == arm]
        bad_ids[arm] = swarm_json("inspect", *folders, cwd=tmp_path / "out")["causes"].get("bad_call_id", 0)
    assert len(bad_ids) == 6
    assert {arm for arm, count in bad_ids.items() if count} == {"baseline", "engine=vllm==0.19.1"}
    assert findings["verdict"] == "client replay format"


@pytest.mark.client
def test_the_real_client_the_api_and_token_capture_are_factors(lab, tmp_path):
    engine = lab(script=LabScript(rate=0.4, tokens_per_step=6))
    factors = 'client = ["default", "kimi-code@0.39.0"]\napi = ["chat", "responses"]\ntoken_ids = [true, false]'
    baseline = f'engine = "{engine.url}"\nagents = 3\nbackoff_scale = 0'
    (tmp_path / "plan.toml").write_text(f"blocks = 1\n[baseline]\n{baseline}\n[factors]\n{factors}")

    swarm_json("experiment", "plan.toml", "--out", "out", cwd=tmp_path, timeout=1800)

    folder = read_experiment(tmp_path / "out")
    causes = {arm: swarm_json("inspect", folder.path / run.folder)["causes"] for (_, arm), run in folder.runs.items()}
    assert {arm for arm in causes if "bad_call_id" not in causes[arm]} == {"token_ids=false"}
    assert len(causes) == 4
    assert all(check.prompt_digest for check in folder.checks.values())
