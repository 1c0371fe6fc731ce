"""The check on real vLLM. `benchmarks/check_accuracy.py` has every fault, and the repeats."""

import pytest

from swarm.check.checker import check_server
from swarm.formats import FORMATS, RawCall, write_turn
from swarm.lab.script import LabScript
from swarm.session import Target
from swarm.wire import Endpoint

pytestmark = pytest.mark.engine


async def checked(lab, out, model=None, **script):
    engine = lab(script=LabScript(step_ms=0, tokens_per_step=8, **script))
    return await check_server(Target(Endpoint(engine.url, None), model), out)


async def test_a_healthy_server_passes_every_line(lab, tmp_path):
    result = await checked(lab, tmp_path, behaviour="well-formed")
    assert [(line.name, bool(line.warning)) for line in result.checks if line.result != "pass"] == [
        ("broken_call", True)
    ]
    assert result.parser_advice is None
    server = result.server
    assert (server.engine, server.format, server.apis) == ("vLLM", "kimi-k2", ["chat", "responses", "messages"])


async def test_copied_ids_are_named(lab, tmp_path):
    result = await checked(lab, tmp_path, behaviour="copies-foreign-id", rate=1)
    # On a Responses stream vLLM itself hands out foreign ids.
    failing = ("sanitised_ids", "foreign_ids", "burst", "responses_api")
    assert {line.name: line.cause for line in result.failures} == dict.fromkeys(failing, "bad_call_id")


async def test_a_model_that_the_parsers_do_not_fit(lab, tmp_path):
    """The server parses Kimi K2, and the model writes as Qwen3. `benchmarks/parser_flags.py` follows the advice."""
    written = write_turn(
        FORMATS["qwen3"], "I will read it.", "", [RawCall(name="read_file", arguments='{"path": "a"}')]
    )
    advice = (await checked(lab, tmp_path, behaviour="literal", literal=(written,))).parser_advice
    assert advice.flags == ("--enable-auto-tool-choice", "--tool-call-parser", "hermes", "--reasoning-parser", "qwen3")
