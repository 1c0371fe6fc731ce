"""The lab serves a model's own template, and plays the format that is learned from it."""

import json
from pathlib import Path

import msgspec
import pytest

from experiments.plans.plan import load_plan
from swarm.formats import FORMATS, FormatRefused
from swarm.lab.choice import ModelChoice, choose_family
from swarm.lab.solver import Call
from swarm.lab.templates import IN_MAKERS_SHAPE
from swarm.lab.vocabulary import build_vocabulary
from tests.lab.prompts import history, render_template
from tests.support.command import swarm, swarm_json

TEMPLATE = Path(__file__).with_name("made_up.jinja")
PLUGIN = """
from vllm.tool_parsers import ToolParserManager
from vllm.tool_parsers.hermes_tool_parser import Hermes2ProToolParser

@ToolParserManager.register_module("forgetful")
class Forgetful(Hermes2ProToolParser):
    def extract_tool_calls(self, model_output, request):
        found = super().extract_tool_calls(model_output, request)
        del found.tool_calls[1:]
        return found
"""


def test_its_prompts_are_read_and_its_parsers_are_those_of_the_family_that_writes_the_same():
    family = choose_family(ModelChoice(chat_template=str(TEMPLATE)))
    assert (family.tool_parser, family.reasoning_parser, family.thinking_switch) == ("hermes", "qwen3", "thinking")
    messages = history("call_8f2c", arguments={"path": "a.py"})
    messages[-1]["content"] = 'say "a"\nthen b'
    transcript = family.read_prompt(render_template(family.template, messages, thinking=True))
    assert (list(transcript.tools), transcript.begun) == (["Read"], "")
    assert [(turn.role, turn.reasoning, turn.text, list(turn.calls)) for turn in transcript.turns[1:]] == [
        ("user", "", "Look around.", []),
        ("assistant", "I should look.", "", [Call("Read", {"path": "a.py"})]),
        ("tool", "", 'say "a"\nthen b', []),
    ]
    assert family.read_prompt(render_template(family.template, messages)).begun == "</think>"


def test_a_template_that_hides_the_tools_gives_way_to_the_labs_and_says_so(tmp_path):
    (file := tmp_path / "toolless.jinja").write_text(TEMPLATE.read_text().replace("if tools", "if false"))
    family = choose_family(ModelChoice(chat_template=str(file)))
    assert (family.format.end_token(), family.template_origin) == ("<|over|>", "the lab's")
    assert "cannot read this template" in family.notes[0]


def test_a_tokenizer_without_a_template_lends_its_vocabulary_to_kimi_k2(tmp_path):
    (tmp_path / "tokenizer.json").write_text(json.dumps(build_vocabulary(IN_MAKERS_SHAPE["qwen3"]).document))
    assert choose_family(ModelChoice(tokenizer=str(tmp_path))).name == "kimi-k2"


def test_a_template_without_calls_borrows_those_of_the_named_parsers_family(tmp_path):
    (file := tmp_path / "callless.jinja").write_text(TEMPLATE.read_text().replace("turn.tool_calls or ", ""))
    with pytest.raises(FormatRefused, match="Give the --tool-parser"):
        choose_family(ModelChoice(chat_template=str(file)))
    family = choose_family(ModelChoice(chat_template=str(file), tool_parser="glm47"))
    assert family.write_answer("", [Call("List", {})], [""]) == "<tool_call>List</tool_call>"


def test_a_plan_varies_the_family_and_its_parser(tmp_path):
    (tmp_path / "mine.json").write_bytes(msgspec.json.encode(msgspec.structs.replace(FORMATS["glm"], name="mine")))
    (tmp_path / "plan.toml").write_text(
        '[factors]\ndialect = ["default", "gemma4"]\nformat = ["default", "mine.json"]\ntool_parser = ["default", "x"]'
    )
    arms = load_plan(str(tmp_path / "plan.toml")).arms
    assert [arm.model.removeprefix("swarm-lab/") for arm in arms] == ["kimi-k2", "gemma4", "mine", "kimi-k2"]
    assert len({arm.server for arm in arms}) == 4


@pytest.mark.engine
@pytest.mark.slow
@pytest.mark.parametrize("family", [("--dialect", "glm"), ("--dialect", "gemma4"), ("--chat-template", TEMPLATE)])
def test_agents_finish_their_tasks(family, tmp_path):
    settings = ("--agents", 4, "--prefix-tokens", 0, "--step-ms", 0, "--ramp", 0)
    result = swarm_json("run", "--engine", "0.36.0", *family, *settings, cwd=tmp_path, timeout=900)
    assert result["agents"] == {"completed": 4, "failed": 0}
    assert result["symptoms"] == {"ok": result["attempts"]}
    assert result["attempts"] > 16


@pytest.mark.engine
@pytest.mark.slow
def test_parity_catches_a_plugins_fault_in_a_learned_format(tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    parser = ("--parser-plugin", "plugin.py", "--tool-parser", "forgetful")
    cases = ("--case", "one-call", "--case", "parallel-calls", "--api", "chat", "--sizes", 1)
    done = swarm("parity", "--chat-template", TEMPLATE, *parser, *cases, "--gate", "--json", cwd=tmp_path, timeout=900)
    assert done.returncode == 3, done.stderr
    assert [cell["unary"] for cell in json.loads(done.stdout)["cells"]] == ["ok", "lost_call"]
