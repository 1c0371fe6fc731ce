"""What an API's request body looks like. A history that is read and written again keeps all that was not changed."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace

from replay_formats.conversation import AsWritten, Content, Conversation, Json, Message, OpaqueItem, SystemMessage
from replay_formats.failed_turns import mark_failed
from replay_formats.items import checked
from replay_formats.settings import ReplayFormat, RequestOptions

SHARED_OPTIONS = MappingProxyType({name: name for name in ("model", "tools", "stream", "temperature", "top_p")})


class BodyForm(ABC):
    """One API's way of writing a conversation and its options."""

    name: ClassVar[str]
    history_key: ClassVar[str]
    option_keys: ClassVar[Mapping[str, str]]
    """The keys of a body that are read into `RequestOptions`, each with its name there."""
    system_key: ClassVar[str | None] = None
    """Where a system prompt may stand apart from the history."""
    text_part: ClassVar[str] = "text"
    """The type of a content part with a user's or a tool's words."""
    reasoning_fields: ClassVar[tuple[str, ...]] = ()
    """The keys under which a turn may hold its reasoning, where there is a choice."""

    def claims(self, body: Json) -> bool:
        """Whether a body of unknown origin is in this form."""
        return self.history_key in body

    @abstractmethod
    def fields(self, history: Conversation, replay: ReplayFormat, options: RequestOptions) -> Json:
        """The fields whose form is particular to this API. `None` marks one to leave out."""

    @abstractmethod
    def read_item(self, item: Json) -> Message:
        """One item of the history. Raises `msgspec.ValidationError` for a malformed one."""

    @abstractmethod
    def write_message(self, message: Message, position: int) -> list[Json]:
        """The items that stand for one message."""

    def read_options(self, rest: Json) -> RequestOptions:
        """The options in a body that has lost its history."""
        known = {name: rest[key] for key, name in self.option_keys.items() if rest.get(key) is not None}
        extra = {key: value for key, value in rest.items() if self.option_keys.get(key) not in known}
        defaults = {"model": None, "stream": False, "include_usage": False, "extra": extra}
        return checked(defaults | known, RequestOptions)

    def items(self, body: Json) -> list[Json]:
        """The history as it is written. One with anything but objects in it counts as none."""
        items = body.get(self.history_key)
        return items if isinstance(items, list) and all(isinstance(item, dict) for item in items) else []

    def read_history(self, body: Json, *, strict: bool = False) -> list[Message]:
        """The typed history. A malformed item is carried along unread, or raises if `strict`."""
        messages: list[Message] = []
        for item in self.items(body):
            try:
                self.append(messages, item)
            except msgspec.ValidationError:
                if strict:
                    raise
                messages.append(self.as_written(OpaqueItem(item), [item]))
        return mark_failed(messages, body, self.name)

    def may_hold_failed_turn(self, body: Json) -> bool:
        """A quick look that spares most requests the reading of their history. It may err only towards True."""
        return True

    def append(self, messages: list[Message], item: Json) -> None:
        """Add an item to the history so far. Override it where items and messages are not one to one."""
        messages.append(self.as_written(self.read_item(item), [item]))

    def as_written(self, message: Message, items: list[Json], *, continues: bool = False) -> Message:
        return replace(message, written=AsWritten(self.name, items, message, continues=continues))

    def write_history(self, conversation: Conversation) -> list[Json]:
        return [item for _, items in self.written_messages(conversation) for item in items]

    def written_messages(self, conversation: Conversation) -> Iterator[tuple[Message, list[Json]]]:
        """Each message with its items. One that was read in this form differs from its original only where edited."""
        for position, message in enumerate(conversation):
            origin = message.written
            if origin is None or origin.api != self.name:
                yield message, self.write_message(message, position)
            elif message == origin.message:
                yield message, origin.items
            else:
                before, after = (self.write_message(each, position) for each in (origin.message, message))
                yield message, _patched(origin.items, before, after)

    def with_instruction(self, body: Json, text: str) -> Json:
        """A copy of `body` whose system prompt ends in `text`."""
        history = self.read_history(body)
        if history and isinstance(first := history[0], SystemMessage) and isinstance(first.content, str):
            return self.with_history(body, [replace(first, content=f"{first.content}\n\n{text}"), *history[1:]])
        return self.with_history(body, [SystemMessage(text), *history])

    def joined(self, *contents: Any) -> Content:
        """The contents of several messages as that of one."""
        given = list(filter(None, contents))
        if all(isinstance(content, str) for content in given):
            return "\n\n".join(given)
        as_parts = (each if isinstance(each, list) else [{"type": self.text_part, "text": each}] for each in given)
        return [part for parts in as_parts for part in parts]

    def with_history(self, body: Json, conversation: Conversation) -> Json:
        """A copy of `body` with another history."""
        return body | {self.history_key: self.write_history(conversation)}


def _patched(original: Any, before: Any, after: Any) -> Any:
    """`original`, with the changes that lead from `before`, its tidy form, to `after`."""
    if before == after:
        return original
    if all(isinstance(value, dict) for value in (original, before, after)):
        kept = {key: value for key, value in original.items() if key in after or key not in before}
        changed = [key for key in after if key not in before or before[key] != after[key]]
        return kept | {key: _patched(original.get(key), before.get(key, object()), after[key]) for key in changed}
    if all(isinstance(value, list) for value in (original, before, after)) and _line_up(original, before, after):
        return list(map(_patched, original, before, after))
    return after


def _line_up(*lists: list[Any]) -> bool:
    """Whether the lists hold the same kinds of thing in the same places."""
    if len(set(map(len, lists))) > 1:
        return False
    kinds = (
        {str(part["type"]) for part in parts if isinstance(part, dict) and "type" in part}
        for parts in zip(*lists, strict=True)
    )
    return all(len(kind) <= 1 for kind in kinds)
