"""Someone else's request. It stays a plain object, so that fields we do not know are sent as they came."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeAlias

from replay_formats import Conversation, Message
from swarm.wire import Api
from swarm.wire.apis import AGENT_APIS, APIS, CHAT, agent_api
from swarm.wire.documents import Json, encode, objects
from swarm.wire.token_sources import TOKEN_SOURCES

LIMIT_FIELDS = tuple(dict.fromkeys(name for api in APIS.values() for name in api.limit_fields))
# The lowest limit that every server accepts on the Responses API.
_FEWEST_TOKENS = 16

Place: TypeAlias = tuple[str | int, ...]
"""The keys and indexes that lead to a value in a body."""


@dataclass(frozen=True)
class RawRequest:
    """Changed copies share their parts with the original, so treat `body` as read-only."""

    api: Api
    body: Json

    @cached_property
    def data(self) -> bytes:
        return encode(self.body)

    @property
    def history(self) -> list[Json]:
        """The messages, or the input items."""
        return AGENT_APIS[self.api].form.items(self.body) if self.api in AGENT_APIS else []

    @cached_property
    def conversation(self) -> list[Message]:
        """The history, typed."""
        return agent_api(self.api).form.read_history(self.body)

    @property
    def tools(self) -> list[Json]:
        return objects(self.body.get("tools"))

    @property
    def may_choose_freely(self) -> bool:
        """Whether the model may write any text and any calls. If not, the server holds it to what was asked."""
        terms = APIS[self.api].read_terms(self.data)
        is_bound = terms is not None and (terms.wants_json or terms.tool_choice not in (None, "auto"))
        return not (is_bound or self.body.get("structured_outputs"))

    @property
    def limits(self) -> dict[str, int]:
        """The token limits that it sets."""
        return {name: limit for name in LIMIT_FIELDS if isinstance(limit := self.body.get(name), int)}

    def with_history(self, items: list[Json]) -> Self:
        return self if items == self.history else self.with_fields({agent_api(self.api).form.history_key: items})

    def with_conversation(self, conversation: Conversation) -> Self:
        return self.with_history(agent_api(self.api).form.write_history(conversation))

    def cut_short(self) -> Self:
        return type(self)(self.api, APIS[self.api].with_limit(self.body, _FEWEST_TOKENS))

    def as_chat(self) -> Self | None:
        """The Chat Completions request that stands for this one, if its API gives no raw tokens."""
        body = AGENT_APIS[self.api].as_chat(self.body) if self.api in AGENT_APIS else None
        return None if body is None else type(self)(CHAT.name, body)

    def with_fields(self, fields: Json) -> Self:
        return type(self)(self.api, self.body | fields)

    def without(self, *keys: str) -> Self:
        return type(self)(self.api, {key: value for key, value in self.body.items() if key not in keys})

    def with_value(self, place: Place, value: Any) -> Self:
        body, holder = _copied_along(self.body, place)
        holder[place[-1]] = value
        return type(self)(self.api, body)

    def without_value(self, place: Place) -> Self:
        body, holder = _copied_along(self.body, place)
        del holder[place[-1]]
        return type(self)(self.api, body)

    def with_placebo(self, number: int) -> Self:
        """The prompt changed in a way that no variant is about: a numbered line at the end of the last input.

        A template would trim mere white space, and a change near the end leaves the server's prefix cache of use.
        """
        key = agent_api(self.api).form.history_key
        for index, item in reversed(list(enumerate(self.history))):
            if item.get("role") == "assistant" or item.get("type") == "reasoning":
                continue
            for place, text in reversed(list(values_in(item, (key, index)))):
                if place[-1] in ("content", "text", "output") and isinstance(text, str) and text.strip():
                    return self.with_value(place, f"{text}\n\n(Reference {number})")
        return self

    def without_token_fields(self) -> Self:
        """Without the fields by which a recorder asked for raw tokens, which another engine may refuse."""
        return self.without(*(name for source in TOKEN_SOURCES for name in source.asking(APIS[self.api])))

    def unary(self) -> Self:
        return self.without("stream_options").with_fields({"stream": False}) if self.body.get("stream") else self


def values_in(value: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    """All that a value holds, in order, with the inner before the outer."""
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield from values_in(child, (*place, key))
        yield (*place, key), child


def _copied_along(body: Json, place: Place) -> tuple[Json, Any]:
    """A copy of the body, and in it the list or object that holds the place. All else is shared."""
    holder: Any = body.copy()
    copy = holder
    for step in place[:-1]:
        holder[step] = holder[step].copy()
        holder = holder[step]
    return copy, holder
