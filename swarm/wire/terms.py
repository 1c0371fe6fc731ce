"""What a request asked for, as far as judging its reply depends on it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from swarm.wire.documents import Json, member, objects, parse
from swarm.wire.reply import NAMESPACE_JOINTS


class RequestTerms(msgspec.Struct, frozen=True, kw_only=True):
    """A request's limits, tools and history, in one form for every API."""

    limit: int | None = None
    """The most tokens that the reply may have."""
    tools: Mapping[str, Json] | None = None
    """The schema of each tool's arguments, by its name. None where the request does not list them all."""
    tool_choice: str | None = None
    """`auto`, `none` or `required`. A choice of one tool is `required`."""
    response_schema: Json | None = None
    wants_json: bool = False
    """The answer must be JSON, with a schema or without."""
    stops: tuple[str, ...] = ()
    """Its own stop strings."""
    hides_reasoning: bool = False
    """`include_reasoning` is false. vLLM then leaves out token ids too."""
    custom_tools: frozenset[str] = frozenset()
    """The names of those among `tools` that take free text, and are not functions."""
    history: Sequence[msgspec.Raw] = ()
    """Its messages or input items as JSON, left unparsed because they are long and seldom read."""
    history_size: int = 0
    """In bytes."""
    instructions: bytes = b""
    """The JSON of a system prompt that stands apart from the history."""

    def items(self, last: int = 0) -> list[Json]:
        """The history, or only so many of its last items."""
        return [parse(bytes(item)) for item in self.history[-last:]]

    def tools_added_later(self) -> dict[str, Json]:
        """The schemas of the tools that items of the history declare."""
        declaring = (parse(item) for item in map(bytes, self.history) if b'"tools"' in item)
        return dict(_named([tool for item in declaring for tool in objects(item.get("tools"))]))


class RequestFields(msgspec.Struct, gc=False):
    """The base of each API's fields. Decoding into it only splits the history, which is most of a request."""

    messages: list[msgspec.Raw] | None = None
    input: list[msgspec.Raw] | str | None = None
    system: msgspec.Raw = msgspec.Raw()
    instructions: msgspec.Raw = msgspec.Raw()
    tools: msgspec.Raw = msgspec.Raw()
    tool_choice: Any = None
    include_reasoning: Any = None
    stop: Any = None
    stop_sequences: Any = None

    def terms(self, limit: Any, answer_format: Json) -> RequestTerms:
        """`answer_format` is the object that holds the answer's `type` and `schema`."""
        schema = member(answer_format, "schema") or None
        stops = self.stop or self.stop_sequences or []
        history = self.messages or self.input or ()
        if isinstance(history, str):
            history = [msgspec.Raw(msgspec.json.encode({"role": "user", "content": history}))]
        tools, custom_tools = _declared(bytes(self.tools or b"[]"))
        return RequestTerms(
            history=history,
            history_size=sum(map(len, history)),
            instructions=bytes(self.system or self.instructions),
            custom_tools=custom_tools,
            stops=tuple(map(str, stops if isinstance(stops, list) else [stops])),
            limit=limit if type(limit) is int and limit > 0 else None,
            tools=tools,
            tool_choice=_choice(self.tool_choice),
            response_schema=schema,
            wants_json=bool(schema) or answer_format.get("type") in ("json_object", "json_schema"),
            hides_reasoning=self.include_reasoning is False,
        )


def _choice(given: Any) -> str | None:
    kind = given.get("mode") or given.get("type") if isinstance(given, dict) else given
    if kind in (None, "auto", "allowed_tools"):
        return kind and "auto"
    return "none" if kind == "none" else "required"


# Every request of a swarm declares the same tools, in tens of kilobytes.
@lru_cache(maxsize=16)
def _declared(declaration: bytes) -> tuple[Mapping[str, Json] | None, frozenset[str]]:
    tools = objects(json.loads(declaration))
    # Messages calls an ordinary tool `custom` too, and gives it a schema.
    custom = [tool for tool in tools if tool.get("type") == "custom" and "input_schema" not in tool]
    lists_all = tools and not any(str(tool.get("type")).startswith("tool_search") for tool in tools)
    return dict(_named(tools)) if lists_all else None, frozenset(name for name, _ in _named(custom))


def _named(tools: list[Json]) -> Iterator[tuple[str, Json]]:
    for tool in tools:
        function = member(tool, "function") or member(tool, "custom") or tool
        if "tools" in tool:
            # A server may give a namespace's tool under its own name, or joined to the namespace's.
            prefixes = ["", *(f"{tool.get('name')}{joint}" for joint in NAMESPACE_JOINTS)]
            yield from ((prefix + own, schema) for own, schema in _named(objects(tool["tools"])) for prefix in prefixes)
        elif isinstance(name := function.get("name"), str):
            yield name, member(function, "parameters") or member(function, "input_schema")
