"""What a model may choose, and what a server may lack, is never a failure."""

import asyncio
import json

import pytest

from swarm.check.wording import headline
from tests.support.server import Answer, error_answer, json_answer


def skipped(result):
    assert result.failures == []
    return {line.name for line in result.checks if line.result == "skipped"} - {"responses_api", "messages_api"}


async def test_a_sound_server_passes_every_line(served, check, tmp_path):
    result, lines = await check()
    assert skipped(result) == set()
    assert [lines[name].detail for name in ("responses_api", "messages_api")] == ["not served"] * 2
    assert (result.server.format, result.server.apis, result.notes) == ("kimi-k2", ["chat"], [])
    assert served.paths.count("/detokenize") == 3
    assert (result.burst.replies, result.burst.rules_out) == (24, pytest.approx(1 - 0.05 ** (1 / 24)))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("tokens", [True, False])
async def test_a_model_that_never_calls_a_tool(served, check, tokens):
    served.gives_tokens = tokens
    served.model_does = lambda body, output: vars(output).update(text="I would rather not.", calls=[])
    result, lines = await check()
    assert skipped(result) >= {"call", "two_calls", "long_arguments", "sanitised_ids", "tool_choice_required", "schema"}
    assert lines["call"].detail == "the model chose not to call a tool"


@pytest.mark.parametrize("tokens", [True, False])
async def test_a_model_that_makes_one_call_and_copies_badly(served, check, tokens):
    def sloppy(body, output):
        output.calls = [
            (*call[:2], call[2].replace("Köln", "Koeln").replace("85.", "86.")) for call in output.calls[:1]
        ]

    served.gives_tokens, served.model_does = tokens, sloppy
    result, _ = await check()
    assert skipped(result) == {"two_calls"} | (set() if tokens else {"long_arguments", "non_ascii_arguments"})
    assert bool(result.notes) is not tokens


@pytest.mark.parametrize(("tokens", "arguments"), [(True, '{"path": "a'), (True, "{}"), (False, "{}")])
async def test_a_model_that_writes_wrong_arguments(served, check, tokens, arguments):
    served.gives_tokens = tokens
    served.model_does = lambda body, output: setattr(output, "calls", [(*call[:2], arguments) for call in output.calls])
    assert "long_arguments" in skipped((await check())[0])


async def test_a_model_that_does_not_think(served, check):
    served.model_does, served.reads = lambda body, output: setattr(output, "reasoning", ""), {"reasoning"}
    thinking = {"failed_turn", "missing_reasoning", "reasoning", "reasoning_content", "thinking_off"}
    assert skipped((await check())[0]) == thinking


async def test_a_model_that_always_thinks_and_at_length(served, check):
    def ponder(body, output):
        output.reasoning = "Let me think."
        if "85. " in json.dumps(body):
            vars(output).update(calls=[], finish="length", raw="Let me think.")

    served.model_does = ponder
    assert skipped((await check())[0]) == {"thinking_off", "long_arguments"}


@pytest.mark.parametrize(
    ("reads", "not_tested"), [(set(), {"reasoning", "reasoning_content"}), ({"reasoning_content"}, {"reasoning"})]
)
async def test_reasoning_that_is_dropped_by_design(served, check, reads, not_tested):
    served.replies_in, served.reads = "reasoning_content", reads
    assert skipped((await check())[0]) == not_tested


async def test_a_release_that_is_newer_than_any_tested(served, check):
    served.routes["/version"] = lambda body: json_answer({"version": "99.1.0"})
    result, _ = await check()
    assert (result.failures, [note[:25] for note in result.notes]) == ([], ["vLLM 99.1.0 is newer than"])


def refuse_broken_arguments(body):
    try:
        for turn in body["messages"]:
            for call in turn.get("tool_calls", ()):
                json.loads(call["function"]["arguments"])
    except ValueError as error:
        return error_answer(400, str(error))


async def test_a_refused_broken_call_is_a_warning(served, check):
    served.refuses = refuse_broken_arguments
    result, lines = await check()
    assert (skipped(result), result.notes) == ({"broken_call"}, [lines["broken_call"].warning])
    assert result.overall.failed == 0
    assert headline(result).startswith("No fault found: 19 passed, 1 with a warning, 2 not tested")


async def test_a_forbidden_call_that_the_server_withholds(served, check):
    def call_anyway(body, output):
        if body.get("tool_choice") == "none":
            output.text, output.calls = "", [("functions.read_file:0", "read_file", '{"path": "a"}')]

    served.model_does = call_anyway
    served.server_does = lambda body, output: body.get("tool_choice") == "none" and output.calls.clear()
    assert skipped((await check())[0]) == {"tool_choice_none"}


async def test_a_strict_hosted_api(served, check):
    def strict(body):
        if "max_tokens" in body:
            return error_answer(400, "Use max_completion_tokens in place of max_tokens.")
        lacks_reasoning = any(turn.get("tool_calls") and not turn.get("reasoning") for turn in body["messages"])
        unknown = {"return_token_ids", "chat_template_kwargs", "response_format"} & set(body)
        return error_answer(400, "no") if lacks_reasoning or unknown or body.get("tool_choice") == "required" else None

    served.refuses = strict
    del served.routes["/version"], served.routes["/detokenize"]
    served.routes["/v1/responses"] = lambda body: Answer([b"<html>Welcome</html>"])
    result, lines = await check("other/model")
    assert skipped(result) == {
        *("missing_reasoning", "reasoning", "reasoning_content", "thinking_off", "schema", "tool_choice_required")
    }
    assert (result.server.engine, result.server.format, lines["responses_api"].result) == (None, None, "skipped")


async def test_a_small_context_and_a_rate_limit(served, check):
    def limits(body):
        if body["max_tokens"] + len(json.dumps(body)) // 4 > 3000:
            return error_answer(400, "This model's maximum context length is 3000 tokens.")
        return error_answer(429, "Slow down.") if "Run 2" in json.dumps(body) else None

    served.refuses = limits
    result, lines = await check()
    assert skipped(result) == {"long_arguments"}
    assert (result.burst.replies, lines["burst"].detail) == (
        2,
        "2 of 12; otherwise the server limits requests (HTTP 429)",
    )


@pytest.mark.slow
async def test_a_server_that_is_too_slow_is_not_waited_for_again_and_again(served, check):
    served.refuses = lambda body: len(served.requests) > 2 and asyncio.Event().wait()
    result, lines = await check(timeout=3)
    assert {"two_calls", "burst"} <= skipped(result)
    assert (lines["burst"].detail, len(served.requests) < 10) == ("the server had stopped answering", True)


async def test_a_server_with_the_messages_api_alone_gets_every_probe(served, check):
    served.serve("messages")
    served.demands = {"x-api-key": "sk-test-0123456789", "anthropic-version": "2023-06-01"}
    result, lines = await check(key=served.demands["x-api-key"])
    assert (result.failures, result.server.apis, lines["chat_api"].result) == ([], ["messages"], "skipped")
    tried = ("long_arguments", "foreign_ids", "schema", "tool_choice_none", "streamed_against_unary", "burst")
    assert {lines[name].result for name in tried} == {"pass"}
