"""Every shipped family: what the writer writes, the reader reads."""

import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swarm.formats import FORMATS, Format, RawCall, calls_in, reader_of, write_answer, write_turn
from swarm.formats.writer import write_calls
from tests.formats.untyped import as_text

words = st.text("abc_", min_size=1, max_size=4)
prose = st.text("ab \n\"'\\{}[],:é&", max_size=12)
values = st.recursive(
    prose | st.integers() | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
    max_leaves=3,
)
calls = st.lists(st.tuples(words, st.dictionaries(words, values, max_size=3)), max_size=3)
FORMS = {f"{name} {n}": (name, form) for name, format in FORMATS.items() for n, form in enumerate(format.calls)}
SEARCH = RawCall(name="search", arguments='{"query": "tide tables"}')


@settings(max_examples=150)
@given(st.sampled_from(list(FORMATS)), prose, prose, calls, st.sampled_from(["opens", "closes", "neither"]))
def test_a_turn_reads_back(name, reasoning, text, wanted, prompt):
    format = FORMATS[name]
    thinking = format.thinking
    reasoning = reasoning if thinking and prompt != "closes" else ""
    tail = {"opens": thinking.open, "closes": thinking.open + thinking.close} if thinking else {}
    written = [RawCall(name=tool, arguments=json.dumps(arguments)) for tool, arguments in wanted]
    output = write_turn(format, reasoning, text, written, prompt=prompt) + format.end_token(after_calls=bool(wanted))
    read = reader_of(FORMATS[name]).read(output, tail.get(prompt, "assistant"))
    assert (read.reasoning.strip(), read.text.strip()) == (reasoning.strip(), text.strip())
    assert all(call.closed and not call.malformed and not call.bad_id for call in read.calls)
    assert [(call.name, json.loads(call.arguments)) for call in read.calls] == [
        (tool, as_text(arguments, format.calls[0]) if call.untyped else arguments)
        for (tool, arguments), call in zip(wanted, read.calls, strict=True)
    ]


@pytest.mark.parametrize(("name", "form"), FORMS.values(), ids=FORMS)
def test_each_form_is_read_and_is_found_in_prose(name, form):
    written = write_calls(form, [SEARCH, SEARCH])
    text = f"Let me look. {written}"
    for found in (reader_of(FORMATS[name]).read(written).calls, calls_in(text)):
        assert [(call.name, call.arguments, call.closed) for call in found] == [("search", SEARCH.arguments, True)] * 2
    assert all("tide tables" in text[slice(*call.span)] and "look" not in text[slice(*call.span)] for call in found)


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_survives_storage(name):
    assert FORMATS[name].name == name
    assert msgspec.convert(json.loads(json.dumps(msgspec.to_builtins(FORMATS[name]))), Format) == FORMATS[name]


@pytest.mark.parametrize("name", FORMATS)
def test_output_that_is_cut_anywhere_holds_no_changed_call(name):
    output = write_answer(FORMATS[name], "Now.", [SEARCH])
    for length in range(len(output)):
        whole = [
            call for call in reader_of(FORMATS[name]).read(output[:length]).calls if call.closed and not call.malformed
        ]
        assert [(call.name, call.arguments) for call in whole] in ([], [("search", SEARCH.arguments)]), output[:length]


@pytest.mark.parametrize(
    ("text", "unmarked"),
    [
        ("<function=search>\n<parameter=query>\ntide tables\n</parameter>\n</function>", False),
        ('<invoke name="search"><parameter name="query">tide tables</parameter></invoke>', False),
        (
            '<tool_call> is next: <tool_call>{"arguments": {"query": "tide tables"}, "name": "search"}</tool_call>',
            False,
        ),
        ('call:search{query:<|"|>tide tables<|"|>}', True),
        ('So: {"name": "search", "arguments": {"query": "tide tables"}}', True),
    ],
)
def test_a_call_is_found_without_its_wrapper(text, unmarked):
    assert [(call.name, call.arguments, call.unmarked) for call in calls_in(text)] == [
        ("search", SEARCH.arguments, unmarked)
    ]


@pytest.mark.parametrize(
    "text",
    [
        "I use <tool_call> next, and </tool_call> after it.",
        '{"name": "Ada", "age": 36}',
        "<function=search>\n<parameter=query>\ntide",
        "usage: tool [ARGS] {}",
        "a call:back{ later }",
    ],
)
def test_a_mention_or_a_half_is_no_call(text):
    assert calls_in(text) == []


@pytest.mark.parametrize(("name", "form"), FORMS.values(), ids=FORMS)
def test_no_half_of_a_call_is_found_however_often_it_is_repeated(name, form):
    written = write_calls(form, [SEARCH])
    for length in range(0, written.index("tables"), 3):
        assert calls_in(written[:length] * 2) == []
