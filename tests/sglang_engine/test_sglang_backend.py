"""The lab on real SGLang, and the command line for GPUs, which no test can start."""

import json
import subprocess

import pytest

from swarm.engines import GpuEngine, LabEngine, start_engine
from swarm.engines.install import ensure_environment
from swarm.engines.sglang import SGLANG
from swarm.errors import UsageError
from swarm.lab.script import LabScript
from swarm.wire import Endpoint, sse
from swarm.wire.apis import CHAT
from swarm.wire.client import Client
from swarm.wire.documents import encode
from swarm.wire.token_sources import identify
from tests.sglang_engine.record_captures import examine, output_of, request_for
from tests.support.command import swarm, swarm_json

RELEASE = {"backend": "sglang", "version": SGLANG.default_version}
PARSE = """
import argparse, json, sys
from sglang.srt.server_args import ServerArgs

ServerArgs.add_cli_args(parser := argparse.ArgumentParser())
print(json.dumps(vars(parser.parse_args(sys.argv[1:])), default=str))
"""


@pytest.fixture(scope="module")
def sglang():
    with start_engine(LabEngine(**RELEASE, script=LabScript(rate=0.5, step_ms=0))) as engine:
        yield engine


def on_sglang(*marks):
    def mark(test):
        for each in (pytest.mark.engine, pytest.mark.xdist_group("sglang"), *marks):
            test = each(test)
        return test

    return mark


@on_sglang(pytest.mark.extended)
async def test_a_dictated_output_arrives_in_its_grouping_and_with_its_tokens(sglang):
    usage = {"include_usage": True, "continuous_usage_stats": True}
    words = request_for("kimi-k2", "a b c d e f g h i", (2, 1, 4, 2), stream=True, stream_options=usage)
    lost = request_for("kimi-k2", output_of("kimi-k2", "id-sanitised"), stream=True)
    async with Client(Endpoint(sglang.url, None)) as client:
        source, version = await identify(client)
        judged, prompt = await examine(source, lost), await source.render(CHAT, lost)
        events = [json.loads(each) for each in sse.payloads((await client.send("chat", encode(words))).response)[:-1]]
        load = SGLANG.read_load((await client.fetch(SGLANG.load_route)).response)

    assert (source.engine, version, sglang.version) == ("SGLang", RELEASE["version"], RELEASE["version"])
    assert (judged.verdict.symptom, judged.verdict.cause) == ("think_only", "bad_call_id")
    assert prompt == judged.attempt.reply.prompt_token_ids
    assert [e["usage"]["completion_tokens"] for e in events if e["choices"] and e.get("usage")][:4] == [2, 3, 7, 9]
    assert load[1] == 0


@on_sglang(pytest.mark.slow)
def test_run_and_check_prove_the_planted_cause(sglang, tmp_path):
    run = swarm_json("run", "--endpoint", sglang.url, "--agents", 2, "--ramp", 0, "--out", tmp_path / "run")
    planted = sum(each.fault == "bad_call_id" for each in sglang.lab.generations())
    check = swarm("check", sglang.url, "--out", tmp_path / "check")

    assert run["causes"]["bad_call_id"] == planted > 0
    assert not run["causes"].get("unknown")
    assert check.returncode == 3
    assert "SGLang" in check.stdout
    assert "The raw tokens hold a call" in check.stdout


@on_sglang(pytest.mark.slow)
def test_parity_finds_the_dropped_id_and_no_fault_in_plain_calls(sglang, tmp_path):
    cases = [word for name in ("one-call", "unicode", "id-sanitised") for word in ("--case", name)]
    matrix = swarm_json("parity", "--engine", sglang.url, *cases, "--sizes", 1, "--out", tmp_path)

    assert {(cell["case"], cell["status"]) for cell in matrix["cells"]} == {
        ("one-call", "pass"),
        ("unicode", "pass"),
        ("id-sanitised", "fail"),
    }


@on_sglang(pytest.mark.slow)
def test_sglang_reads_the_gpu_command_line_as_meant(tmp_path):
    spec = GpuEngine(**RELEASE, model="org/model", tensor_parallel=4, decode_context_parallel=2, pipeline_parallel=2)
    serve, *line = SGLANG.listening(SGLANG.gpu_command(spec, "01234567", tmp_path), 8001).arguments
    python = ensure_environment(spec.version, backend=SGLANG).python
    variables = SGLANG.lab_command(LabEngine(**RELEASE), tmp_path).environment

    done = subprocess.run([python, "-c", PARSE, *line], env=variables, cwd=tmp_path, capture_output=True, check=True)

    read = json.loads(done.stdout.splitlines()[-1])
    meant = {"model_path": "org/model", "tp_size": 4, "dcp_size": 2, "pp_size": 2, "host": "127.0.0.1", "port": 8001}
    assert (serve, {name: read[name] for name in meant}) == ("serve", meant)


def test_what_the_backend_cannot_do_is_refused(tmp_path):
    with pytest.raises(UsageError, match="no tensor parallelism"):
        SGLANG.lab_command(LabEngine(**RELEASE, tensor_parallel=2), tmp_path)
    with pytest.raises(UsageError, match="one machine only"):
        SGLANG.gpu_command(GpuEngine(**RELEASE, model="m", tensor_parallel=2, nodes=2), "0", tmp_path)
    with pytest.raises(ValueError, match="flags are recorded"):
        LabEngine(**RELEASE, flags=("--api-key=secret",))


@pytest.mark.parametrize("answer", [b"", b"vllm:num_requests_running 1", b"[]", b'{"loads": [{}]}'])
def test_another_servers_answer_is_no_load(answer):
    assert SGLANG.read_load(answer) is None
