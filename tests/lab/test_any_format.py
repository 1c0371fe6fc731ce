"""The lab plays a family from its `Format` alone."""

import json
import re
import subprocess
import sys
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swarm.agents.tasks import generate
from swarm.errors import UsageError
from swarm.formats import FORMATS, OutputReader
from swarm.lab.choice import ModelChoice, choose_dialect
from swarm.lab.dialects import DIALECTS
from swarm.lab.model import ScriptedModel
from swarm.lab.script import LabScript
from swarm.lab.solver import Call
from tests.lab.playing import play_task
from tests.lab.prompts import SCHEMA, history, render_template

every_format = pytest.mark.parametrize("name", sorted(FORMATS.keys() - DIALECTS.keys()))
words = st.text('abc é{}"\\\n', max_size=8)
values = st.recursive(st.booleans() | st.integers() | words, lambda inner: st.lists(inner, max_size=2), max_leaves=3)
arguments = st.dictionaries(st.text("abc_", min_size=1, max_size=5), values, max_size=3)


def dialect_of(name):
    return choose_dialect(ModelChoice(dialect=name, tool_parser="any", reasoning_parser="any"))


@every_format
@settings(max_examples=8)
@given(arguments=arguments)
def test_the_labs_template_writes_a_turn_as_the_model_does(name, arguments):
    dialect = dialect_of(name)
    answer = dialect.write_answer("", [Call("Read", arguments)], ["call00000"])
    assert dialect.think_close + answer in render_template(dialect.template, history("call00000", "Hm.", arguments))


@every_format
def test_the_model_reads_the_prompt_and_writes_a_call(name):
    dialect = dialect_of(name)
    prompt = render_template(dialect.template, history("call00000", arguments={"path": "a.py"}))
    transcript = dialect.read_prompt(prompt)
    assert transcript.tools == {"Read": SCHEMA}
    assert [(turn.role, turn.reasoning, turn.text, list(turn.calls)) for turn in transcript.turns[1:]] == [
        ("user", "", "Look around.", []),
        ("assistant", "I should look." * bool(dialect.think_close), "", [Call("Read", {"path": "a.py"})]),
        ("tool", "", "print(1)", []),
    ]
    said = OutputReader(dialect.format).read(ScriptedModel(dialect, LabScript(rate=1)).draw(prompt).text, prompt[-60:])
    assert [(call.name, json.loads(call.arguments)) for call in said.calls] == [("Read", {"path": "README.md"})]
    assert (bool(said.reasoning), said.text.strip()) == (bool(dialect.think_close), "")


@every_format
def test_the_model_does_not_think_where_the_prompt_has_closed_its_thinking(name):
    dialect = dialect_of(name)
    prompt = render_template(dialect.template, [{"role": "user", "content": "Hi."}], tools=[], enable_thinking=False)
    text = ScriptedModel(dialect, LabScript()).draw(prompt).text
    assert text.removeprefix(dialect.format.text.open).startswith("I looked around")


@every_format
def test_the_model_really_does_a_task(name):
    dialect, work = dialect_of(name), generate(1, 1)
    old, new = re.findall("`(.+?)`", task := work.tasks[0].prompt)
    summary, files = play_task(dialect, partial(render_template, dialect.template), work.files, task)
    assert summary.endswith("still use the old name: 0.")
    assert files == [text.replace(old, new) for text in work.files.values()]


def test_a_family_without_known_parsers_asks_for_them():
    with pytest.raises(UsageError, match="Give --tool-parser and --reasoning-parser"):
        choose_dialect(ModelChoice(dialect="gpt-oss"))


def test_what_runs_inside_vllm_needs_no_library_but_msgspec():
    program = "import sys; old = {*sys.modules}; import swarm.lab.playback; print(*{*sys.modules} - old)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    packages = {name.partition(".")[0] for name in loaded.split()} - sys.stdlib_module_names
    assert packages - {"typing_extensions"} == {"swarm", "replay_formats", "msgspec"}
