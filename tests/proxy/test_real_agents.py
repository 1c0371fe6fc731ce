"""Real agents behind the default proxy. Each model is scripted, and asks for nothing outside a scratch folder."""

import asyncio
import json
import os
import subprocess
from functools import cache

import pytest

from swarm import Endpoint, ProxySettings, serve_proxy
from swarm.cache import cache_folder
from swarm.lab.script import LabScript
from tests.support.command import swarm_json
from tests.support.model_turns import MODEL, Turn

pytestmark = [pytest.mark.slow, pytest.mark.client]
QWEN_CODE = "@qwen-code/qwen-code@0.24.4"


@pytest.mark.engine
async def test_kimi_code_sees_no_stop_of_a_model_that_stops_at_random(lab, tmp_path):
    engine = lab(script=LabScript(behaviour="stops-at-random", rate=0.3, step_ms=0))
    async with serve_proxy(Endpoint(engine.url, None), ProxySettings(recover_tries=8)) as proxy:
        options = "--client", "kimi-code@0.39.0", "--agents", 3, "--endpoint", proxy.url, "--out", tmp_path / "run"
        summary = await asyncio.to_thread(swarm_json, "run", *options)
    assert (set(summary["symptoms"]), summary["agents"]["completed"]) == ({"ok"}, 3)
    assert proxy.counters["replies_recovered"]


@cache
def qwen_code():
    folder = cache_folder() / "clients" / QWEN_CODE.rpartition("/")[2]
    if not (program := folder / "node_modules/.bin/qwen").exists():
        subprocess.run(["npm", "install", "--silent", "--ignore-scripts", "--prefix", folder, QWEN_CODE], check=True)
    return program


def run_qwen_code(url, home):
    settings = {"privacy": {"usageStatisticsEnabled": False}, "general": {"enableAutoUpdate": False}}
    (home / ".qwen").mkdir(parents=True)
    (home / ".qwen/settings.json").write_text(json.dumps(settings))
    server = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none", "OPENAI_MODEL": MODEL}
    command = [qwen_code(), "--auth-type", "openai", "--approval-mode", "auto-edit", "Write hello.txt."]
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), **server}
    subprocess.run(command, env=environment, cwd=home, stdin=subprocess.DEVNULL, capture_output=True, timeout=240)


@pytest.mark.parametrize("fault", ["JSON in tags", "a call in the reasoning", "arguments encoded twice"])
async def test_qwen_code_finishes_only_behind_the_proxy(server, tmp_path, fault):
    def respond(body):
        arguments = {"file_path": str(home / "hello.txt"), "content": "Hello."}
        call = f"<tool_call>\n{json.dumps({'name': 'write_file', 'arguments': arguments})}\n</tool_call>"
        turns = {
            "JSON in tags": Turn("I will write it.", call),
            "a call in the reasoning": Turn(f"I will write it.\n{call}"),
            "arguments encoded twice": Turn(calls=(("write_file", json.dumps(json.dumps(arguments))),)),
        }
        is_done = not body.get("tools") or any(message["role"] == "tool" for message in body["messages"])
        return (Turn(text="Done.") if is_done else turns[fault]).answer("chat", body.get("stream"))

    server.respond, home = respond, tmp_path / "direct"
    await asyncio.to_thread(run_qwen_code, server.url, home)
    assert server.requests and not (home / "hello.txt").exists()
    home = tmp_path / "proxied"
    async with serve_proxy(Endpoint(server.url, None), ProxySettings()) as proxy:
        await asyncio.to_thread(run_qwen_code, proxy.url, home)
    assert (home / "hello.txt").read_text() == "Hello."
