"""Raw outputs of real models, with what is expected of them, from the canitoolcall package."""

import json

import pytest
from canitoolcall.fixtures import load_families, load_fixtures

from swarm.formats import calls_in, reader_of
from swarm.formats.detection import detect_format
from swarm.formats.learning.check import typed_like
from swarm.wire import parse_arguments

FAMILIES = load_families()


def as_expected(calls, expected):
    """Values that were written as text get the types that a server would take from the schema."""
    for call, wanted in zip(calls, expected, strict=True):
        arguments = json.loads(call.arguments)
        yield call.name, typed_like(wanted.arguments, arguments) if call.untyped else arguments


def read(fixture):
    usual = {model.repo: model.default_generation_prompt for model in FAMILIES[fixture.family].reference_models}
    format = detect_format(fixture.reference_model, fixture.raw_output)
    generation = reader_of(format).read(fixture.raw_output, fixture.generation_prompt or usual[fixture.reference_model])
    return generation, [call for call in generation.calls if call.closed and not call.malformed]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_output_is_read_as_expected_from_the_models_name_alone(family):
    for fixture in load_fixtures(families=[family]):
        generation, whole = read(fixture)
        if not (expected := fixture.expected):
            assert [call for call in whole if parse_arguments(call.arguments) is not None] == [], fixture.id
            continue
        assert len(whole) == len(expected.tool_calls), fixture.id
        calls = [(call.name, call.arguments) for call in expected.tool_calls]
        assert list(as_expected(whole, expected.tool_calls)) == calls, fixture.id
        assert (generation.text + generation.text_after_calls).strip() == (expected.content or "").strip(), fixture.id
        assert generation.reasoning.strip() == (expected.reasoning_content or "").strip(), fixture.id


@pytest.mark.parametrize("family", FAMILIES)
def test_a_search_without_a_format_finds_the_same_calls(family):
    for fixture in load_fixtures(families=[family]):
        generation, whole = read(fixture)
        # A server's parser may forgive an argument that is not closed. A search does not.
        if fixture.expected and "missing" not in fixture.id:
            answer = fixture.raw_output.replace(generation.reasoning, "", 1)
            found = [call for call in calls_in(answer) if whole or not call.unmarked]
            assert [(call.name, json.loads(call.arguments)) for call in found] == [
                (call.name, json.loads(call.arguments)) for call in whole
            ], fixture.id


def test_the_tokens_win_over_a_name_of_the_wrong_version():
    newer = [each for each in load_fixtures(tags=["x-deepseek-v41"]) if each.expected and each.expected.tool_calls]
    assert {detect_format("deepseek-v4-flash", each.raw_output).name for each in newer} == {"deepseek-v4.1"}
