"""A server whose parsers do not fit its model is told the flags that do."""

import json

import pytest
from msgspec.structs import replace

from swarm.diagnose import JudgedAttempt, judge_attempt
from swarm.engines.parser_advice import parser_advice
from swarm.formats import FORMATS, CallForm, RawCall, write_turn
from swarm.lab.parsers import PARSERS
from swarm.record import Attempt
from swarm.wire import ReceivedCall, Reply, RequestTerms
from tests.support.server import error_answer, json_answer

CALL = RawCall(name="read_file", arguments='{"path": "notes/first.txt"}')
TERMS = RequestTerms(tools={"read_file": {"type": "object", "properties": {"path": {"type": "string"}}}})
KIMI_FLAGS = "--enable-auto-tool-choice --tool-call-parser kimi_k2 --reasoning-parser kimi_k2"


def judged(format=None, model="my-model", **reply):
    attempt = Attempt(reply=Reply(model=model, finish_reason="stop", **reply), terms=TERMS)
    return JudgedAttempt(attempt, judge_attempt(attempt, format))


def unparsed(format, known=None, model="my-model"):
    """Two replies of a server that has no parsers, and gives no raw tokens."""
    text = write_turn(format, "I should read it." if format.thinking else "", "", [CALL])
    return [judged(known, model, text=text)] * 2


def parsers_in(advice):
    flags = [flag for flag in advice.flags if flag != "--enable-auto-tool-choice"]
    return (*flags[1::2], "")[:2]


@pytest.mark.parametrize("engine", PARSERS)
@pytest.mark.parametrize("name", FORMATS)
def test_each_shipped_family_gets_its_own_parsers(name, engine):
    advice = parser_advice(unparsed(FORMATS[name], FORMATS[name]), FORMATS[name], engine, "0.36.0")
    assert parsers_in(advice) == PARSERS[engine][name]
    assert ("--enable-auto-tool-choice" in advice.flags) is (engine == "vLLM")


@pytest.mark.parametrize("name", FORMATS)
def test_the_text_alone_names_the_tool_parser(name):
    assert parsers_in(parser_advice(unparsed(FORMATS[name]), None, "vLLM", "0.36.0"))[0] == PARSERS["vLLM"][name].tool


def test_what_the_model_writes_counts_for_more_than_its_name():
    replies = unparsed(FORMATS["qwen3.5"], FORMATS["qwen3"], "Qwen/Qwen3-Next")
    assert parsers_in(parser_advice(replies, FORMATS["qwen3"], "vLLM", "0.28.0")) == ("qwen3_coder", "qwen3")


@pytest.mark.parametrize(
    ("name", "engine", "version", "words"),
    [
        ("kimi-k3", "vLLM", "0.21.0", "unknown for this release of vLLM. Release 0.28.0 has `kimi_k3`"),
        ("kimi-k2", "Ollama", "0.24.0", "Modelfile"),
        ("qwen3", None, None, "Start SGLang with `--tool-call-parser qwen --reasoning-parser qwen3`"),
    ],
)
def test_no_flags_are_given_that_may_not_exist(name, engine, version, words):
    advice = parser_advice(unparsed(FORMATS[name]), None, engine, version)
    assert (advice.flags, words in advice.remedy) == ((), True)


def test_llama_cpp_gets_its_own_flags():
    advice = parser_advice(unparsed(FORMATS["qwen3"]), None, "llama.cpp", "b9222")
    assert advice.flags == ("--jinja", "--reasoning-format", "deepseek")


def test_a_learned_format_that_no_parser_reads():
    form = CallForm(call="<|use|>{name}<|with|>{arguments}<|used|>")
    learned = replace(FORMATS["qwen3-instruct"], name="new", origin="learned", calls=(form,), markers=())
    advice = parser_advice(unparsed(learned, learned), learned, "vLLM", "0.28.0")
    assert (advice.flags, "unknown" in advice.remedy) == ((), True)


def test_a_parser_that_slips_now_and_then_is_the_right_one():
    sound = judged(reasoning="Hm.", calls=[ReceivedCall("a", CALL.name, CALL.arguments)])
    assert parser_advice([*unparsed(FORMATS["qwen3"]) * 10, sound], None, "vLLM", "0.28.0") is None


def test_answers_that_quote_markers_are_no_sign():
    call = write_turn(FORMATS["qwen3-instruct"], calls=[CALL])
    text = f"Qwen ends its thinking with `</think>`, and calls so:\n```\n{call}\n```"
    assert parser_advice([judged(text=text)] * 5, None, "vLLM", "0.28.0") is None


def no_tool_parser(body, output):
    output.text, output.calls = output.raw.partition("</think>")[2].removesuffix("<|im_end|>"), []


def no_reasoning_parser(body, output):
    output.reasoning, output.text = "", f"{output.reasoning}</think>{output.text}"


@pytest.mark.parametrize("tokens", [True, False])
@pytest.mark.parametrize(("fault", "problem"), [(no_tool_parser, "calls"), (no_reasoning_parser, "thinking")])
async def test_the_check_prints_the_flags(served, check, fault, problem, tokens):
    served.gives_tokens, served.server_does = tokens, fault
    result, lines = await check()
    assert (" ".join(result.parser_advice.flags), problem in result.parser_advice.problem) == (KIMI_FLAGS, True)
    assert KIMI_FLAGS in lines["call"].remedy.text


async def test_refused_tools_get_the_flags_of_the_models_name(served, check):
    served.routes["/version"] = lambda body: json_answer({"version": "0.28.0"})
    served.refuses = lambda body: "tools" in body and error_answer(400, "needs --enable-auto-tool-choice")
    assert KIMI_FLAGS in (await check())[1]["call"].remedy.text


@pytest.mark.parametrize("renders_tools", [True, False])
async def test_a_template_that_leaves_the_tools_out(served, check, renders_tools):
    served.renders_tools = renders_tools
    served.model_does = lambda body, output: vars(output).update(text=json.dumps({"sum": 42}), calls=[])
    result, lines = await check()
    assert ("--chat-template" in lines["call"].warning, result.parser_advice) == (not renders_tools, None)
