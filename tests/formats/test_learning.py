import json

import pytest

from benchmarks.templates.unseen import random_turns, read_back
from swarm.formats import FORMATS, CallForm, FormatRefused, Thinking, family_of
from swarm.formats.jinja import renderer
from swarm.formats.learning import learn
from swarm.formats.learning.learner import NO_CALLS, NO_REASONING, NO_THINKING, ONE_CALL
from swarm.formats.sandbox import learn_in_sandbox
from tests.formats.templates import ACME, BARE_VALUE, COMMA, JSON_CALL, each_argument, template

KIMI_CALL = "<|tool_call_begin|>{{ c.id }}<|tool_call_argument_begin|>{{ f.arguments | tojson }}<|tool_call_end|>"
FAMILIES = {
    "name and JSON": (ACME, CallForm(call="<call>{name} {arguments}</call>")),
    "arguments wanted as a string": (
        template("<call>{{ f.name }} {{ f.arguments }}</call>"),
        CallForm(call="<call>{name} {arguments}</call>"),
    ),
    "a numbered list": (
        template('{{ {"n": loop.index | string, "fn": f.name, "with": f.arguments} | tojson }}' + COMMA,
                 section=("<do>[", "]</do>")),
        CallForm(call='{"n": "{index}", "fn": "{name}", "with": {arguments}}', section="<do>[{calls}]</do>",
                 separator=", ", first_index=1),
    ),
    "tagged": (
        template("<do {{ f.name }}>" + each_argument("<k>{{ k }}</k><v>" + BARE_VALUE + "</v>") + "</do>"),
        CallForm(call="<do {name}>{arguments}</do>", argument="<k>{key}</k><v>{value}</v>"),
    ),
    "typed": (
        template('<do f="{{ f.name }}">'
                 + each_argument('<a k="{{ k }}" s="{{ (v is string) | tojson }}">' + BARE_VALUE + "</a>") + "</do>"),
        CallForm(call='<do f="{name}">{arguments}</do>', argument='<a k="{key}" s="{is_string}">{value}</a>'),
    ),
    "nested elements": (
        "{% macro el(k, v) %}<|e|><{{ k }}>{% if v is mapping %}{% for i in v %}{{ el(i, v[i]) }}{% endfor %}"
        "{% elif v is string %}{{ v }}{% elif v is iterable %}{% for i in v %}{{ el('item', i) }}{% endfor %}"
        "{% else %}{{ v | tojson }}{% endif %}<|e|></{{ k }}>{% endmacro %}"
        + template("<do {{ f.name }}>" + each_argument("{{ el(k, v) }}") + "</do>"),
        CallForm(call="<do {name}>{arguments}</do>", argument="<|e|><{key}>{value}<|e|></{key}>"),
    ),
    "as in Python": (
        template("{{ f.name }}(" + each_argument("{{ k }}={{ v | tojson }}" + COMMA) + ")" + COMMA,
                 section=("<py>[", "]</py>")),
        CallForm(call="{name}({arguments})", section="<py>[{calls}]</py>", separator=", ", argument="{key}={value}",
                 argument_separator=", ", quote='"'),
    ),
}  # fmt: skip


def learned(text):
    return learn(renderer(text, {}), "acme")


@pytest.mark.parametrize(("text", "form"), FAMILIES.values(), ids=FAMILIES)
def test_a_family_is_learned_and_reads_turns_that_it_never_saw(text, form):
    format, render = learned(text), renderer(text, {})
    assert (format.calls, format.end_tokens, format.notes) == ((form,), ("<|done|>",), ())
    assert format.thinking == Thinking(open="<ponder>", close="</ponder>")
    readings = [read_back(format, render, turn) for turn in random_turns(7, 12)]
    assert [output for output, is_exact in readings if not is_exact] == []


def test_the_judge_of_unseen_turns_notices_a_wrong_format():
    render = renderer(FAMILIES["tagged"][0], {})
    assert not any(read_back(learned(ACME), render, turn)[1] for turn in random_turns(7, 12) if turn.calls)


@pytest.mark.parametrize(("prompt", "state"), [("<ponder>", "opens"), ("<ponder></ponder>", "closes"), ("", "neither")])
def test_what_the_prompt_does_to_the_thinking(prompt, state):
    assert learned(template(JSON_CALL, prompt=prompt)).thinking.prompt == state


def test_the_next_turns_header_can_end_a_turn():
    format = learned(template(JSON_CALL, end=""))
    assert (format.end_token(), format.end_token(after_calls=True)) == ("<|user|>", "<|tool|>")


def test_an_id_that_names_the_function_takes_its_shape_from_a_shipped_family():
    format = learned(template(KIMI_CALL, section=("<|tool_calls_section_begin|>", "<|tool_calls_section_end|>")))
    assert family_of(format) is FORMATS["kimi-k2"]
    assert format.calls == FORMATS["kimi-k2"].calls


@pytest.mark.parametrize(
    ("text", "notes"),
    [
        (template(""), (NO_CALLS,)),
        (ACME.replace("in m.tool_calls", "in m.tool_calls[:1]"), (ONE_CALL,)),
        (ACME.replace("if m.reasoning_content", "if false"), (NO_THINKING,)),
        (template(JSON_CALL, prompt="<think>").replace("if m.reasoning_content", "if false"), (NO_REASONING,)),
    ],
)
def test_what_a_template_leaves_out_is_said(text, notes):
    assert learned(text).notes == notes


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("{% if %}", "not valid Jinja: line 1"),
        ("Hello", "renders no conversation"),
        ("{{ raise_exception('only speech') }}", "only speech"),
        (template("<call>{{ f.name }}</call>"), "not its arguments"),
        (template("<call>{{ c.id }} {{ f.arguments | tojson }}</call>"), "shape of an id"),
        (template("<do {{ f.name }}>" + each_argument("<{{ k }}>{{ v }}</{{ k }}>") + "</do>"), "does not read back"),
        # The probes hold no quote, so only the fresh render shows that strings are not escaped.
        (
            template("<do>{{ f.name }}(" + each_argument("{{ k }}={{ '\"' ~ v ~ '\"' if v is string else v }}" + COMMA)
                     + ")</do>"),
            "does not read back",
        ),
        ("{{ messages.__class__.__mro__ }}", "sandbox stopped it"),
        ("{% for n in range(10 ** 9) %}{% endfor %}", "sandbox stopped it"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "sandbox stopped it"),
        ("{{ 'a' * 10 ** 10 }}", "huge value with `\\*`"),
        ("{{ 9 ** (9 ** 9) }}", "huge value with `\\*\\*`"),
        ("{% for n in range(9999) %}{{ 'a' * 9999 }}{% endfor %}", "more than 1,000,000 characters"),
        ("{{ " + "(" * 999 + "1" + ")" * 999 + " }}", "nested too deeply"),
        ("{% include 'other.jinja' %}", "no loader"),
    ],
    ids=lambda value: value[-30:],
)  # fmt: skip
def test_a_refusal_gives_its_reason(text, reason):
    with pytest.raises(FormatRefused, match=reason):
        learned(text)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "1 s of processor time"),
        ("{{ messages[0].role.center(2000000000) }}", "512 MB of memory"),
        (json.dumps("a" * 2**18), "256 KB"),
    ],
    ids=["time", "memory", "size"],
)
def test_the_process_has_limits(text, reason):
    with pytest.raises(FormatRefused, match=reason):
        learn_in_sandbox(text, "acme", {}, cpu_seconds=1)
