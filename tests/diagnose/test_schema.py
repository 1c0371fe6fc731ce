"""Arguments held against a tool's schema."""

import pytest

from swarm.diagnose.schema import fits, has_only_wrong_types, misfit, retyped

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
RANGE = {"type": "object", "properties": {"from": INTEGER}, "required": ["from"]}


def tool(schema):
    return {"type": "object", "properties": {"x": schema}, "required": ["x"], "$defs": {"range": RANGE}}


@pytest.mark.parametrize(
    ("sent", "schema", "mended"),
    [
        ("40", INTEGER, 40),
        ("0020", STRING, "0020"),
        ("40", {"type": ["integer", "string"]}, "40"),
        ("1.50", {"type": "number"}, 1.5),
        ("True", {"type": "boolean"}, True),
        (20, STRING, "20"),
        (False, STRING, "false"),
        ({"a": "é"}, STRING, '{"a": "é"}'),
        ("2", {"enum": [1, 2]}, 2),
        ("2", {"type": "integer", "enum": [1, 2]}, 2),
        ("7", {"anyOf": [INTEGER, {"type": "null"}]}, 7),
        ('[{"from": "3"}]', {"type": "array", "items": {"$ref": "#/$defs/range"}}, [{"from": 3}]),
        ({"from": "3"}, {"oneOf": [{"$ref": "#/$defs/range"}, {"type": "null"}]}, {"from": 3}),
    ],
)
def test_a_value_takes_the_type_that_its_schema_forces(sent, schema, mended):
    arguments = {"x": sent}
    assert repr(retyped(arguments, tool(schema))) == repr({"x": mended})
    assert arguments == {"x": sent}


@pytest.mark.parametrize(
    ("sent", "schema"),
    [
        ("020", INTEGER),
        ("4.5", INTEGER),
        ("1", {"type": "boolean"}),
        ("NaN", {"type": "number"}),
        ("1e999", {"type": "number"}),
        ("0.1234567890123456789012", {"type": "number"}),
        ('{"a": 1, "a": 2}', {"type": "object"}),
        ("a", {"type": "array"}),
        ("400", {"type": "integer", "maximum": 100}),
        (None, STRING),
        (1.10, STRING),
        ([1.10], STRING),
    ],
)
def test_nothing_is_retyped_at_a_loss_or_in_vain(sent, schema):
    assert retyped({"x": sent}, tool(schema)) is None


def test_a_fraction_for_a_string_is_a_wrong_type_though_it_cannot_be_mended():
    assert has_only_wrong_types({"x": 1.10}, tool(STRING))


@pytest.mark.parametrize(
    ("value", "schema", "clause"),
    [
        ({}, {"$ref": "#/$defs/range"}, "`x` lacks `from`"),
        (0, {"minimum": 1}, "`x` breaks `minimum`"),
        ("b", {"pattern": "^a"}, "`x` breaks `pattern`"),
        (None, {"type": "string", "nullable": True}, None),
        ("soon", {"type": "string", "format": "date"}, None),
        ([1, 2], {"items": [INTEGER, STRING]}, "`x.1` is not of the type string"),
    ],
)
def test_the_whole_schema_counts(value, schema, clause):
    assert misfit({"x": value}, tool(schema)) == clause
    assert fits({"x": value}, tool(schema)) == (clause is None)


def nested(depth):
    return [nested(depth - 1)] if depth else "end"


DOUBLING = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)} | {"60": INTEGER}


@pytest.mark.parametrize(
    ("value", "schema"),
    [
        ("a", {"type": "str"}),
        ("a", {"$ref": "#"}),
        ("a", {"$ref": "#/nowhere"}),
        ("a", {"$ref": "#/$defs/0", "$defs": DOUBLING}),
        (nested(30), {"anyOf": [{"type": "array", "items": {"$ref": "#"}}] * 3}),
        (nested(500), {"type": "array", "items": {"$ref": "#"}}),
        ("a" * 60 + "!", {"pattern": r"^(a+)+\1$"}),
        ("a", {"pattern": "("}),
        ("a", "string"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_schema_that_cannot_be_checked_accuses_nobody_and_admits_nothing(value, schema):
    assert (misfit(value, schema), fits(value, schema)) == (None, False)


def test_a_reference_to_another_document_is_not_followed(tmp_path):
    (tmp_path / "other.json").write_text('{"type": "integer"}')
    assert misfit("a", {"$ref": (tmp_path / "other.json").as_uri()}) is None
