"""Recorded traffic in place of the swarm's own tasks. Its requests are sent again, and no tool is ever run."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from replay_formats import BodyError, ReplayFormat, build_body, read_body
from swarm.agents.settings import RunSettings
from swarm.errors import UsageError
from swarm.isolate.request import RawRequest
from swarm.replay.traffic import RecordedRequest, Traffic, read_traffic
from swarm.wire.apis import APIS

_OPTIONS = ("stream", "temperature", "top_p", "effort")
_OF_OWN_PROMPTS = ("tasks", "folder", "nudge", "prefix_tokens", "history_tokens")
_OF_OWN_AGENTS = (*_OF_OWN_PROMPTS, "client", "profile", "api", "attempts", "backoff_scale", "ramp")


class Workload:
    """All arms share one. It is read when it is first needed."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def _traffic(self) -> Traffic:
        return read_traffic([self.path])

    @property
    def notes(self) -> list[str]:
        """What a reader of the results must know."""
        traffic = self._traffic
        notes = [f"The prompts come from {len(traffic.conversations):,} recorded conversation(s)."]
        notes += [f"Left out of the traffic: {count:,} request(s) {why}." for why, count in traffic.left_out.items()]
        if traffic.is_biased:
            notes.append("Its requests were kept for having failed, so the rates are not those of all traffic.")
        return notes

    def draw(self, settings: RunSettings) -> Iterator[list[RecordedRequest]]:
        """For each agent, up to `max_steps` turns in a row. A conversation comes again only after all others."""
        chance, everything = random.Random(settings.seed), self._traffic.conversations
        order = chance.sample(everything, len(everything))
        for number in range(settings.agents):
            conversation = order[number % len(order)]
            # A client's retry exists only because a reply failed.
            turns = [request for request in conversation if not request.judged.attempt.retry] or conversation
            start = int(chance.random() * max(1, len(turns) - settings.max_steps + 1))
            yield turns[start : start + settings.max_steps]


@dataclass(frozen=True)
class ArmTraffic:
    """A workload as one arm sends it. What the plan does not set stays as it was recorded."""

    workload: Workload
    given: dict[str, Any]

    def __post_init__(self) -> None:
        if key := next((key for key in _OF_OWN_AGENTS if key in self.given), None):
            raise UsageError(f"`{key}` shapes the swarm's own agents, so it does not go with `traffic`.")

    def request(self, recorded: RecordedRequest, model: str | None) -> RawRequest:
        request, given = recorded.load(), self.given
        replay = ReplayFormat(**{key: given[key] for key in ReplayFormat.__struct_fields__ if key in given})
        try:
            read = read_body(request.body, request.api)
        except BodyError as error:
            raise UsageError(f"Request {recorded.number} of {self.workload.path} cannot be varied: {error}") from None
        chosen = {key: None if given[key] == "" else given[key] for key in _OPTIONS if key in given}
        options = replace(read.options, **chosen)
        body = build_body(read.conversation, replay, options, read.api) | {"model": model}
        if "max_tokens" in given:
            body = APIS[request.api].with_limit(body, given["max_tokens"])
        varied = RawRequest(request.api, body | given.get("extra_body", {}))
        return varied if varied.body.get("stream") else varied.without("stream_options")
