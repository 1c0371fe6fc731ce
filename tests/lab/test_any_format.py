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
from swarm.lab.choice import ModelChoice, choose_family
from swarm.lab.model import ScriptedModel
from swarm.lab.script import LabScript
from swarm.lab.solver import Call
from swarm.lab.templates import IN_MAKERS_SHAPE
from tests.lab.playing import play_task
from tests.lab.prompts import SCHEMA, history, render_template

every_format = pytest.mark.parametrize("name", sorted(FORMATS.keys() - IN_MAKERS_SHAPE.keys()))
words = st.text('abc é{}"\\\n', max_size=8)
values = st.recursive(st.booleans() | st.integers() | words, lambda inner: st.lists(inner, max_size=2), max_leaves=3)
arguments = st.dictionaries(st.text("abc_", min_size=1, max_size=5), values, max_size=3)


def family_of(name):
    return choose_family(ModelChoice(dialect=name, tool_parser="any", reasoning_parser="any"))


@every_format
@settings(max_examples=8)
@given(arguments=arguments)
def test_the_labs_template_writes_a_turn_as_the_model_does(name, arguments):
    family = family_of(name)
    answer = family.write_answer("", [Call("Read", arguments)], ["call00000"])
    assert family.think_close + answer in render_template(family.template, history("call00000", "Hm.", arguments))


@every_format
def test_the_model_reads_the_prompt_and_writes_a_call(name):
    family = family_of(name)
    prompt = render_template(family.template, history("call00000", arguments={"path": "a.py"}))
    transcript = family.read_prompt(prompt)
    assert transcript.tools == {"Read": SCHEMA}
    assert [(turn.role, turn.reasoning, turn.text, list(turn.calls)) for turn in transcript.turns[1:]] == [
        ("user", "", "Look around.", []),
        ("assistant", "I should look." * bool(family.think_close), "", [Call("Read", {"path": "a.py"})]),
        ("tool", "", "print(1)", []),
    ]
    said = OutputReader(family.format).read(ScriptedModel(family, LabScript(rate=1)).draw(prompt).text, prompt[-60:])
    assert [(call.name, json.loads(call.arguments)) for call in said.calls] == [("Read", {"path": "README.md"})]
    assert (bool(said.reasoning), said.text.strip()) == (bool(family.think_close), "")


@every_format
def test_the_model_does_not_think_where_the_prompt_has_closed_its_thinking(name):
    family = family_of(name)
    prompt = render_template(family.template, [{"role": "user", "content": "Hi."}], tools=[], enable_thinking=False)
    text = ScriptedModel(family, LabScript()).draw(prompt).text
    assert text.removeprefix(family.format.text.open).startswith("I looked around")


@every_format
def test_the_model_really_does_a_task(name):
    family, work = family_of(name), generate(1, 1)
    old, new = re.findall("`(.+?)`", task := work.tasks[0].prompt)
    summary, files = play_task(family, partial(render_template, family.template), work.files, task)
    assert summary.endswith("still use the old name: 0.")
    assert files == [text.replace(old, new) for text in work.files.values()]


def test_a_family_without_known_parsers_asks_for_them():
    with pytest.raises(UsageError, match="Give --tool-parser and --reasoning-parser"):
        choose_family(ModelChoice(dialect="gpt-oss"))


def test_what_runs_inside_vllm_needs_no_library_but_msgspec():
    program = "import sys; old = {*sys.modules}; import swarm.lab.playback; print(*{*sys.modules} - old)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    packages = {name.partition(".")[0] for name in loaded.split()} - sys.stdlib_module_names
    assert packages - {"typing_extensions"} == {"swarm", "replay_formats", "msgspec"}
