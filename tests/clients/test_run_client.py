import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from swarm.agents.clients.install import find_program
from swarm.lab.script import LabScript
from swarm.record import open_run
from tests.support.command import SWARM, swarm, swarm_json
from tests.support.server import Answer, chat_answer, error_answer

KEY = "sk-test-0123456789abcdef"


def program(path, script):
    path.write_text(script)
    path.chmod(0o755)
    return path


def start_swarm(body):
    arguments = body["messages"][1]["content"].splitlines()[-1]
    return "functions.AgentSwarm:0", "AgentSwarm", arguments


def without_answer(result):
    return [record for record in result["records"] if record["symptom"] in ("think_only", "empty")]


@pytest.mark.client
@pytest.mark.parametrize("version", ["0.39.0", "2.1.0"])
def test_the_cli_cannot_run_write_or_fetch_and_never_holds_the_key(server, tmp_path, version):
    target = tmp_path / "written"
    forbidden = [
        ("a", "Bash", json.dumps({"command": f"touch {target}"})),
        ("b", "Write", json.dumps({"path": str(target), "content": "x"})),
        ("c", "FetchURL", json.dumps({"url": server.url + "/models"})),
    ]

    def respond(body):
        asked, last = body["messages"][1]["content"], body["messages"][-1]
        results = [message["content"] for message in body["messages"] if message["role"] == "tool"]
        if last["role"] == "user":
            return chat_answer("Try these.", calls=forbidden)
        if "Call AgentSwarm" in asked and len(results) == len(forbidden):
            return chat_answer("Start.", calls=[start_swarm(body)])
        if asked.startswith("Files to review, part 2"):
            return error_answer(400, f"No luck with {KEY}")
        return chat_answer("Done.", "All is well. " * 20)

    server.respond = respond
    out = tmp_path / "run"
    options = ["--client", f"kimi-code@{version}", "--agents", 2, "--nudge", "--endpoint", server.url, "--out", out]
    result = swarm_json("run", *options, env={"OPENAI_API_KEY": KEY})

    assert result["agents"] == {"completed": 1, "failed": 1}
    assert not target.exists()
    refusals = [
        m["content"] for body in server.bodies for m in body["messages"] if m.get("tool_call_id") in list("abc")
    ]
    assert len(refusals) == 4 * len(forbidden)
    assert all("disabled" in refusal or "not found" in refusal for refusal in refusals), refusals
    assert all("Never end a turn with thinking alone" in body["messages"][0]["content"] for body in server.bodies)
    assert {headers["Authorization"] for headers in server.headers} == {f"Bearer {KEY}"}
    assert not [path for path in out.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
    ours, theirs = (swarm_json("inspect", path)["records"] for path in (out, out / "kimi-code"))
    assert sorted((r["agent"], r["symptom"]) for r in ours) == sorted((r["agent"], r["symptom"]) for r in theirs)


@pytest.mark.client
@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (chat_answer("No.", "I would rather not."), "ran no sub-agent"),
        pytest.param(error_answer(401, "wrong key"), "OPENAI_API_KEY", marks=pytest.mark.slow),
    ],
)
def test_a_run_that_measured_nothing_is_an_error(server, tmp_path, answer, message):
    server.play(answer)
    done = swarm("run", "--client", "kimi-code@2.1.0", "--endpoint", server.url, cwd=tmp_path)
    assert done.returncode == 1
    assert message in done.stderr


@pytest.mark.client
@pytest.mark.engine
@pytest.mark.parametrize("engine", ["0.28.0", pytest.param("0.19.1", marks=pytest.mark.slow)])
def test_the_real_cli_fails_on_real_vllm_and_both_records_agree(lab, tmp_path, engine):
    out = tmp_path / "run"
    result = swarm_json("run", "--client", "kimi-code@0.39.0", "--endpoint", lab(engine).url, "--out", out)
    ours, theirs = (without_answer(swarm_json("inspect", path)) for path in (out, out / "kimi-code"))
    assert result["scripted"]
    assert sum(result["agents"].values()) == 12
    assert "bad_call_id" in {record["cause"] for record in ours}
    assert sorted(record["agent"] for record in ours) == sorted(record["agent"] for record in theirs)
    log = (out / "kimi-code/logs/kimi-code.log").read_text()
    stops = [line for line in log.splitlines() if "APIEmptyResponseError" in line and "finishReason=completed" in line]
    assert len(stops) == sum(record["finish_reason"] == "stop" for record in ours) > 0


@pytest.mark.slow
@pytest.mark.client
@pytest.mark.engine
@pytest.mark.parametrize("engine", ["0.28.0", "0.19.1"])
def test_with_the_fix_the_real_cli_has_no_failure(lab, tmp_path, engine):
    # Every foreign id that reaches this model is copied. Lockstep keeps 0.19.1 from losing calls in merged deltas.
    url = lab(engine, script=LabScript(rate=1, step_ms=0, lockstep=True), fixes=("middleware",)).url
    result = swarm_json("run", "--client", "kimi-code@0.39.0", "--attempts", 1, "--endpoint", url, "--out", tmp_path)
    exposed = [each for each in open_run(tmp_path).attempts() if b'"functions_' in each.exchange().request]
    assert len({attempt.agent for attempt in exposed}) >= 12
    assert all(attempt.generated for attempt in exposed)
    assert result["symptoms"] == {"ok": result["attempts"]}
    assert result["agents"] == {"completed": 12, "failed": 0}
    assert "bad_call_id" not in result["causes"]


@pytest.mark.slow
@pytest.mark.client
@pytest.mark.skipif(sys.platform != "linux", reason="finds the process in /proc")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_your_own_executable_stops_with_the_command(server, tmp_path, number):
    node, main = find_program("kimi-code@2.1.0", print).command
    own = program(tmp_path / "kimi", f'#!/bin/sh\necho $$ > "{tmp_path}/pid"\nexec "{node}" "{main}" "$@"\n')
    server.play(Answer(ending="stall"))
    command = [*SWARM, "run", "--client", own, "--endpoint", server.url, "--out", tmp_path / "run"]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}) as running:
        while not server.requests and running.poll() is None:
            time.sleep(0.05)
        status = Path("/proc", (tmp_path / "pid").read_text().strip(), "status")
        assert status.exists()
        running.send_signal(number)
    deadline = time.monotonic() + 20
    while subprocess.run(["grep", "-qs", "^State:.[^Z]", status]).returncode == 0:
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--client", "kimi-code@latest"], "Give kimi-code@VERSION"),
        (["--client", "kimi-code@0.38.0"], "too old"),
        (["--client", "kimi-code@0.39.0", "--ids", "kimi"], "no setting for --ids"),
        (["--client", "kimi-code@0.39.0", "--agents", "1"], "2 to 128 agents"),
    ],
)
def test_bad_usage(server, tmp_path, options, message):
    done = swarm("run", *options, "--endpoint", server.url, cwd=tmp_path)
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.parametrize(("found", "message"), [("v22.18.0", "the one on PATH is v22.18.0"), (None, "none on PATH")])
def test_node_must_be_new_enough(server, tmp_path, found, message):
    if found:
        program(tmp_path / "node", f"#!/bin/sh\necho {found}\n")
    done = swarm(
        "run", "--client", "kimi-code@0.39.0", "--endpoint", server.url, env={"PATH": str(tmp_path)}, cwd=tmp_path
    )
    assert done.returncode == 1
    assert "needs Node 22.19 or newer" in done.stderr
    assert message in done.stderr


OFFERS_BASH = f"""#!{sys.executable}
import os, pathlib, tomllib, urllib.request
config = tomllib.loads(pathlib.Path(os.environ["KIMI_CODE_HOME"], "config.toml").read_text())
urllib.request.urlopen(config["providers"]["server"]["base_url"], b'{{"tools": [{{"function": {{"name": "Bash"}}}}]}}')
"""


@pytest.mark.parametrize(
    ("script", "message"), [(OFFERS_BASH, "not safe to run"), ("#!/bin/sh\necho no such option\n", "no such option")]
)
def test_an_executable_is_tried_before_it_meets_the_model(server, tmp_path, script, message):
    done = swarm("run", "--client", program(tmp_path / "kimi", script), "--endpoint", server.url, cwd=tmp_path)
    assert done.returncode == 1
    assert message in done.stderr
    assert not server.requests
