import os
import re

import pytest

from swarm.agents import folder
from swarm.agents.folder import load_folder
from swarm.agents.tasks import MAX_TASK_FILE_BYTES, generate, load_tasks
from swarm.agents.workspace import Workspace
from swarm.errors import UsageError


def test_the_seed_decides_the_work_and_the_count_only_adds_to_it():
    small, large = generate(7, 12), generate(7, 1024)
    assert (small.files, small.tasks) == (large.files, large.tasks[:12])
    assert len({task.prompt for task in large.tasks}) == 1024
    assert generate(8, 12).tasks != small.tasks


@pytest.mark.parametrize("easy", [False, True])
def test_a_claim_solves_no_task(easy):
    work = generate(0, 8, easy=easy)
    assert not any(task.goal.is_met(Workspace(work.files), f"Done: {task.prompt}") for task in work.tasks)


def test_an_easy_task_is_solved_by_the_right_outcome_with_nothing_else_changed():
    work = generate(0, 4, easy=True)
    look_up, locate, edit, note = (re.findall("`(.+?)`", task.prompt) for task in work.tasks)

    def value(page, constant):
        return re.search(rf"{constant}\D+(\d+)", work.files[page])[1]

    outcomes = [
        ({}, f"It is **{value(*look_up)}**."),
        ({}, next(f"In /workspace/{path}:9" for path, text in work.files.items() if locate[0] in text)),
        ({edit[0]: work.files[edit[0]].replace(*edit[1:])}, ""),
        ({note[2]: value(*note[:2])}, ""),
    ]
    for task, (written, answer) in zip(work.tasks, outcomes, strict=True):
        workspace = Workspace(work.files)
        for path, text in written.items():
            workspace.write(path, text)
        assert task.goal.is_met(workspace, answer)
        workspace.write("README.md", "")
        assert not task.goal.is_met(workspace, answer)
    assert not work.tasks[0].goal.is_met(Workspace(work.files), f"1{value(*look_up)}")


def test_the_code_base_is_valid_python():
    sources = {path: text for path, text in generate(0, 1).files.items() if path.endswith(".py")}
    assert len([compile(text, path, "exec") for path, text in sources.items()]) == 48


@pytest.mark.parametrize(
    ("saved", "prompts"),
    [
        (b"first\nsecond", ["first", "second"]),
        (b"\xef\xbb\xbffirst\r\n\r\n second \r\n", ["first", "second"]),
        (b"first\r\n\r\ngoes on\r\n--- \r\nsecond\r\n---\r\n", ["first\n\ngoes on", "second"]),
    ],
)
def test_task_files(tmp_path, saved, prompts):
    (tmp_path / "tasks.txt").write_bytes(saved)
    assert [task.prompt for task in load_tasks(tmp_path / "tasks.txt")] == prompts


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        pytest.param(b" \n", "holds no task", id="blank"),
        pytest.param("task".encode("utf-16"), "not UTF-8", id="utf-16"),
        pytest.param(b"x" * (MAX_TASK_FILE_BYTES + 1), "over the limit", id="large"),
    ],
)
def test_bad_task_files(tmp_path, saved, cause):
    (tmp_path / "tasks.txt").write_bytes(saved)
    with pytest.raises(UsageError, match=cause):
        load_tasks(tmp_path / "tasks.txt")


def test_a_folder_gives_only_its_own_plain_text(tmp_path):
    root = tmp_path / "project"
    contents = {
        "../outside/private.txt": b"private",
        "src/main.py": b"\xef\xbb\xbfprint()\r\n",
        ".git/config": b"[core]",
        ".env": b"TOKEN=1",
        "deploy/Server.PEM": b"text",
        "notes.txt": b"-----BEGIN RSA " + b"PRIVATE KEY-----",
        "logo.png": b"\x89PNG\0",
        "dump.sql": b"x" * (folder.MAX_FILE_BYTES + 1),
    }
    for name, content in contents.items():
        path = (root / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    (root / "file-link").symlink_to(tmp_path / "outside/private.txt")
    (root / "folder-link").symlink_to(tmp_path / "outside")
    os.mkfifo(root / "pipe")

    loaded = load_folder(root)

    assert loaded.files == {"src/main.py": "print()\n"}
    assert loaded.skipped == {
        "hidden or a dependency": 2,
        "link": 2,
        "not readable as UTF-8 text": 2,
        "possible secret": 2,
        "too large": 1,
    }


def test_a_missing_empty_or_oversized_folder_is_refused(tmp_path):
    with pytest.raises(UsageError, match="not a folder"):
        load_folder(tmp_path / "missing")
    with pytest.raises(UsageError, match="no text file"):
        load_folder(tmp_path)
    for number in range(folder.MAX_TOTAL_BYTES // folder.MAX_FILE_BYTES + 1):
        (tmp_path / f"{number}.txt").write_bytes(b"x" * folder.MAX_FILE_BYTES)
    with pytest.raises(UsageError, match="over the limit"):
        load_folder(tmp_path)
