"""The settings of a run. Each is a flag of `swarm run` and can be a factor in a plan."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from replay_formats import PROFILES, FailedThinking, Ids, Profile, Provider, Ramp, Reasoning, ThinkingKeep
from swarm.formats.choice import FormatChoice
from swarm.validation import suggest
from swarm.wire.apis import AgentApiName

MAX_AGENTS = 10_000
_MOST_TOKENS = 2_000_000
_LONGEST_WAIT = 86_400

_AgentCount = Annotated[int, Meta(ge=1, le=MAX_AGENTS)]
_Count = Annotated[int, Meta(ge=1, le=_MOST_TOKENS)]
_Tokens = Annotated[int, Meta(ge=0, le=_MOST_TOKENS)]
_Seconds = Annotated[float, Meta(ge=0, le=_LONGEST_WAIT)]


def _help(text: str) -> Meta:
    return Meta(description=text)


class RunSettings(FormatChoice, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Where a setting is None, the profile or the server decides."""

    agents: Annotated[_AgentCount, _help("Sub-agents, each with one task.")] = 12
    concurrency: Annotated[_AgentCount | None, _help("Most agents at work at once. Default: all.")] = None
    ramp: Annotated[_Seconds | None, _help("Seconds between launches after the first five. 0: all at once.")] = None
    seed: Annotated[int, _help("Fixes the tasks, the code base and the client's own draws.")] = 0
    tasks: Annotated[str | None, _help("A text file of your own tasks, one a line.")] = None
    folder: Annotated[str | None, _help("A folder for your tasks to read. It is never written to.")] = None
    max_steps: Annotated[_Count, _help("Model turns after which an agent is given up.")] = 30

    client: Annotated[str | None, _help("Run a real client: kimi-code@VERSION, or its executable.")] = None
    profile: Annotated[str, _help(f"The client to imitate: {', '.join(PROFILES)}.")] = "kimi-code-0.39"
    reasoning: Annotated[Reasoning | None, _help("Where earlier reasoning is replayed.")] = None
    thinking_keep: Annotated[ThinkingKeep | None, _help("kimi-code's thinkingKeep. Only strip removes any.")] = None
    provider: Annotated[Provider | None, _help("kimi-code's provider type.")] = None
    ids: Annotated[Ids | None, _help("How tool-call ids are replayed.")] = None
    failed_thinking: Annotated[FailedThinking | None, _help("Whether failed attempts stay in the history.")] = None
    attempts: Annotated[_Count | None, _help("Attempts for one step, the first included.")] = None
    backoff_scale: Annotated[_Seconds, _help("Multiplies the wait between attempts.")] = 1.0

    api: Annotated[AgentApiName, _help("The API to call.")] = "chat"
    stream: Annotated[bool, _help("Stream the replies.")] = True
    temperature: Annotated[Annotated[float, Meta(ge=0, le=100)] | None, _help("Sampling temperature.")] = None
    top_p: Annotated[Annotated[float, Meta(gt=0, le=1)] | None, _help("Nucleus sampling.")] = None
    effort: Annotated[str | None, _help("Reasoning effort. An empty value leaves the field out.")] = None
    max_tokens: Annotated[_Count | None, _help("The limit on a reply's tokens.")] = None
    nudge: Annotated[bool, _help("Tell the model never to end a turn with thinking alone.")] = False
    prefix_tokens: Annotated[_Tokens, _help("Size of the system prompt and tools that all agents share.")] = 16_000
    history_tokens: Annotated[_Tokens, _help("Size of the earlier work that each agent starts with.")] = 0
    extra_body: Annotated[dict[str, Any], _help("A JSON object to merge into each request.")] = msgspec.field(
        default_factory=dict
    )
    timeout: Annotated[float, Meta(gt=0, le=_LONGEST_WAIT), _help("Seconds of silence that end an attempt.")] = 600.0

    token_ids: Annotated[bool, _help("Ask the server for raw tokens, which prove causes.")] = True
    replays: Annotated[
        Annotated[int, Meta(ge=0, le=100)], _help("Most replays to get the tokens of a failure on Messages.")
    ] = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.profile not in PROFILES:
            raise ValueError(f"There is no profile `{self.profile}`. {suggest(self.profile, PROFILES)}")
        if self.folder and not self.tasks:
            raise ValueError("`folder` needs `tasks`, since the generated tasks are about the generated code base")

    def resolved_profile(self) -> Profile:
        """The profile with these settings laid over it."""
        profile = PROFILES[self.profile]
        replay = self._given("reasoning", "thinking_keep", "provider", "ids", "failed_thinking")
        return msgspec.structs.replace(
            profile,
            format=msgspec.structs.replace(profile.format, **replay),
            retry=msgspec.structs.replace(profile.retry, **self._given("attempts")),
            ramp=profile.ramp if self.ramp is None else Ramp(profile.ramp.at_once, self.ramp),
            **self._given("max_tokens", "effort"),
        )

    def _given(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}
