"""The request, the end of the prompt and a replay, held together with the raw tokens."""

import json

import pytest

from swarm.diagnose import judge, judge_recording
from swarm.diagnose.schema import fits, misfit
from swarm.record import Attempt, Recording, RunInfo
from swarm.wire import Exchange, ReceivedCall, RequestTerms, Usage, assemble
from swarm.wire.reply import FreeformCall
from tests.diagnose.test_verdicts import BAD_ID, CODER_READ, END, GOOD, READ, THOUGHT, k2, seen
from tests.support.command import swarm

SCHEMA = {"type": "object", "properties": {"lines": {"type": "integer"}}, "required": ["path"]}
READING = RequestTerms(tools={"Read": SCHEMA}, limit=3)
EMPTY_READ = ReceivedCall("", "Read", "{}")
OPENED, CLOSED = "assistant<|im_middle|><think>", "assistant<|im_middle|><think></think>"


def kimi(**fields):
    return seen(model="kimi", **fields)


def used(count):
    return {"usage": Usage(9, count), "token_ids": [1] * count}


CASES = {
    "the model left a key out": (k2((GOOD[0], "{}")), kimi(calls=[EMPTY_READ]), {}, "broken_call model_bad_arguments"),
    "the server did": (k2(GOOD), kimi(calls=[EMPTY_READ]), {}, "broken_call parser_dropped"),
    "the model made a tool up": (
        k2(("functions.Open:0", "{}")),
        kimi(calls=[ReceivedCall("", "Open", "{}")]),
        {},
        "broken_call model_bad_arguments",
    ),
    "a type that the server chose": (
        CODER_READ + END,
        seen(model="Qwen3-Coder", reasoning="", calls=[ReceivedCall("", "Read", '{"lines": "3"}')]),
        {"terms": RequestTerms(tools={"Read": SCHEMA | {"required": []}})},
        "broken_call wrong_argument_types",
    ),
    "a tag that the model meant": (
        k2((GOOD[0], '{"path": "a</parameter>"}')),
        kimi(calls=[ReceivedCall("", "Read", '{"path": "a</parameter>"}')]),
        {},
        "ok none",
    ),
    "a forbidden call, rightly dropped": (
        k2(GOOD),
        kimi(text="Hi"),
        {"terms": RequestTerms(tool_choice="none")},
        "ok none",
    ),
    "the last token ends the turn": (f"{THOUGHT}</think>{END}", kimi(**used(3)), {}, "think_only eos_after_think"),
    "the last token does not": (f"{THOUGHT}</think>Yes.", kimi(text="Yes.", **used(3)), {}, "truncated length"),
    "the prompt opened the thinking": (THOUGHT + END, kimi(), {"prompt_tail": OPENED}, "think_only eos_in_think"),
    "the prompt closed it": (THOUGHT + END, kimi(), {"prompt_tail": CLOSED}, "think_only answer_in_reasoning"),
    "the same, for any model": (None, seen(), {"prompt_tail": CLOSED + "\n\n"}, "think_only answer_in_reasoning"),
    "the model opened it again": (
        f"<think>{THOUGHT}</think>{END}",
        kimi(),
        {"prompt_tail": CLOSED},
        "think_only eos_after_think",
    ),
    "hidden reasoning hides tokens": (
        END,
        kimi(reasoning=""),
        {"terms": RequestTerms(hides_reasoning=True)},
        "empty unknown",
    ),
    "a flood of special tokens": ("<pad>" * 99, seen(reasoning="", truncated=True), {}, "truncated degenerate_output"),
    "a replay's bad id": (k2(BAD_ID), kimi(reasoning="Other words."), {"replayed": True}, "think_only bad_call_id"),
    "a replay's calls are not this reply's": (k2(GOOD, GOOD), kimi(calls=[READ]), {"replayed": True}, "ok none"),
    "nor are its arguments": (k2(GOOD), kimi(calls=[EMPTY_READ]), {"replayed": True}, "broken_call unknown"),
    "an item that cannot be read": (
        k2(GOOD),
        kimi(unknown_items=["mcp_call"], finish_reason="tool_calls"),
        {},
        "ok none",
    ),
    "a freeform call": (k2(GOOD), kimi(calls=[FreeformCall("", "apply_patch", "*** Begin")]), {}, "ok none"),
}


@pytest.mark.parametrize(("generated", "reply", "evidence", "expected"), CASES.values(), ids=CASES)
def test_verdict(generated, reply, evidence, expected):
    verdict = judge(reply, generated, **{"terms": READING} | evidence)
    assert f"{verdict.symptom} {verdict.cause}" == expected


def test_a_verdict_from_a_replay_says_so():
    assert "replay" in judge(kimi(), k2(BAD_ID), replayed=True).evidence
    assert "replay" not in judge(kimi(), k2(BAD_ID)).evidence


def test_a_recording_brings_its_format_and_the_end_of_its_prompt():
    format = {"name": "own", "thinking": {"open": "<<", "close": ">>", "prompt": "opens"}, "end_tokens": ["<eot>"]}
    reply = seen(token_ids=[1], prompt_token_json=b"[5, 6]")

    def cause(info, tail):
        recording = Recording(source="", info=info, attempts=lambda: [Attempt(reply=reply)])
        (judged,) = judge_recording(recording, lambda ids: tail if ids == [5, 6] else f"{THOUGHT}<eot>")
        return judged.verdict.cause

    assert cause(RunInfo(format=format), "<<") == "eos_in_think"
    assert cause(RunInfo(), "<<") == "unknown"
    assert cause(RunInfo(), CLOSED) == "answer_in_reasoning"


@pytest.mark.parametrize(
    ("reasoning", "billed"),
    [
        ("The user wants the weather in Oslo. " * 20, 165),
        ("用户想知道奥斯陆的天气。" * 20, 200),
        ('{"a":[1,2,3]}' * 20, 205),
    ],
    ids=["English", "Chinese", "JSON"],
)
def test_billed_tokens_are_unaccounted_for_only_beyond_the_estimates_error(reasoning, billed):
    whole, short = (judge(seen(reasoning=f"{reasoning} So it is.", usage=Usage(9, n))) for n in (billed, 2 * billed))
    assert whole.unaccounted_tokens is None
    assert "unaccounted" not in whole.evidence
    assert short.unaccounted_tokens == pytest.approx(billed, rel=0.3)


@pytest.mark.parametrize(
    ("body", "status", "expected"),
    [
        (b"ChatCompletion(id='1')", 200, "http_error unknown"),
        (b'data: {"choices": 3}\n\ndata: {"choices": [{"finish_reason": "stop"}]}\n\n', 200, "http_error transport"),
        (b'{"choices": [{"mess', 200, "cut transport"),
        (b"<html>Bad gateway</html>", 502, "http_error transport"),
    ],
)
def test_transport_is_blamed_only_for_a_fault_of_transport(body, status, expected):
    verdict = judge(assemble(Exchange(api="chat", request=b"", response=body, status=status)))
    assert f"{verdict.symptom} {verdict.cause}" == expected


def test_the_strict_check_refuses_what_the_lenient_one_passes():
    for value, schema in [("a", {"type": "str"}), ({"path": "a", "lines": None}, SCHEMA)]:
        assert (misfit(value, schema), fits(value, schema)) == (None, False)
    assert misfit([{"path": "a"}, {}], {"items": SCHEMA}) == "`1` lacks `path`"


def test_a_summary_leads_with_the_verdict(tmp_path):
    for name, text in (("good", "Hi"), ("bad", "<function=Read>\n</function>")):
        (tmp_path / name).write_text(json.dumps({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}))
    assert swarm("inspect", "good", "bad", cwd=tmp_path).stdout.splitlines()[:3] == [
        "Verdict: 1 of 2 replies failed (50.0%).",
        "Main cause: call_in_text, in 1 of 1: a whole call was delivered as text.",
        "At fault: the server's parsers or its chat template.",
    ]
