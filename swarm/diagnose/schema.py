"""Hold a value against a JSON Schema. The schema is a stranger's: it may be invalid, or made to take for ever."""

import copy
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cache, lru_cache
from itertools import islice
from typing import Any, TypeAlias
from urllib.parse import unquote

import jsonschema_rs
import msgspec
from jsonschema_rs import ValidationError, Validator

from swarm.text import short_code
from swarm.wire.documents import Json

_Place: TypeAlias = tuple[str | int, ...]

_DEEPEST = 32
_MOST_CHECKS = 20_000
_MOST_ERRORS = 1000
_DRAFTS = (jsonschema_rs.Draft202012Validator, jsonschema_rs.Draft7Validator)
_PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=10_000, size_limit=1 << 20)
_TYPE_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}

_FOR_THE_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_FOR_ITS_PARTS = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
)


def fits(value: Any, schema: Any) -> bool:
    """Whether the value surely meets the whole schema. Nothing fits a schema that cannot be checked."""
    validator = _validator_for(value, schema)
    with suppress(ValueError):
        return validator is not None and validator.is_valid(value)
    return False


def misfit(value: Any, schema: Any) -> str | None:
    """The first way in which a value surely breaks a schema, as a clause. Null may stand for an optional key."""
    return next(map(_clause, _errors(value, schema) or ()), None)


def retyped(arguments: Json, schema: Any) -> Json | None:
    """The arguments with the types that the schema forces, or None unless that makes them fit and loses nothing."""
    return _retyped(arguments, schema, lossless=True)


def has_only_wrong_types(arguments: Json, schema: Any) -> bool:
    """Like `retyped`, but also true of 1.1 for a string, which cannot be mended: it may have been written 1.10."""
    return _retyped(arguments, schema, lossless=False) is not None


def _retyped(arguments: Json, schema: Any, *, lossless: bool) -> Json | None:
    # A string that turns into an object can bring more such strings to light.
    for _ in range(_DEEPEST):
        if not (errors := _errors(arguments, schema)):
            return None if errors is None else arguments
        if not (changes := _changes(errors, lossless)):
            return None
        arguments = copy.deepcopy(arguments)
        for place in sorted(changes, key=len, reverse=True):
            _holder(arguments, place)[place[-1]] = changes[place]
    return None


def _changes(errors: Iterable[ValidationError], lossless: bool) -> dict[_Place, Any] | None:
    """The value that each place must take, or None if an error has no such cure, or several."""
    changes: dict[_Place, Any] = {}
    for error in errors:
        if branches := _branches(error):
            cures = [cure for branch in branches if (cure := _changes(branch, lossless))]
            if not cures or any(cure != cures[0] for cure in cures):
                return None
            changes |= cures[0]
        elif error.instance_path and _is_wanted(other := _other_reading(error.instance, lossless), error):
            changes[tuple(error.instance_path)] = other
        else:
            return None
    return changes


def _other_reading(value: Any, lossless: bool) -> Any:
    """What a string spells, or the string that spells any other value. None if there is no such thing."""
    with suppress(ValueError, ArithmeticError, RecursionError):
        if isinstance(value, str):
            spelling = value.lower() if value in ("True", "False") else value
            return json.loads(spelling, parse_float=_exact, parse_constant=_refuse, object_pairs_hook=_without_repeats)
        if value is not None:
            spelling = json.dumps(value, ensure_ascii=False)
            json.loads(spelling, parse_float=_refuse if lossless else float)
            return spelling
    return None


def _exact(spelling: str) -> float:
    return float(spelling) if Decimal(spelling) == Decimal(repr(float(spelling))) else _refuse(spelling)


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    return dict(pairs) if len(dict(pairs)) == len(pairs) else _refuse("a repeated key")


def _refuse(what: str) -> Any:
    raise ValueError(f"{what} would not survive")


def _is_wanted(value: Any, error: ValidationError) -> bool:
    if value is None:
        return False
    match error.kind:
        case jsonschema_rs.ValidationErrorKind.Type(types):
            return _TYPE_NAMES[type(value)] in types or (type(value) is int and "number" in types)
        case jsonschema_rs.ValidationErrorKind.Enum(options):
            return value in options
        case jsonschema_rs.ValidationErrorKind.Constant(expected):
            return bool(value == expected)
    return False


def _clause(error: ValidationError) -> str:
    place = short_code(".".join(map(str, error.instance_path))) if error.instance_path else "the object"
    match error.kind:
        case jsonschema_rs.ValidationErrorKind.Type(types):
            return f"{place} is not of the type {' or '.join(types)}"
        case jsonschema_rs.ValidationErrorKind.Required(key):
            return f"{place} lacks {short_code(str(key))}"
        case jsonschema_rs.ValidationErrorKind.AdditionalProperties(unexpected):
            return f"{short_code('.'.join(map(str, [*error.instance_path, unexpected[0]])))} is not allowed"
        case jsonschema_rs.ValidationErrorKind.Enum() | jsonschema_rs.ValidationErrorKind.Constant():
            return f"{place} is none of the allowed values"
    return (
        f"{place} fits none of its alternatives"
        if _branches(error)
        else f"{place} breaks {short_code(error.kind.name)}"
    )


def _errors(value: Any, schema: Any) -> list[ValidationError] | None:
    """None where the value cannot be checked."""
    if (validator := _validator_for(value, schema)) is None:
        return None
    try:
        errors = [] if validator.is_valid(value) else list(islice(validator.iter_errors(value), _MOST_ERRORS))
        nulls = {tuple(error.instance_path) for error in _with_branches(errors) if error.instance is None}
        if keys := [place for place in nulls if place and isinstance(place[-1], str)]:
            value = copy.deepcopy(value)
            for place in keys:
                del _holder(value, place)[place[-1]]
            errors = list(islice(validator.iter_errors(value), _MOST_ERRORS))
    except (ValueError, LookupError):  # half a surrogate pair, which the library cannot take
        return None
    gave_up = jsonschema_rs.ValidationErrorKind.BacktrackLimitExceeded
    return None if any(isinstance(error.kind, gave_up) for error in _with_branches(errors)) else errors


def _branches(error: ValidationError) -> list[list[ValidationError]]:
    """The errors of each alternative, if the value fits none."""
    kinds = jsonschema_rs.ValidationErrorKind
    return error.kind.context if isinstance(error.kind, kinds.AnyOf | kinds.OneOfNotValid) else []


def _with_branches(errors: Iterable[ValidationError]) -> Iterator[ValidationError]:
    for error in errors:
        yield error
        for branch in _branches(error):
            yield from _with_branches(branch)


def _holder(value: Any, place: _Place) -> Any:
    for step in place[:-1]:
        value = value[step]
    return value


def _validator_for(value: Any, schema: Any) -> Validator | None:
    try:
        source, depth = msgspec.json.encode({} if schema is None else schema), _depth(value)
        is_affordable = depth <= _DEEPEST and (b'ef":' not in source or _checks(source, depth) <= _MOST_CHECKS)
        return _compiled(source) if is_affordable else None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        return None


def _depth(value: Any) -> int:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if parts is None else 1 + max(map(_depth, parts), default=0)


@lru_cache(maxsize=256)
def _compiled(source: bytes) -> Validator | None:
    schema = json.loads(source, object_hook=_in_todays_words)
    for draft in _DRAFTS if isinstance(schema, dict | bool) else ():
        with suppress(ValueError, jsonschema_rs.ReferencingError):
            return draft(schema, validate_formats=False, pattern_options=_PATTERNS, offline=True)
    return None


def _in_todays_words(node: Json) -> Json:
    """Translate what OpenAPI and early drafts wrote. Without `$id`, every reference starts from the root."""
    if node.get("nullable") is True:
        if isinstance(node.get("type"), str):
            node["type"] = [node["type"], "null"]
        if isinstance(node.get("enum"), list):
            node["enum"].append(None)
    obsolete = {"$id": str, "$schema": str, "required": bool}
    return {key: value for key, value in node.items() if type(value) is not obsolete.get(key)}


@lru_cache(maxsize=256)
def _checks(source: bytes, depth: int) -> float:
    """The most subschemas that one path through a value can meet. References can double that at every step."""
    root = json.loads(source)
    nodes: dict[int, Json] = {}

    def total(schemas: Any, depth: int) -> float:
        listed = [each for each in (schemas if isinstance(schemas, list) else [schemas]) if isinstance(each, dict)]
        nodes.update((id(each), each) for each in listed)
        return sum(count(id(each), depth) for each in listed) if depth >= 0 else 0

    @cache
    def count(identity: int, depth: int) -> float:
        node = nodes[identity]
        if "$dynamicRef" in node or "$recursiveRef" in node:
            raise LookupError("only references by path are followed")
        same = [*map(node.get, _FOR_THE_VALUE), *node.get("dependentSchemas", {}).values()]
        same += [*node.get("dependencies", {}).values(), _target(node["$ref"], root) if "$ref" in node else None]
        parts = [*map(node.get, _FOR_ITS_PARTS), *node.get("patternProperties", {}).values()]
        named = max((total(each, depth - 1) for each in node.get("properties", {}).values()), default=0)
        checks = 1 + named + sum(total(each, depth) for each in same) + sum(total(each, depth - 1) for each in parts)
        # To learn what was evaluated, a validator goes through the other keywords again.
        return checks * 3 if "unevaluatedProperties" in node or "unevaluatedItems" in node else checks

    try:
        return total(root, depth)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):  # a circle, or a broken reference
        return float("inf")


def _target(reference: str, root: Any) -> Any:
    start, *steps = unquote(reference).split("/")
    if start != "#":
        raise LookupError("only references by path are followed")
    for step in steps:
        root = root[int(step) if isinstance(root, list) else step.replace("~1", "/").replace("~0", "~")]
    return root
