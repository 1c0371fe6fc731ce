import json

import pytest
from msgspec.structs import replace

from benchmarks.templates.corpus import real_templates
from benchmarks.templates.measure import measure
from benchmarks.templates.unseen import random_turns, read_back
from swarm.errors import UsageError
from swarm.formats import FORMATS, FormatRefused, reader_of
from swarm.formats.jinja import renderer
from swarm.formats.server import learn_from_server
from swarm.formats.sources import find_format, format_from
from swarm.formats.tokenizer import load_decoder
from swarm.wire import Endpoint
from swarm.wire.client import Client
from swarm.wire.token_sources.vllm import VllmTokens
from tests.formats.templates import ACME, JSON_CALL, template
from tests.support.command import swarm, swarm_json


def test_a_format_is_learned_saved_edited_and_passed_back(tmp_path):
    (tmp_path / "acme.jinja").write_text(ACME)
    document = swarm_json("format", tmp_path / "acme.jinja")
    assert (document["name"], document["origin"]) == ("acme", "learned")
    document["calls"][0]["call"] = "<do>{name} {arguments}</do>"
    # As PowerShell saves it.
    (tmp_path / "acme.json").write_text(json.dumps(document), encoding="utf-16")
    format = find_format(format_file=str(tmp_path / "acme.json"))
    assert format.origin == "given"
    assert reader_of(format).read("<do>Read {}</do><|done|>").calls[0].name == "Read"
    assert '<ponder>REASONING</ponder>TEXT<do>search {"query"' in swarm("format", tmp_path / "acme.json").stdout


def test_a_models_folder_gives_the_template_for_tools_and_its_end_tokens(tmp_path):
    templates = {"default": "Hello", "tool_use": template(JSON_CALL, end="{{ eos_token }}")}
    config = {
        "chat_template": [{"name": name, "template": text} for name, text in templates.items()],
        "eos_token": {"content": "<|fin|>"},
        "added_tokens_decoder": {"7": {"content": "<|stop|>"}},
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [7, 8]}')
    format = find_format(tokenizer=str(tmp_path))
    assert (format.end_tokens, format.notes) == (("<|fin|>", "<|stop|>"), ())


def test_an_end_token_that_the_template_does_not_show_is_said_to_be_assumed(tmp_path):
    (tmp_path / "a.jinja").write_text(template(JSON_CALL, end="{{ eos_token }}"))
    assert "taken to be `</s>`" in find_format(chat_template=str(tmp_path / "a.jinja")).notes[0]


def test_a_tokenizer_serves_without_a_template_but_a_template_must_work(tmp_path):
    assert find_format() is None
    assert find_format(tokenizer=str(tmp_path)) is None
    assert find_format(format_file="glm", tokenizer=str(tmp_path)) is FORMATS["glm"]
    (tmp_path / "empty.jinja").touch()
    with pytest.raises(FormatRefused, match="holds no chat template"):
        find_format(chat_template=str(tmp_path / "empty.jinja"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"end_token": "x"}, "Did you mean `end_tokens`"),
        ({"end_tokens": []}, "at least one token"),
        ({"thinking": {"open": "<t>", "close": "</t>", "prompt": "open"}}, "Did you mean `opens`"),
        ({"calls": [{"call": "<do>{name}</do>"}]}, r"needs the slot `\{arguments\}` once.*calls\[0\]"),
        ({"calls": [{"call": "<do>{id}{arguments}"}]}, r"needs `\{name\}`"),
        ({"calls": [{"call": "<do>{name} {arguments}", "argument": "{key}={value}"}]}, "that ends it"),
        ({"calls": [{"call": "<do>{arguments} for {name}</do>"}]}, "before `{arguments}`"),
    ],
)
def test_a_mistake_in_a_saved_format_is_named(tmp_path, change, message):
    (tmp_path / "a.json").write_text(json.dumps({"name": "a", "end_tokens": ["<e>"]} | change))
    with pytest.raises(UsageError, match=message):
        format_from(str(tmp_path / "a.json"))


@pytest.mark.parametrize(
    ("source", "message"),
    [("qwen35", "Did you mean `qwen3.5`"), ("models/missing", "is no file"), ("models/a.json", "line 1 column 2")],
)
def test_a_wrong_source_is_named(tmp_path, monkeypatch, source, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    (tmp_path / "models/a.json").write_text("{,}")
    with pytest.raises(UsageError, match=message):
        format_from(source)


async def test_a_server_that_cannot_render_is_refused(server):
    async with Client(Endpoint(server.url)) as client:
        with pytest.raises(FormatRefused, match="/tokenize"):
            await learn_from_server(VllmTokens(client), "any")


@pytest.mark.engine
def test_real_vllm_shows_its_format(lab, tmp_path):
    (tmp_path / "served.json").write_text(json.dumps(swarm_json("format", lab().url)))
    format, kimi = format_from(str(tmp_path / "served.json")), FORMATS["kimi-k2"]
    assert replace(kimi, name=format.name, origin="given", markers=(), model_pattern="", signature=()) == format
    bad_id = "Hm.</think><|tool_call_begin|>functions_Read_0<|tool_call_argument_begin|>{}<|tool_call_end|>"
    assert reader_of(format).read(bad_id).calls[0].bad_id


@pytest.mark.slow
def test_a_hugging_face_id_gives_a_format_and_a_decoder():
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    assert find_format(tokenizer=model).end_token() == load_decoder(model)([2]) == "<|im_end|>"


@pytest.mark.slow
def test_nine_in_ten_real_templates_read_back_and_none_is_wrong():
    results = [measure(template, random_turns(2, 20)) for template in real_templates()]
    assert [result.name for result in results if result.outcome not in ("exact", "refused")] == []
    exact = [result.outcome == "exact" for result in results if result.renders_calls]
    assert sum(exact) >= 0.9 * len(exact) > 50


REAL_TEMPLATES = {
    "deepseek-r1": "llama-cpp-deepseek-r1",
    "deepseek-v3": "llama-cpp-deepseek-r1",
    "deepseek-v3.1": "deepseek-ai-DeepSeek-V3.1",
    "deepseek-v3.2": "deepseek-ai-DeepSeek-V3.2",
    "deepseek-v4": "deepseek-ai-DeepSeek-V4",
    "gemma4": "google-gemma-4-31B-it",
    "glm": "GLM-4.7-Flash",
    "glm-4.5": "GLM-4.6",
    "gpt-oss": "openai-gpt-oss-120b",
    "kimi-k2": "Kimi-K2-Thinking",
    "kimi-k3": "Kimi-K3",
    "llama3": "meta-llama-Llama-3.3-70B-Instruct",
    "minimax-m2": "MiniMax-M2",
    "minimax-m3": "MiniMax-M3",
    "mistral": "mistralai-Ministral-3-14B-Reasoning-2512",
    "qwen3": "Qwen-Qwen3-0.6B",
    "qwen3-coder": "Qwen3-Coder",
    "qwen3-instruct": "Qwen-Qwen2.5-7B-Instruct",
    "qwen3.5": "Qwen3.5-4B",
}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "stem"), REAL_TEMPLATES.items())
def test_a_shipped_format_reads_what_its_models_template_renders(name, stem):
    text = next(file for file in real_templates() if file.stem == stem).read_text(encoding="utf-8")
    render = renderer(text, {"bos_token": "<s>", "eos_token": "</s>"})
    readings = list(filter(None, (read_back(FORMATS[name], render, turn) for turn in random_turns(3, 30))))
    assert len(readings) > 15
    assert [output for output, is_exact in readings if not is_exact] == []


def test_the_command_names_a_server_that_cannot_render(server):
    done = swarm("format", server.url)
    assert (done.returncode, "/tokenize" in done.stderr) == (1, True)
