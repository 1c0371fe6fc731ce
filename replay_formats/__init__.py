"""Pure functions between a typed conversation and a request body. See docs/reference/clients.md."""

from replay_formats.bodies import BodyError, Request, build_body, read_body
from replay_formats.conversation import (
    AssistantTurn,
    Conversation,
    Message,
    OpaqueItem,
    ReasoningField,
    SystemMessage,
    ToolCall,
    ToolResult,
    UserMessage,
)
from replay_formats.failed_turns import without_failed_turns
from replay_formats.form import BodyForm
from replay_formats.profiles import PROFILES, Profile, Ramp, Retry
from replay_formats.settings import (
    Api,
    FailedThinking,
    Ids,
    Provider,
    Reasoning,
    ReplayFormat,
    RequestOptions,
    ThinkingKeep,
)

__all__ = [
    "PROFILES",
    "Api",
    "AssistantTurn",
    "BodyError",
    "BodyForm",
    "Conversation",
    "FailedThinking",
    "Ids",
    "Message",
    "OpaqueItem",
    "Profile",
    "Provider",
    "Ramp",
    "Reasoning",
    "ReasoningField",
    "ReplayFormat",
    "Request",
    "RequestOptions",
    "Retry",
    "SystemMessage",
    "ThinkingKeep",
    "ToolCall",
    "ToolResult",
    "UserMessage",
    "build_body",
    "read_body",
    "without_failed_turns",
]
