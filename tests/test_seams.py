"""Each seam takes a toy as docs/contributing.md says: one new module, and its name in one list."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from swarm import judge_recording
from swarm.record import open_run
from tests.support.command import SWARM, swarm_json
from tests.support.server import MODEL, Answer, chat_events, event, json_answer, one_call_then_done

ROOT = Path(__file__).parents[1]
API, REPAIR = re.findall(r"```python\n(class .*?)```", (ROOT / "docs/contributing.md").read_text(), re.DOTALL)
SOURCE = """
class ToyTokens(TokenSource):
    engine = "Toy"

    async def version(self):
        return json_object(await self.client.fetch("/toy")).get("release")

    @classmethod
    def asking(cls, api, *arguments, **keywords):
        return {"toy_tokens": True}

    def token_ids(self, exchange, reply):
        return list(bytes.fromhex(exchange.response.partition(b'"toy": "')[2].partition(b'"')[0].decode()))

    async def decode(self, token_ids, model):
        return bytes(token_ids).decode()
"""
FORMAT = {
    "name": "toy",
    "origin": "shipped",
    "model_pattern": "toy",
    "thinking": {"open": "<muse>", "close": "</muse>", "prompt": "opens"},
    "calls": [{"call": "<do {name}>{arguments}</do>"}],
    "end_tokens": ["<|over|>"],
}
QUICK = ("--agents", 1, "--prefix-tokens", 500, "--attempts", 1, "--out", "run")


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """The environment of a copy of the source that has all the toys."""
    root = tmp_path_factory.mktemp("extended")
    for package in ("swarm", "replay_formats", "experiments", "analysis"):
        shutil.copytree(ROOT / package, root / package)

    def add(package, imports, code, member, list_start):
        (root / package / "toy.py").write_text(imports + code)
        listing = root / package / "__init__.py"
        text, count = re.subn(rf"^{list_start}", rf"\g<0>{member}, ", listing.read_text(), flags=re.MULTILINE)
        assert count == 1
        listing.write_text(f"from {package.replace('/', '.')}.toy import {member.removesuffix('()')}\n{text}")

    add("swarm/wire/apis", "from swarm.wire.apis.chat import ChatApi\n", API, "BetaApi()", r"APIS: .* in \(")
    add(
        "swarm/repairs",
        "from swarm.repairs.base import Repair\n",
        REPAIR,
        "CapTemperature()",
        r"REPAIRS: .* = \[",
    )
    imports = "from swarm.wire.documents import json_object\nfrom swarm.wire.token_sources.base import TokenSource\n"
    add("swarm/wire/token_sources", imports, SOURCE, "ToyTokens", r"TOKEN_SOURCES: .* = \[")
    (root / "swarm/formats/families/toy.json").write_text(json.dumps(FORMAT))
    return {"PYTHONPATH": str(root)}


def test_a_new_api_and_a_new_repair_work_through_the_proxy(extended, server, tmp_path):
    bodies = []
    server.routes["/v1/beta/chat"] = lambda body: bodies.append(body) or one_call_then_done(body)
    command = [*SWARM, "proxy", "--upstream", server.url, "--port", "0", "--cap"]
    with subprocess.Popen(command, env=os.environ | extended, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as proxy:
        try:
            url = proxy.stdout.readline().split()[2]
            options = "--endpoint", url, "--api", "beta", "--temperature", 1.5
            summary = swarm_json("run", *options, *QUICK, env=extended, cwd=tmp_path)
        finally:
            proxy.terminate()
        assert re.search(r"4 +Temperatures that were lowered", proxy.stdout.read())
    assert summary["symptoms"] == {"ok": 4}
    assert {(body["temperature"], body["model"]) for body in bodies} == {(1, MODEL)}


def test_a_new_engine_and_a_new_format_give_a_cause(extended, server, tmp_path):
    raw = 'Hm.</muse><do Glob>{"pattern": "*"}</do><|over|>'
    server.routes["/toy"] = lambda body: json_answer({"release": "7"})
    tokens = event({"model": "toy-9b", "choices": [], "toy": raw.encode().hex()})
    server.respond = lambda body: Answer([tokens] * body["toy_tokens"] + chat_events("Hm."))
    summary = swarm_json("run", "--endpoint", server.url, "--model", "toy-9b", *QUICK, env=extended, cwd=tmp_path)
    assert set(summary["causes"]) == {"parser_dropped"}
    recording = open_run(tmp_path / "run")
    assert recording.info.server_version == "7"
    assert {judged.attempt.generated for judged in judge_recording(recording)} == {raw}
