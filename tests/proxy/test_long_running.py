"""A proxy's folder under sampling, a size limit, restarts and a load balancer."""

import random

import pytest

from swarm.record import open_run
from swarm.repairs.settings import ProxySettings
from tests.support.command import swarm, swarm_json
from tests.support.server import MODEL, chat_answer

HEALTHY = chat_answer(text="Done.", raw="</think>Done.<|im_end|>")
STOPPED = chat_answer("Hm.", raw="Hm.</think><|im_end|>")


def task(text, *later):
    return {"model": MODEL, "stream": True, "messages": [{"role": "user", "content": text}, *later]}


def stops_when_told(body):
    return STOPPED if body["messages"][0]["content"].startswith("Stop") else HEALTHY


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize(
    ("keep", "sample", "only_counted"), [("all", 0, 0), ("failures", 0, 32), ("failures", 0.25, 24), ("none", 0, 40)]
)
async def test_rates_do_not_depend_on_what_is_kept(server, proxied, tmp_path, keep, sample, only_counted):
    server.respond = stops_when_told
    async with proxied(ProxySettings(recover=False, keep=keep, sample=sample), tmp_path) as (proxy, send):
        for number in range(40):
            await send(task(f"{'Go' if number % 5 else 'Stop'} {number}"))

    summary = swarm_json("inspect", tmp_path)
    assert (summary["symptoms"], summary["main_cause"]) == ({"ok": 32, "think_only": 8}, "eos_after_think")
    assert proxy.counters["attempts_only_counted"] == only_counted
    assert ((tmp_path / "parts.bin").stat().st_size == 0) == (keep == "none")


async def test_the_folder_keeps_within_its_size_across_restarts_and_holds_the_latest(server, proxied, tmp_path):
    server.respond, noise, limit = stops_when_told, random.Random(0), 200_000
    for start in (0, 100):
        async with proxied(ProxySettings(recover=False, max_disk_bytes=limit), tmp_path) as (_, send):
            for number in range(start, start + 100):
                await send(task(f"{'Go' if number % 5 else 'Stop'} {number} {noise.randbytes(5000).hex()}"))
        assert limit / 2 < size_of(tmp_path) <= limit

    run = open_run(tmp_path)
    requests = [attempt.exchange().request for attempt in run.attempts()]
    numbers = sorted(int(request.split(b'"content":')[1].split()[1]) for request in requests)
    assert numbers == list(range(200 - len(numbers), 200))
    assert any(str(200 - len(numbers)) in note for note in run.notes)


async def test_a_request_too_large_for_the_folder_is_counted(server, proxied, tmp_path):
    server.play(STOPPED)
    async with proxied(ProxySettings(recover=False, max_disk_bytes=50_000), tmp_path) as (_, send):
        await send(task("Small"))
        await send(task(random.Random(0).randbytes(60_000).hex()))
    assert size_of(tmp_path) <= 50_000
    assert swarm_json("inspect", tmp_path)["symptoms"] == {"think_only": 2}


@pytest.mark.parametrize("second", ["a", "b"], ids=["a restart", "a second proxy"])
async def test_a_retry_is_followed_from_one_proxy_to_the_next(server, proxied, tmp_path, second):
    server.play(STOPPED, HEALTHY)
    for folder in ("a", second):
        async with proxied(ProxySettings(recover=False, keep="failures", sample=0), tmp_path / folder) as (_, send):
            await send(task("Look."))

    summary = swarm_json("inspect", tmp_path)
    assert (summary["attempts"], summary["first_attempts"]["requests"]) == (2, 1)
    assert summary["agents"] == {"completed": 1, "failed": 0}


async def test_an_agent_that_starts_others_is_a_lead(server, proxied, tmp_path):
    server.play(chat_answer(calls=[("functions.AgentSwarm:0", "AgentSwarm", "{}")]), HEALTHY)
    async with proxied(out=tmp_path) as (_, send):
        for text in ("Share out the work.", "Part 1.", "Part 2."):
            await send(task(text))
    assert sorted(outcome.lead for outcome in open_run(tmp_path).outcomes) == [False, False, True]
    assert "Agents lost: 0 of 2" in swarm("inspect", tmp_path).stdout


async def test_the_report_says_what_ran_but_not_where(server, proxied, tmp_path):
    server.play(STOPPED)
    async with proxied(ProxySettings(recover=False, keep="failures"), tmp_path) as (_, send):
        await send(task("Look."))
    assert swarm("report", tmp_path).returncode == 0

    section = (tmp_path / "findings.md").read_text().partition("What really ran")[2]
    assert all(fact in section for fact in ("Repairs turned on", "failures", "0.0-test"))
    assert str(server.port) not in section
