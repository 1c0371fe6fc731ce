"""What a client makes of a reply, whichever API carried it."""

import json
from enum import StrEnum
from typing import Any, ClassVar

import msgspec

from swarm.wire.exchange import CLIENT_LEFT

ABORTED = "the server aborted it"
NAMESPACE_JOINTS = ("__", ".", "")


class ShapeFault(StrEnum):
    """A breach of an API's rules on which the openai, anthropic or Vercel SDK fails, or which it misreads."""

    NO_INDEX = "A call's delta has no index."
    SHARED_INDEX = "A call has an index that is already in use."
    INDEX_GAP = "A call's index skips a number."
    NO_ID = "A call has no id."
    SHARED_ID = "Two calls share an id."
    CHANGED_ID = "A call's id changes within the stream."
    CHANGED_FINAL_ID = "The final response gives a call another id than the stream did."
    NO_TYPE = "A call has no type, or a wrong one."
    NO_FUNCTION = "A call's delta has no `function`."
    REPEATED_NAME = "A call's name comes in more than one delta."
    REPEATED_ARGUMENTS = "A call's last delta repeats the arguments that were already sent."
    ARGUMENTS_NOT_A_STRING = "A call's arguments are not a string."
    INPUT_NOT_AN_OBJECT = "A call's input is not an object."
    WRONG_BLOCK = "A delta goes to another call or block than its own."
    NOT_OPENED = "A call lacks the event that opens it."
    NOT_CLOSED = "A call lacks the event that closes it."
    STOP_AFTER_CALL = "The reply holds a call, but its finish reason says that it simply ended."
    UNKNOWN_FINISH_REASON = "The reply holds a call, and its finish reason is not one of the API's."


class Quirk(StrEnum):
    """A departure that only some clients refuse, or that trimming a saved reply can cause. It is no symptom."""

    WRONG_ROLE = "The role is not `assistant`."
    LATE_NAME = "A call's first delta lacks its name, or a part of it."
    NO_ITEM_ID = "A call's item has no `id`."
    NO_START = "The stream lacks its opening event."
    NO_EVENT_NAMES = "The events have no `event:` line."
    NO_USAGE = "An event lacks its `usage`."


class ReceivedCall(msgspec.Struct):
    """A call as it arrived. Any part may be missing."""

    id: str = ""
    name: str = ""
    arguments: str = ""
    namespace: str = ""
    """On the Responses API, the group that its tool was declared in."""
    freeform: ClassVar[bool] = False

    @property
    def names(self) -> list[str]:
        """How a model may have written its name, the most exact way first."""
        return [*(self.namespace + joint + self.name for joint in NAMESPACE_JOINTS if self.namespace), self.name]


class FreeformCall(ReceivedCall):
    """A call of a custom or built-in tool. Its input need not be JSON, nor its name that of a declared function."""

    freeform: ClassVar[bool] = True


class Usage(msgspec.Struct):
    """The tokens that the server billed."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    reasoning_tokens: int | None = None


class ServerError(msgspec.Struct, frozen=True):
    """An error in the server's own words."""

    message: str
    status: int | None = None
    """The HTTP status, or the one that an error inside a stream or a paste stands for."""
    labels: str = ""
    """Its type, its code and the field that it names."""


class Reply(msgspec.Struct, kw_only=True):
    """A reply put together from its deltas, with the evidence that came along."""

    reasoning: str = ""
    reasoning_field: str | None = None
    """The name under which the reasoning came."""
    text: str = ""
    calls: list[ReceivedCall] = []
    finish_reason: str | None = None
    """The server's word. On the Responses API it is the response's status."""
    chat_finish_reason: str | None = None
    """The same in the words of Chat Completions, where the API has words of its own."""
    stop_reason: int | str | None = None
    """The token or the string that ended generation."""
    truncated: bool = False
    """It hit the token limit."""
    status: int | None = 200
    error: str | None = None
    """A failed connection, an error status or an error event, in words."""
    server_error: ServerError | None = None
    """Set where `error` is the server's own."""
    in_unknown_form: bool = False
    """`error` is that the body arrived whole, but is neither JSON nor an event stream."""
    cut: str | None = None
    """Why the reply lacks its end."""
    usage: Usage = msgspec.field(default_factory=Usage)
    token_ids: list[int] | None = None
    """Every generated token, where the server returned them."""
    delta_sizes: list[int] = []
    """The number of tokens in each streamed delta."""
    prompt_token_json: bytes = b""
    """`prompt_token_ids`, left unparsed because it is long and seldom read."""
    other_accounts: dict[str, list[ReceivedCall]] = {}
    """The calls according to a Responses stream's `argument deltas` and its `final response`."""
    final_text: str | None = None
    """The text according to a Responses stream's final response."""
    unknown_items: list[str] = []
    """The types of output that swarm cannot read. They may be the answer."""
    shape_faults: list[ShapeFault] = []
    """`calls` holds the one sensible reading in spite of them."""
    quirks: list[Quirk] = []
    pending: bool = False
    """A background response that is queued or under way. It has no outcome yet."""
    streamed: bool = False
    id: str | None = None
    model: str | None = None

    def note(self, flaw: ShapeFault | Quirk) -> None:
        noted: list[Any] = self.shape_faults if isinstance(flaw, ShapeFault) else self.quirks
        if flaw not in noted:
            noted.append(flaw)

    @property
    def has_answer(self) -> bool:
        """Whether it holds text or a call."""
        return bool(self.text.strip() or self.calls)

    @property
    def client_left(self) -> bool:
        """Whether it lacks its end only because the client hung up."""
        return self.cut == CLIENT_LEFT and self.error is None

    @property
    def ended_normally(self) -> bool:
        """Whether the server says that the turn simply ended."""
        return (self.chat_finish_reason or self.finish_reason) in ("stop", "completed")

    @property
    def promises_call(self) -> bool:
        """Whether the server says that the turn ended with a call."""
        return (self.chat_finish_reason or self.finish_reason) in ("tool_calls", "function_call")

    @property
    def was_filtered(self) -> bool:
        """Whether the server says that it withheld the reply."""
        return (self.chat_finish_reason or self.finish_reason) == "content_filter"

    def last_prompt_tokens(self, count: int) -> list[int]:
        """The end of `prompt_token_ids`, without parsing the rest."""
        numbers = self.prompt_token_json.strip(b"[] \r\n").rsplit(b",", count)[-count:]
        are_ids = all(number.strip().isdigit() and len(number.strip()) < 20 for number in numbers)
        return [int(number) for number in numbers] if are_ids else []

    @property
    def prompt_token_ids(self) -> list[int] | None:
        """The prompt as the model saw it, where the server returned it."""
        try:
            return msgspec.json.decode(self.prompt_token_json, type=list[int]) or None
        except msgspec.DecodeError:
            return None


def parse_arguments(arguments: str) -> dict[str, Any] | None:
    """A call's arguments, or None when they are not a JSON object."""
    try:
        return msgspec.json.decode(arguments, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return _with_halves_replaced(arguments) if "\\ud" in arguments.lower() else None


def _with_halves_replaced(arguments: str) -> dict[str, Any] | None:
    """Clients take half a surrogate pair, and msgspec does not."""
    try:
        whole = json.dumps(json.loads(arguments), ensure_ascii=False).encode("utf-16", "surrogatepass")
        return msgspec.json.decode(whole.decode("utf-16", "replace"), type=dict[str, Any])
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
