"""The APIs that swarm speaks. docs/contributing.md shows how to add one."""

from typing import TYPE_CHECKING, Literal, TypeAlias

from swarm.errors import UsageError
from swarm.validation import suggest
from swarm.wire.apis.base import AgentApi, WireApi
from swarm.wire.apis.chat import CHAT
from swarm.wire.apis.completions import COMPLETIONS
from swarm.wire.apis.messages import MESSAGES
from swarm.wire.apis.responses import RESPONSES
from swarm.wire.documents import Json

__all__ = [
    "AGENT_APIS",
    "APIS",
    "CHAT",
    "COMPLETIONS",
    "MESSAGES",
    "RESPONSES",
    "AgentApi",
    "AgentApiName",
    "WireApi",
    "agent_api",
    "api_at",
    "api_of_reply",
    "api_of_request",
]

APIS: dict[str, WireApi] = {api.name: api for api in (CHAT, RESPONSES, COMPLETIONS, MESSAGES)}
AGENT_APIS: dict[str, AgentApi] = {name: api for name, api in APIS.items() if isinstance(api, AgentApi)}
ROUTES: dict[str, str] = {name: api.route for name, api in APIS.items()}

if TYPE_CHECKING:
    AgentApiName: TypeAlias = str
else:
    # As a type, the names give flags their choices and plans their errors.
    AgentApiName = Literal[tuple(AGENT_APIS)]


def agent_api(name: str) -> AgentApi:
    """Look up the API that a user asked for."""
    if name not in AGENT_APIS:
        raise UsageError(f"There is no API `{name}` for agents. {suggest(name, AGENT_APIS)}")
    return AGENT_APIS[name]


def api_at(path: str) -> WireApi | None:
    """The API that a URL's path leads to, with `/v1` or without."""
    return next((api for api in APIS.values() if path.removeprefix("/v1") == api.route), None)


def api_of_reply(body: bytes) -> WireApi:
    """The API whose signature comes first, since a call's arguments may hold anything. By default, Chat Completions."""
    first: WireApi = CHAT
    end = len(body)
    for api in APIS.values():
        if api.signature and (found := api.signature.search(body, 0, end)):
            first, end = api, found.start()
    return first


def api_of_request(body: Json) -> AgentApi | None:
    """The later in the list, the narrower an API's claim: Chat Completions claims any body with `messages`."""
    return next((api for api in reversed(AGENT_APIS.values()) if api.form.claims(body)), None)
