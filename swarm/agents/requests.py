"""From a run's settings to the bytes of its requests."""

import msgspec

from replay_formats import Conversation, RequestOptions, SystemMessage
from swarm.agents import prompts
from swarm.agents.settings import RunSettings
from swarm.wire.apis import agent_api
from swarm.wire.documents import Json
from swarm.wire.token_sources import DEFAULT_SOURCE


class RequestBuilder:
    """Builds the requests of one run."""

    def __init__(self, settings: RunSettings, model: str) -> None:
        self._api = agent_api(settings.api)
        self._profile = settings.resolved_profile()
        offered = self._profile.tools
        prefix_tokens = 0 if offered else settings.prefix_tokens
        tools = prompts.declarations(prefix_tokens)
        self.system = SystemMessage(prompts.system_prompt(prefix_tokens, settings.nudge))
        self._options = RequestOptions(
            model=model,
            tools=[tool for tool in tools if not offered or tool["function"]["name"] in offered],
            stream=settings.stream,
            max_tokens=self._profile.max_tokens or self._api.default_limit,
            effort=self._profile.effort or None,
            temperature=settings.temperature,
            top_p=settings.top_p,
            cache_key=f"swarm-{settings.seed}" if self._profile.sends_cache_key else None,
            id_seed=settings.seed,
            extra=settings.extra_body,
        )

    def body(self, conversation: Conversation, *, token_ids: bool) -> bytes:
        """The request for the model's next turn."""
        body = self._api.build_body(conversation, self._profile.format, self._options)
        asking = DEFAULT_SOURCE.asking(self._api) if token_ids else {}
        return msgspec.json.encode(body | asking if self.leaves_open(asking) else body)

    def leaves_open(self, fields: Json) -> bool:
        """Whether the settings say nothing of these fields."""
        return self._options.extra.keys().isdisjoint(fields)
