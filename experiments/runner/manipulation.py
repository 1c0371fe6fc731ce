"""The manipulation check: what an arm's settings do to one fixed history, in the request and in the prompt."""

import hashlib
from collections.abc import Sequence
from itertools import islice

import msgspec
from packaging.version import Version

from analysis.design import Check
from experiments.plans.plan import Plan
from experiments.runner.schedule import recorded_requests
from replay_formats import AssistantTurn, Conversation, ToolCall, ToolResult, UserMessage
from replay_formats.conversation import ReasoningField
from swarm.agents.clients import prepare_client
from swarm.agents.prompts import earlier_turns
from swarm.agents.requests import RequestBuilder
from swarm.agents.settings import RunSettings
from swarm.agents.tasks import generate
from swarm.errors import SwarmError
from swarm.isolate.request import RawRequest
from swarm.replay.traffic import RecordedRequest
from swarm.session import Target
from swarm.wire import Reply, assemble
from swarm.wire.apis import agent_api
from swarm.wire.client import Client
from swarm.wire.documents import parse
from swarm.wire.token_sources import DEFAULT_SOURCE, TokenSource, identify


async def check_arm(name: str, settings: RunSettings, target: Target) -> Check:
    """Send the fixed history twice, with different earlier thinking. If the prompts agree, the server dropped it."""
    settings = _imitation(settings) if settings.client else settings
    builder = RequestBuilder(settings, target.model or "")
    async with Client(target.endpoint, settings.timeout) as client:
        source, _ = await identify(client)
        token_ids = settings.token_ids and isinstance(source, DEFAULT_SOURCE)

        async def send(field: ReasoningField, when: str) -> tuple[bytes, Reply]:
            body = builder.body([builder.system, *_history(settings, field, when)], token_ids=token_ids)
            return body, await _ask_for_prompt(client, source, RawRequest(settings.api, parse(body)))

        # `reasoning = "echo"` replays the field that the server uses, which only a reply can tell.
        field: ReasoningField = "reasoning"
        request, reply = await send(field, "first")
        if reply.reasoning_field == "reasoning_content":
            request, reply = await send(field := "reasoning_content", "first")
        if not (prompt := reply.prompt_token_ids):
            return Check(name, _digest(request))
        other, other_reply = await send(field, "before anything else")
    dropped = other != request and other_reply.prompt_token_ids == prompt
    return Check(name, _digest(request), _digest(msgspec.json.encode(prompt)), len(prompt), reasoning_dropped=dropped)


async def check_traffic(name: str, requests: Sequence[RawRequest], target: Target) -> Check:
    """Send recorded requests in place of the fixed history. Another model's name does not count as a change."""
    async with Client(target.endpoint) as client:
        source, _ = await identify(client)
        prompts = [(await _ask_for_prompt(client, source, request)).prompt_token_ids for request in requests]
    prompt_digest = _digest(msgspec.json.encode(prompts)) if all(prompts) else None
    sent = b"".join(request.without("model").data for request in requests)
    return Check(name, _digest(sent), prompt_digest)


def requests_to_check(plan: Plan) -> list[RecordedRequest]:
    """The first request of the traffic, and for each arm the first that it sends differently from the baseline."""
    found = {each.number: each for each in islice(recorded_requests(plan), 1)}
    arms = [arm.traffic for arm in plan.arms if arm.traffic]
    for arm in arms[1:]:
        changed = (each for each in recorded_requests(plan) if arm.request(each, "") != arms[0].request(each, ""))
        found |= {each.number: each for each in islice(changed, 1)}
    return list(found.values())


async def _ask_for_prompt(client: Client, source: TokenSource, request: RawRequest) -> Reply:
    """Only the prompt matters, so ask for its tokens and for a short reply."""
    # An API that gives no tokens is asked through the Chat Completions request that stands for it.
    if not source.asking(agent_api(request.api)):
        request = request.as_chat() or request
    asking = request.cut_short().with_fields(source.asking(agent_api(request.api)))
    reply = assemble(await source.deliver(lambda: client.send(asking.api, asking.data)))
    # A refusal may only be of the field for tokens. Any other reason shows in the run, with its advice.
    if reply.status is None or reply.status == 429 or reply.status >= 500:
        raise SwarmError(f"{client.endpoint} failed the check of this arm's prompt: {reply.error}")
    return reply


def _imitation(settings: RunSettings) -> RunSettings:
    """A real client cannot be handed a history, so the profile that is tested against it stands in."""
    version = prepare_client(settings).version
    replays_failures = version is None or Version("0.39") <= Version(version) < Version("0.42")
    profile = "kimi-code-0.39" if replays_failures else "kimi-code-2"
    return msgspec.structs.replace(settings, profile=profile, prefix_tokens=RunSettings().prefix_tokens)


def _history(settings: RunSettings, field: ReasoningField, when: str) -> Conversation:
    """It has something for each replay setting to act on: reasoning, parallel calls and a failed attempt."""
    earlier = earlier_turns(generate(0, 1).files, settings.history_tokens)
    first = sum(isinstance(message, ToolResult) for message in earlier)

    def call(number: int, name: str, arguments: str) -> ToolCall:
        native = not (settings.stream and agent_api(settings.api).streams_own_ids)
        return ToolCall(f"functions.{name}:{first + number}" if native else f"call_{number:016x}", name, arguments)

    listing, search = call(0, "Glob", '{"pattern": "*.md"}'), call(1, "Grep", '{"pattern": "TODO"}')
    reading = call(2, "Read", '{"path": "README.md"}')
    return [
        UserMessage("Say what is left to do in this project."),
        *earlier,
        AssistantTurn(reasoning=f"I will look for notes {when}.", field=field, calls=(listing, search)),
        ToolResult(listing.id, "README.md"),
        ToolResult(search.id, "README.md:3:TODO: describe the settings"),
        AssistantTurn(reasoning="The README has a note. I will read it.", field=field, failed=True),
        AssistantTurn(reasoning="Next comes the README itself.", field=field, calls=(reading,)),
        ToolResult(reading.id, "# Notes\n\nTODO: describe the settings"),
    ]


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
