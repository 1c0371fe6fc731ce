import json
import subprocess
import sys

import pytest

from swarm.repairs import kimi_ids
from swarm.repairs.drop_ins import write_fix
from tests.support.command import swarm

BODY = json.dumps({"messages": [{"tool_calls": [{"id": "functions_Read_0", "function": {"name": "Read"}}]}]}).encode()
LEFT = {"type": "http.disconnect"}


async def through_middleware(path, pieces):
    """The headers and the messages that the application behind the middleware gets, until the client leaves."""
    incoming = [{"type": "http.request", "body": piece, "more_body": True} for piece in pieces]
    incoming[-1]["more_body"] = False
    seen = {"messages": []}

    async def receive():
        return incoming.pop(0) if incoming else LEFT

    async def application(scope, receive, send):
        seen["headers"] = dict(scope["headers"])
        while (message := await receive()) != LEFT:
            seen["messages"].append(message)

    scope = {"type": "http", "method": "POST", "path": path, "headers": [(b"transfer-encoding", b"chunked")]}
    await kimi_ids.RestoreIds(application)(scope, receive, None)
    return seen["headers"], b"".join(message["body"] for message in seen["messages"])


async def test_the_middleware_restores_ids_in_a_body_that_comes_in_pieces():
    headers, body = await through_middleware("/root/v1/chat/completions", [BODY[:9], BODY[9:]])
    assert body == BODY.replace(b"functions_Read_0", b"functions.Read:0")
    assert headers == {b"content-length": b"%d" % len(body)}


@pytest.mark.parametrize(
    ("path", "pieces"),
    [
        pytest.param("/v1/embeddings", [BODY], id="another route"),
        pytest.param("/v1/responses", [b'{"input": \xff'], id="not JSON"),
        pytest.param("/v1/responses", [b'{ "input" :  "Hi" }'], id="nothing to restore"),
        pytest.param("/v1/chat/completions", [b" " * (kimi_ids.MAX_BODY_BYTES + 1), BODY], id="too large"),
    ],
)
async def test_the_middleware_leaves_other_bodies_alone(path, pieces):
    unchanged = (await through_middleware(path, pieces))[1] == b"".join(pieces)
    assert unchanged


def test_the_middleware_loads_with_only_the_standard_library(tmp_path):
    fix = write_fix("middleware", tmp_path)
    module, name = fix.arguments[1].split(".")
    environment = fix.environment({"PYTHONPATH": "kept"})
    subprocess.run([sys.executable, "-S", "-c", f"from {module} import {name}"], env=environment, check=True)
    assert environment["PYTHONPATH"].endswith(":kept")


def test_the_command_writes_one_file_and_keeps_an_edited_one(tmp_path):
    folder = tmp_path / "my fixes"
    printed = swarm("fix", "--out", folder).stdout
    assert f"PYTHONPATH='{folder}'" in printed
    assert "--middleware kimi_ids.RestoreIds" in printed
    (written,) = folder.iterdir()

    written.write_text("edited")
    refused = swarm("fix", "--out", folder)
    assert (refused.returncode, written.read_text()) == (1, "edited")
    assert "--force" in refused.stderr
