"""The manual's Python examples run as they stand, and use all that the package offers."""

import re
import subprocess
import sys
import tomllib

import swarm
from tests.docs.pages import PAGES, ROOT, blocks, name_of
from tests.support.command import swarm as swarm_command
from tests.support.experiments import copies_ids, one_at_a_time, write_planted
from tests.support.server import chat_answer

PAGE = ROOT / "docs/reference/python.md"
RELEASED = """Attempt Endpoint Exchange Format JudgedAttempt ProxySettings Recording Reply RunSettings Summary
SwarmError Target UsageError Verdict assemble judge judge_recording load_results open_recordings open_session run_swarm
serve_proxy summarise"""


def test_the_page_names_all_that_the_package_offers_and_no_released_name_is_gone():
    assert [name for name in swarm.__all__ if not re.search(rf"\b{name}\b", PAGE.read_text())] == []
    assert all(callable(getattr(swarm, name)) for name in swarm.__all__)
    assert set(RELEASED.split()) <= set(swarm.__all__)


def test_no_page_has_a_python_example_that_no_test_runs():
    with_examples = {name_of(page) for page in PAGES if blocks(page, "python") or blocks(page, "py")}
    # test_seams.py runs those of contributing.md.
    assert with_examples <= {"docs/reference/python.md", "docs/reference/reports.md", "docs/contributing.md"}


def test_the_examples_of_sending_and_judging_run(server, tmp_path):
    server.play(chat_answer("Hm.", "Hello."), chat_answer("Hm.", raw="Hm.</think><|im_end|>"), chat_answer("", "Done."))
    sending, judging, _ = blocks(PAGE, "python")
    program = sending.replace("http://localhost:8000", server.url) + judging
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    greeting, causes, rate, failure = done.stdout.splitlines()
    assert "symptom='ok'" in greeting and "'eos_after_think': 1" in causes
    assert float(rate) == 1 / 3
    assert "symptom='think_only', cause='eos_after_think'" in failure
    (cured,) = swarm.open_recordings(tmp_path / "runs/cured")
    assert swarm.summarise(cured).agents_completed == 2


def test_the_example_of_a_replay_format_runs():
    call = {"id": "functions_Read_0", "type": "function", "function": {"name": "Read", "arguments": "{}"}}
    names = {"body": {"model": "kimi", "messages": [{"role": "assistant", "tool_calls": [call]}]}}
    exec(blocks(PAGE, "python")[-1], names)
    assert names["fixed"]["messages"][0]["tool_calls"][0]["id"] == "functions.Read:0"


def test_the_example_of_pandas_runs(tmp_path, monkeypatch):
    write_planted(tmp_path / "runs/mine", copies_ids, one_at_a_time([("ids", "received")], blocks=6), steps=3)
    monkeypatch.chdir(tmp_path)
    (example,) = blocks(ROOT / "docs/reference/reports.md", "python")
    *opening, differing, by_step = example.splitlines()
    names = {}
    exec("\n".join(opening), names)
    assert list(eval(differing, names).arm) == ["ids=received"]
    assert list(eval(by_step, names) > 0) == [False, True, True]


def test_the_command_gives_the_version_of_the_project():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert swarm_command("--version").stdout == f"swarm, version {version}\n"


def test_the_shell_completes_commands_flags_and_choices():
    def completions(line):
        words = {"_SWARM_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return [row.partition(",")[2] for row in swarm_command(env=words).stdout.split()]

    assert "_SWARM_COMPLETE=" in swarm_command("completion", "fish").stdout
    assert completions("swarm i") == ["inspect", "isolate"]
    assert completions("swarm run --api me") == ["messages"]
