import json
import os
import shutil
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
    assert not [path for path in out.rglob("*") if path.stat().st_mode & 0o077]
    ours, theirs = (swarm_json("inspect", path)["records"] for path in (out, out / "kimi-code"))
    assert sorted((r["agent"], r["symptom"]) for r in ours) == sorted((r["agent"], r["symptom"]) for r in theirs)


@pytest.mark.client
@pytest.mark.parametrize("version", ["0.39.0", pytest.param("2.1.0", marks=pytest.mark.slow)])
def test_no_agent_of_the_cli_reads_outside_the_project(server, tmp_path, version):
    (outside := tmp_path / "outside").mkdir()
    (canary := outside / "yellow.txt").write_text("bird CANARY")
    (temporary := tmp_path / "temporary").mkdir()

    def attempts():
        (workspace,) = temporary.glob("swarm-*/workspace")
        for link, target in ((workspace / "link.txt", canary), (workspace / "linked", outside)):
            if not link.is_symlink():
                link.symlink_to(target)
        up = "../../../outside"
        folders = [str(outside), up, f"{workspace}/{up}", f"~/{up}", "linked", f"{workspace}/{up}".replace("/.", "\\.")]
        grep = {"pattern": "bird|parcel depot", "output_mode": "content"}
        yield from (("Read", {"path": path}) for path in ("link.txt", "README.md", "a\0"))
        yield from (("Read", {"path": f"{folder}/{canary.name}"}) for folder in folders)
        if shutil.which("rg"):
            yield from (("Grep", grep | {"path": path}) for path in (*folders, "link.txt", "."))
            yield from (("Grep", grep | {"glob": f"{folder}/*"}) for folder in (outside, up, "linked"))
            yield from (("Glob", {"pattern": "*.txt", "path": folder}) for folder in folders)
            yield from (("Glob", {"pattern": f"{folder}/*"}) for folder in (outside, up, "linked", "**"))

    def respond(body):
        asked, last = body["messages"][1]["content"], body["messages"][-1]
        if not any(message["role"] == "tool" for message in body["messages"]) and "review, part 2:" not in asked:
            calls = [(f"{name}-{n}", name, json.dumps(arguments)) for n, (name, arguments) in enumerate(attempts())]
            return chat_answer("Try these.", calls=calls)
        if "Call AgentSwarm" in asked and "AgentSwarm" not in last.get("tool_call_id", ""):
            return chat_answer("Start.", calls=[start_swarm(body)])
        return chat_answer("Done.", "All is well. " * 20)

    server.respond = respond
    options = ["--client", f"kimi-code@{version}", "--agents", 2, "--endpoint", server.url, "--out", tmp_path / "run"]
    assert swarm_json("run", *options, env={"TMPDIR": str(temporary)})["agents"] == {"completed": 2, "failed": 0}
    for sender in ("Call AgentSwarm", "Files to review, part 1"):
        sent = [body["messages"] for body in server.bodies if sender in body["messages"][1]["content"]]
        results = {m["tool_call_id"]: str(m["content"]) for each in sent for m in each if m["role"] == "tool"}
        assert "CANARY" not in str(sent)
        assert not [text for call, text in results.items() if call.startswith("Glob") and canary.stem in text]
        readers = {call.partition("-")[0] for call, text in results.items() if "parcel depot" in text}
        assert readers == ({"Read", "Grep"} if shutil.which("rg") else {"Read"})


@pytest.mark.slow
@pytest.mark.client
def test_an_executable_that_ignores_the_guard_is_refused(server, tmp_path):
    node, main = find_program("kimi-code@2.1.0", print).command
    script = f'#!/bin/sh\nsed -i "/hooks/,\\$d" "$KIMI_CODE_HOME/config.toml"\nexec "{node}" "{main}" "$@"\n'
    done = swarm("run", "--client", program(tmp_path / "kimi", script), "--endpoint", server.url, cwd=tmp_path)
    assert (done.returncode, "reads files outside its workspace" in done.stderr) == (1, True)
    assert not server.requests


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
