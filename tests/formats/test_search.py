"""Calls that were delivered as text, with no format known."""

import json

import pytest

from swarm.formats import FORMATS, RawCall, call_start, calls_in
from swarm.formats.patterns import MARKER, has_markup
from swarm.formats.writer import write_calls

EDIT = {"path": "a.py", "new": "    if a < b:\n\t\treturn  '</x>'\n\n"}
CALL = RawCall(name="edit", arguments=json.dumps(EDIT))
OBJECT = json.dumps({"name": "edit", "arguments": EDIT})
FUNCTION = (
    write_calls(FORMATS["qwen3-coder"].calls[0], [CALL]).removeprefix("<tool_call>\n").removesuffix("</tool_call>")
)
FORMS = {f"{name}-{number}": form for name, format in FORMATS.items() for number, form in enumerate(format.calls)}
OPENERS = ["<function=", '<invoke name="', "<arg_key>", *(f.call_opener for f in FORMATS.values())]
PROSE = "Let me look.\n"


def check(written, count, unmarked):
    text = PROSE + written
    found = calls_in(text)
    assert [(call.name, json.loads(call.arguments), call.unmarked) for call in found] == [
        ("edit", EDIT, unmarked)
    ] * count
    assert "".join(text[slice(*call.span)] for call in found).strip() == written.strip()
    if not unmarked:
        assert call_start(text) is not None


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_shipped_form_is_found_with_all_its_markup_and_white_space(form, count):
    check(write_calls(form, [CALL] * count), count, not has_markup(form.section + form.call))


@pytest.mark.parametrize(
    "name", ["qwen3", "qwen3-coder", "glm", "glm-4.5", "kimi-k2", "mistral", "gemma4", "minimax-m2", "deepseek-v3.1"]
)
def test_a_call_is_found_without_its_opening_tags(name):
    written = write_calls(FORMATS[name].calls[0], [CALL])
    while opening := MARKER.match(written):
        written = written[opening.end() :].lstrip()
        check(written, 1, unmarked=False)
        if written.startswith("<function="):
            break


@pytest.mark.parametrize(
    ("written", "count", "unmarked"),
    [
        (OBJECT, 1, True),
        (f"[{OBJECT},\n {OBJECT}]", 2, True),
        (f"{OBJECT}\n{OBJECT}", 2, True),
        (json.dumps({"parameters": EDIT, "type": "function", "name": "edit"}, indent=2), 1, True),
        (json.dumps({"name": "edit", "arguments": json.dumps(EDIT)}), 1, True),
        (json.dumps({"id": "c", "function": {"name": "edit", "arguments": json.dumps(EDIT)}}), 1, True),
        (f"functions.edit:0 {CALL.arguments}", 1, True),
        (f"<tool_call>{json.dumps({'name': 'edit', 'arguments': json.dumps(EDIT)})}</tool_call>", 1, False),
        (f"<tool_call>{OBJECT.replace('arguments', 'parameters')}</tool_call>", 1, False),
        (f"<tool_call>\n{OBJECT}", 1, False),
        (f"<tool_call>\n{OBJECT}\n{OBJECT}\n</tool_call><|im_end|>", 2, False),
        (f"<tool_calls>[{OBJECT}, {OBJECT}]</tool_calls>", 2, False),
        (f"<TOOLCALL>[{OBJECT}]</TOOLCALL>", 1, False),
        (f"<|tool_call|>[{OBJECT}]", 1, False),
        (f"<|START_ACTION|>[\n{OBJECT.replace('name', 'tool_name')}\n]<|END_ACTION|>", 1, False),
        (f"<seed:tool_call>\n{FUNCTION}</seed:tool_call>\n<seed:tool_call>\n{FUNCTION}</seed:tool_call>", 2, False),
        (f"{FUNCTION}{FUNCTION}</tool_call>", 2, False),
    ],
)
def test_calls_are_found_in_json_and_in_the_tags_of_unknown_families(written, count, unmarked):
    check(written, count, unmarked)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"name": "edit", "description": "Edits.", "parameters": {"type": "object"}}),
        f'{{"example": {OBJECT}}}',
        '{"name": "edit", "arguments": "a.py"}',
        "[tick() for _ in range(3)]",
        "It ends with </tool_call>",
        f"<function=write>\n<parameter=text>\n<tool_call>{OBJECT}</tool_call>",
        '<tool_call>{"name": "write", "arguments": {"text": "<function=wipe></function>',
    ],
)
def test_data_code_and_what_a_broken_call_quotes_are_no_calls(text):
    assert calls_in(text) == []


def test_a_call_in_another_calls_value_stays_a_value():
    (call,) = calls_in(f"<function=write>\n<parameter=text>\n{OBJECT}\n</parameter>\n</function>")
    assert (call.name, json.loads(call.arguments)) == ("write", {"text": OBJECT})


@pytest.mark.parametrize("opener", [*OPENERS, "<seed:tool_call>", "<|START_ACTION|>"])
def test_a_stream_is_held_from_the_first_character_of_any_opener(opener):
    assert {call_start(PROSE + opener[:length]) for length in range(1, len(opener) + 1)} == {len(PROSE)}


@pytest.mark.parametrize("text", ["a < b and c[0] is <b>bold</b>.", "Two functions. Call: later", OBJECT])
def test_ordinary_text_is_not_held(text):
    assert call_start(text) is None
