"""Every command that the product prints is read by a shell and then by the real click commands."""

import ast
import importlib
import json
import re
import shlex
import subprocess
from pathlib import Path

import click
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analysis.provenance import repeat_command
from swarm.agents.settings import RunSettings
from swarm.cli.group import swarm
from swarm.cli.lab_options import lab_options
from swarm.cli.options import take_run_settings
from swarm.engines import GpuEngine, LabEngine
from swarm.flags import as_flags, lab_settings
from swarm.lab.script import BEHAVIOURS, LabScript
from swarm.record import RunInfo
from tests.support.command import swarm as run_swarm
from tests.support.server import chat_answer

ROOT = Path(__file__).parents[1]
NAMES = [name for name in swarm.list_commands(None) if (ROOT / "swarm" / "cli" / f"{name}.py").exists()]
COMMAND = rf"swarm (?:{'|'.join(NAMES)})\b"


def shell_words(line):
    done = subprocess.run(["bash", "-c", 'swarm() { printf "%s\\0" "$@"; }; ' + line], capture_output=True, check=True)
    return done.stdout.decode().split("\0")[:-1]


def find_command(words):
    command = swarm
    while isinstance(command, click.Group) and words:
        command, words = command.get_command(None, words[0]), words[1:]
    return command, words


def parse(line):
    command, words = find_command(shell_words(line))
    return command.make_context("swarm", words).params


def lab_of(given):
    """The engine that `swarm run` or `swarm lab serve` starts for these parameters."""
    own = {name: value for name, value in given.items() if name.startswith("lab_")}
    model = {name: given.get(name) for name in ("dialect", "tokenizer", "format", "chat_template")}
    return lab_options(lambda lab: lab.spec(**model))(**own)


texts = st.text("a -'\"\\\n\r\t$!é<", max_size=8)
run_settings = st.builds(
    RunSettings,
    agents=st.integers(1, 99),
    ramp=st.none() | st.floats(0, 9),
    seed=st.integers(-9, 9),
    ids=st.sampled_from([None, "kimi"]),
    stream=st.booleans(),
    nudge=st.booleans(),
    effort=st.none() | texts,
    extra_body=st.dictionaries(texts, st.none() | st.lists(texts, max_size=2), max_size=2),
)
script_fields = {
    "rate": st.floats(0, 1),
    "seed": st.integers(-9, 2**48),
    "step_ms": st.floats(0, 50),
    "tokens_per_step": st.integers(1, 9),
    "lockstep": st.booleans(),
}
labs = st.builds(
    LabEngine,
    version=st.sampled_from(["0.19.1", "0.28.0"]),
    dialect=st.sampled_from(["kimi-k2", "qwen3"]),
    tensor_parallel=st.integers(1, 2),
    flags=st.lists(texts, max_size=2).map(tuple),
    fixes=st.sampled_from([(), ("middleware", "k3-parser")]),
    script=st.builds(LabScript, behaviour=st.sampled_from(sorted({*BEHAVIOURS} - {"literal"})), **script_fields)
    | st.builds(LabScript, behaviour=st.just("literal"), literal=st.tuples(texts, texts), **script_fields),
)


@settings(max_examples=40)
@given(run_settings, labs)
def test_a_runs_settings_and_its_lab_survive_the_round_trip(run, lab):
    recorded = json.loads(msgspec.json.encode({"settings": run, "engine": lab}))
    given = parse(repeat_command(RunInfo(**recorded), Path()))
    assert lab_of(given) == lab
    assert take_run_settings(given) == msgspec.structs.replace(run, dialect=lab.dialect)

    serve, words = find_command(["lab", "serve", *as_flags(lab_settings(recorded["engine"]))])
    assert lab_of(serve.make_context("serve", words).params) == lab


def test_a_run_on_gpus_is_not_repeated_in_the_lab():
    engine = msgspec.to_builtins(GpuEngine(model="org/model"))
    info = RunInfo(model="org/model", settings={"agents": 2}, engine=engine)
    assert repeat_command(info, Path()) == "swarm run --endpoint http://localhost:8000 --model org/model --agents 2"


def test_the_next_steps_of_a_run(server, tmp_path, monkeypatch):
    server.respond = lambda body: chat_answer("Hm.", "" if len(server.requests) % 2 else "Done.")
    run = ("run", "--endpoint", server.url, "--agents", 2, "--backoff-scale", 0, "--out", "a run")
    printed = "".join(run_swarm(*words, cwd=tmp_path).stdout for words in (run, ("inspect", "a run")))
    lines = re.findall(rf"^ +({COMMAND}.*)", printed, re.MULTILINE)
    assert {line.split()[1] for line in lines} >= {"isolate", "inspect", "report"}
    monkeypatch.chdir(tmp_path)
    for line in lines:
        parse(line)


def source_texts(path):
    """Each string of a module. In an f-string, its constants are filled in and any other value is 1."""
    tree = ast.parse(path.read_text("utf-8"))
    joined = [node for node in ast.walk(tree) if isinstance(node, ast.JoinedStr)]
    parts = {id(part) for node in joined for part in node.values}

    def spelled(part):
        if isinstance(part, ast.Constant):
            return part.value
        if isinstance(part.value, ast.Name) and part.value.id.isupper() and ".plugin." not in module:
            return str(getattr(importlib.import_module(module), part.value.id, 1))
        return "1"

    module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
    yield from ("".join(map(spelled, node.values)) for node in joined)
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in parts:
            yield node.value


def commands_in_source():
    for path in (path for package in ("swarm", "analysis", "experiments") for path in (ROOT / package).rglob("*.py")):
        for text in source_texts(path):
            for found in re.findall(rf"`({COMMAND}[^`]*)`|(?:^ *|: )({COMMAND}(?: .*)?)$", text, re.MULTILINE):
                yield "".join(found)


def test_every_command_in_a_remedy_or_a_message_has_real_flags_and_choices():
    lines = set(commands_in_source())
    assert {"swarm proxy --upstream URL --port 8001 --no-repairs --out recording", "swarm fix"} <= lines
    for line in lines:
        # `--1` stands for a flag whose name is filled in at run time.
        command, words = find_command([word for word in shlex.split(line, comments=True)[1:] if word != "--1"])
        context = click.Context(command, help_option_names=["-h", "--help"])
        try:
            values, _, _ = command.make_parser(context).parse_args(words)
        except click.BadOptionUsage:  # a sentence may name a flag without its value
            continue
        except click.UsageError as error:
            pytest.fail(f"{line}: {error}")
        for parameter in command.params:
            if isinstance(parameter.type, click.Choice) and isinstance(value := values.get(parameter.name), str):
                assert value in parameter.type.choices or value.isupper() or value == "1", line
