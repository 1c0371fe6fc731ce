import asyncio
import random
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException

import pytest

from swarm.cli.proxy_config import read_size
from swarm.record import open_run
from tests.proxy.operating import proxy_process
from tests.support.command import swarm, swarm_json
from tests.support.server import Answer, chat_answer, chat_events


def running(server, out, *flags, **options):
    return proxy_process("--upstream", server.url, "--out", out, "--no-recover", *flags, **options)


def test_the_command_repairs_records_and_stops_cleanly(server, tmp_path):
    call = {"id": "functions_Read_0", "function": {"name": "Read", "arguments": "{}"}}
    turn = {"role": "assistant", "reasoning_content": "Hm.", "tool_calls": [call]}
    with running(server, tmp_path, "--no-repairs", "--ids") as proxy:
        proxy.send(turn)
        printed = proxy.stop()

    assert server.bodies[0]["messages"] == [turn | {"tool_calls": [call | {"id": "functions.Read:0"}]}]
    assert "1  Ids changed" in printed
    assert swarm_json("inspect", tmp_path)["symptoms"] == {"ok": 1}


def test_a_bad_upstream_is_a_usage_error():
    done = swarm("proxy", "--upstream", "not a url", "--port", "0")
    assert (done.returncode, "URL is not valid" in done.stderr) == (2, True)


@pytest.mark.parametrize("presses", [pytest.param(1, marks=pytest.mark.slow), 2])
def test_ctrl_c_writes_the_attempts_that_wait_for_a_hanging_server(server, tmp_path, presses):
    server.routes["/detokenize"] = server.routes["/version"] = lambda body: asyncio.Event().wait()
    server.play(chat_answer("Hm.", raw="Hm.</think>"))
    with running(server, tmp_path, "--no-rescue") as proxy:
        for task in range(20):
            proxy.send({"role": "user", "content": str(task)})
        for _ in range(presses - 1):
            proxy.process.terminate()
            time.sleep(0.3)
        printed = proxy.stop()

    assert "20  Attempts written with their raw tokens undecoded" in printed
    run = open_run(tmp_path)
    assert (len(list(run.attempts())), len(run.outcomes), len(run.notes)) == (20, 20, 1)


def test_what_does_not_fit_on_the_disk_is_counted_everywhere(server, tmp_path):
    small_files = ("sh", "-c", 'ulimit -f 200 && exec "$@"', "sh")
    with running(server, tmp_path, before=small_files) as proxy:
        for task in range(10):
            proxy.send({"role": "user", "content": random.Random(task).randbytes(30_000).hex()})
        printed = proxy.stop()

    kept = [attempt.exchange().request for attempt in open_run(tmp_path).attempts()]
    assert 0 < len(kept) < 10
    assert set(kept) < set(server.requests)
    assert printed.count("Recording failed") == 1
    assert f"The record lacks {10 - len(kept)} of 10 attempts." in printed
    assert f"could not record {10 - len(kept)} attempt(s)" in swarm("inspect", tmp_path).stdout


@pytest.mark.parametrize("ends_in_time", [True, False])
def test_sigterm_lets_a_running_reply_end_and_counts_its_failure(server, tmp_path, ends_in_time):
    first, *rest = chat_events("Hm.", raw="Hm.</think><|im_end|>")
    server.play(Answer([first, 1.5 if ends_in_time else 60, *rest]))
    with (
        running(server, tmp_path, "--drain", "30" if ends_in_time else "1") as proxy,
        ThreadPoolExecutor() as pool,
    ):
        reply = pool.submit(proxy.send, {"role": "user", "content": "Look."})
        while not (server.requests or reply.done()):
            time.sleep(0.01)
        printed = proxy.stop()

    assert f"The server failed {1 if ends_in_time else 0} of 1 request." in printed
    assert reply.exception() is None if ends_in_time else isinstance(reply.exception(), HTTPException | OSError)
    assert ("1 request(s) had not ended" in printed) != ends_in_time
    assert swarm_json("inspect", tmp_path)["symptoms"] == {"think_only" if ends_in_time else "ok": 1}


def test_a_killed_proxy_goes_on_in_its_folder(server, tmp_path):
    for starts in (1, 2):
        with running(server, tmp_path) as proxy:
            proxy.send({"role": "user", "content": f"Start {starts}"})
            while sum(file.read_bytes().count(b"\n") for file in tmp_path.rglob("attempts.jsonl")) < starts:
                time.sleep(0.01)
    assert swarm_json("inspect", tmp_path)["symptoms"] == {"ok": 2}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--keep failures", "--out"),
        ("--max-disk 1GB", "--out"),
        ("--out o --sample 0.5", "--keep failures"),
        ("--out o --keep failures --sample nan", "from 0 to 1"),
        ("--out o --max-disk 500", "Give a unit"),
        ("--out o --max-disk 1,5GB", "not a size"),
    ],
)
def test_storage_flags_that_make_no_sense_are_refused(server, tmp_path, flags, words):
    done = swarm("proxy", "--upstream", server.url, "--port", 0, *flags.split(), cwd=tmp_path, timeout=60)
    assert (done.returncode, words in done.stderr, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.parametrize(
    ("text", "size"), [("500MB", 5 * 10**8), ("2g", 2 * 10**9), (" 1.5 GiB", 3 * 2**29), ("20000", 20_000)]
)
def test_sizes_read_as_people_type_them(text, size):
    assert read_size(None, None, text) == size
