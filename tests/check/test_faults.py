"""Each fault fails its own line, with the cause that the evidence proves."""

import json
from itertools import pairwise

import pytest

from swarm.check.prompts import OddTurn
from swarm.errors import SwarmError
from tests.support.server import Answer, chat_events, error_answer, json_answer


def failures(result):
    return {line.name: line.cause for line in result.failures}


def has_rewritten_ids(body):
    return any(":" not in call["id"] for turn in body["messages"] for call in turn.get("tool_calls", ()))


@pytest.mark.parametrize(("tokens", "cause"), [(True, "eos_after_think"), (False, "unknown")])
async def test_a_stop_on_rewritten_ids(served, check, tokens, cause):
    served.gives_tokens = tokens
    served.model_does = lambda body, output: has_rewritten_ids(body) and output.calls.clear()
    result, lines = await check()
    assert failures(result) == dict.fromkeys(("sanitised_ids", "foreign_ids", "burst"), cause)
    assert "functions.NAME:N" in lines["foreign_ids"].remedy.text
    assert (result.burst.failed, result.overall.failed) == (12, 16)


async def test_a_lost_second_call_is_told_from_the_models_choice(served, check):
    served.server_does = lambda body, output: body["stream"] and setattr(output, "calls", output.calls[:1])
    result, lines = await check()
    assert failures(result) == {"two_calls": "parser_dropped", "streamed_against_unary": "parser_dropped"}
    assert "streamed only" in lines["streamed_against_unary"].detail


@pytest.mark.parametrize(
    ("damage", "failing"),
    [
        (lambda arguments: arguments[:8192], {"long_arguments"}),
        (lambda arguments: arguments.replace("🙂", "\ufffd"), {"non_ascii_arguments", "streamed_against_unary"}),
    ],
)
async def test_damaged_arguments(served, check, damage, failing):
    served.server_does = lambda body, output: setattr(output, "calls", [(i, n, damage(a)) for i, n, a in output.calls])
    assert failures((await check())[0]) == dict.fromkeys(failing, "parser_dropped")


async def test_a_piece_of_long_arguments_that_comes_as_text_too(served, check):
    def spill(body, output):
        output.text += "".join(arguments[8192:].split()[1] for _, _, arguments in output.calls if arguments[8192:])

    served.server_does = spill
    assert failures((await check())[0]) == {"long_arguments": "parser_dropped"}


async def test_a_stream_that_loses_text(served, check):
    served.server_does = lambda body, output: body["stream"] and setattr(output, "text", output.text.replace("day", ""))
    assert failures((await check())[0])["streamed_against_unary"] == "parser_dropped"


@pytest.mark.parametrize(
    ("replies_in", "reads", "dropped"),
    [("reasoning", "reasoning", "reasoning_content"), ("reasoning", "reasoning_content", "reasoning")],
)
async def test_a_reasoning_field_that_is_dropped(served, check, tmp_path, replies_in, reads, dropped):
    served.gives_tokens, served.replies_in, served.reads = False, replies_in, {reads}
    assert failures((await check())[0]) == {dropped: "reasoning_dropped"}
    saved = [json.loads((tmp_path / "out" / dropped / part / "request.json").read_text()) for part in ("", "control")]
    assert [dropped in body["messages"][2] for body in saved] == [True, False]


async def test_settings_that_are_ignored(served, check):
    def ignore(body, output):
        if "response_format" in body or body.get("tool_choice") == "required":
            output.text, output.calls = "Good morning.", []
        elif body.get("tool_choice") == "none":
            output.calls = [("functions.read_file:0", "read_file", '{"path": "a"}')]

    served.model_does = ignore
    ignored = ("schema", "tool_choice_none", "tool_choice_required")
    assert failures((await check())[0]) == dict.fromkeys(ignored, "setting_ignored")


async def test_an_unknown_format_is_learned_to_explain_a_failure(served, check):
    def turn(reasoning, text, calls):
        written = "".join(f"<|use|>{name}<|with|>{arguments}<|used|>" for name, arguments in calls)
        return f"{reasoning}<|mused|>{text}{written}<|over|>"

    def tokenize(body):
        prompt = ""
        for message in body["messages"]:
            functions = [call["function"] for call in message.get("tool_calls", ())]
            calls = [(function["name"], json.dumps(function["arguments"])) for function in functions]
            own = turn(message.get("reasoning", ""), message["content"] or "", calls)
            prompt += (
                f"<|bot|><|muse|>{own}" if message["role"] == "assistant" else f"<|you|>{message['content']}<|over|>"
            )
        return json_answer({"tokens": list(map(ord, prompt + "<|bot|><|muse|>" * body["add_generation_prompt"]))})

    def write(body, output):
        if has_rewritten_ids(body):
            output.calls.clear()
        output.raw = turn(output.reasoning, output.text, [call[1:] for call in output.calls])

    served.routes["/tokenize"], served.model_does = tokenize, write
    result, lines = await check("other/model")
    assert (result.server.format_origin, lines["foreign_ids"].cause) == ("learned", "eos_after_think")
    assert set(failures(result).values()) == {"eos_after_think"}


async def test_a_server_that_refuses_tools(served, check):
    served.refuses = lambda body: "tools" in body and error_answer(400, "needs --enable-auto-tool-choice")
    result, lines = await check()
    assert failures(result) == {"call": "tools_refused"}
    assert [lines[name].result for name in ("answer", "schema", "burst")] == ["pass", "pass", "skipped"]


async def test_a_server_that_refuses_tool_results(served, check):
    served.refuses = lambda body: body["messages"][-1]["role"] == "tool" and error_answer(400, "roles must alternate")
    result, lines = await check()
    assert failures(result).items() >= {"native_ids": "history_refused"}.items()
    assert [lines[name].result for name in ("foreign_ids", "burst")] == ["skipped", "pass"]


def roles(body):
    return [
        turn.get("role", "tool" if "output" in turn else "assistant") for turn in body.get("messages") or body["input"]
    ]


STRICT_TEMPLATES = {
    "a second system turn, a late system turn": lambda body: "system" in roles(body)[1:],
    OddTurn.LATE_SYSTEM: lambda body: ("assistant", "system") in pairwise(roles(body)),
    OddTurn.DEVELOPER: lambda body: "developer" in roles(body),
    OddTurn.TWO_USERS: lambda body: ("user", "user") in pairwise(roles(body)),
    OddTurn.USER_AFTER_RESULT: lambda body: ("tool", "user") in pairwise(roles(body)),
    "their combination": lambda body: tuple(roles(body)[:3]) == ("system", "system", "developer"),
}


@pytest.mark.parametrize(
    ("api", "status", "refused"),
    [
        *(("chat", 400, each) for each in STRICT_TEMPLATES),
        ("chat", 500, OddTurn.TWO_USERS),
        ("responses", 400, OddTurn.DEVELOPER),
    ],
)
async def test_a_strict_template_is_told_what_it_refuses(served, check, api, status, refused):
    served.serve(api)
    served.refuses = lambda body: STRICT_TEMPLATES[refused](body) and error_answer(status, "No.")
    result, lines = await check()
    assert failures(result) == {"order_of_roles": "history_refused"}
    assert lines["order_of_roles"].detail == f"it refuses {refused}"


@pytest.mark.parametrize(
    ("is_refused", "line", "detail"),
    [
        (lambda turn: turn["content"] is None, "native_ids", "it refuses null content beside a call"),
        (lambda turn: "reasoning" in turn, "native_ids", "it refuses its own reasoning field"),
        (lambda turn: "reasoning_content" in turn, "reasoning_content", "it refuses the field"),
    ],
)
async def test_a_refused_field_is_named(served, check, is_refused, line, detail):
    served.refuses = lambda body: any(map(is_refused, body["messages"])) and error_answer(422, "No.")
    result, lines = await check()
    assert (lines[line].detail, set(failures(result).values())) == (detail, {"history_refused"})


async def test_a_refused_follow_up_fails_another_api(served, check):
    served.serve("chat", "responses")
    served.refuses = lambda body: "input" in body and "tool" in roles(body) and error_answer(400, "No tool call found.")
    assert failures((await check())[0]) == {"responses_api": "history_refused"}


async def test_no_line_passes_on_a_think_only_stop(served, check):
    served.model_does = lambda body, output: vars(output).update(reasoning="Hm.", text="", calls=[])
    assert "pass" not in {line.result for line in (await check())[0].checks}


@pytest.mark.parametrize(
    ("line", "is_probe"),
    [
        ("tool_choice_none", lambda body: body.get("tool_choice") == "none"),
        ("reasoning_content", lambda body: any("reasoning_content" in turn for turn in body["messages"])),
    ],
)
async def test_a_stop_in_one_probe_fails_its_line(served, check, line, is_probe):
    served.model_does = lambda body, output: is_probe(body) and vars(output).update(text="", calls=[])
    assert failures((await check())[0]) == {line: "eos_after_think"}


@pytest.mark.parametrize("ending", ["reset", pytest.param("stall", marks=pytest.mark.slow)])
async def test_streams_that_break_in_the_burst(served, check, ending):
    served.refuses = lambda body: "Run 25" in json.dumps(body) and Answer(chat_events("Hm.")[:2], ending=ending)
    result, lines = await check(timeout=4 if ending == "stall" else 60)
    assert (failures(result), lines["burst"].detail) == ({"burst": "transport"}, "cut (1 of 12 failed)")


async def test_the_limit_holds_when_every_reply_fails_and_every_decoding_needs_its_own_request(served, check):
    served.model_does = lambda body, output: vars(output).update(text="", calls=[])
    served.serve("chat", "messages")
    decode = served.routes["/detokenize"]
    served.routes["/detokenize"] = lambda body: decode({"tokens": body["tokens"][:70]})
    result, lines = await check()
    assert (result.requests, lines["answer"].cause, result.burst.failed) == (60, "eos_after_think", 12)


@pytest.mark.parametrize(
    ("status", "model", "complaint"),
    [(401, None, "refused the API key"), (404, "typo", "has no model `typo`"), (500, None, "answered no request")],
)
async def test_a_server_that_answers_nothing_cannot_be_checked(served, check, status, model, complaint):
    served.refuses = lambda body: error_answer(status, "no")
    with pytest.raises(SwarmError, match=complaint):
        await check(model)
