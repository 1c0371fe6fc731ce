"""The requests in any record that can be sent again, grouped by conversation."""

import heapq
import random
import re
import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scipy.cluster.hierarchy import DisjointSet
from xxhash import xxh3_64

from replay_formats import AssistantTurn, OpaqueItem
from swarm.diagnose import JudgedAttempt, judge_recording
from swarm.errors import SwarmError
from swarm.formats.tokenizer import Decoder
from swarm.importers.bundle import is_bundle
from swarm.importers.detect import open_recordings
from swarm.isolate.request import RawRequest
from swarm.record import Attempt
from swarm.wire import Reply
from swarm.wire.apis import AGENT_APIS
from swarm.wire.documents import parse
from swarm.wire.events import text_in

MOST_AT_ONCE = 256
_UNKNOWN_AGENT = "agent"
# These say that the server was away, busy or closed to the client, and nothing of how it handles the request.
_NO_ANSWER = (None, 401, 403, 404, 408, 429, 502, 503, 504, 529)
_SERVER_STATE = ("previous_response_id", "conversation", "prompt", "background", "container", "kv_transfer_params")
_HOSTED_TOOL_FIELDS = ("mcp_servers", "web_search_options")
# How the types of the tools that a client runs begin. The server may run any other.
_CLIENT_TOOLS = re.compile("function|custom|namespace|local_shell|apply_patch|bash_|text_editor_|computer|memory_")


@dataclass(frozen=True, slots=True)
class RecordedRequest:
    number: int
    """Its place in the records, from 1."""
    agent: tuple[str, str] | None
    """The record and the agent in it, where that is known."""
    judged: JudgedAttempt

    def load(self) -> RawRequest:
        request = _request_of(self.judged.attempt)
        assert request is not None
        return request


@dataclass
class Traffic:
    conversations: list[list[RecordedRequest]] = field(default_factory=list)
    """In random order, and each in the order in which it was recorded."""
    left_out: Counter[str] = field(default_factory=Counter)
    """By the reason."""
    concurrency: int = 1
    """The 95th percentile of the requests in flight as each recorded one began, itself included."""
    is_biased: bool = False
    """Requests were kept because they failed."""


def is_unanswered(reply: Reply) -> bool:
    return reply.client_left or reply.status in _NO_ANSWER


def read_traffic(
    paths: Sequence[Path], most: int | None = None, decoder: Decoder | None = None, *, needs_replies: bool = False
) -> Traffic:
    """`most` takes a random sample. It is the same every time, and part of any larger one."""
    traffic, times, rng = Traffic(is_biased=any(map(is_bundle, paths))), list[tuple[float, float]](), random.Random(0)

    def replayable() -> Iterator[RecordedRequest]:
        recordings = (each for path in dict.fromkeys(paths) for each in open_recordings(path))
        replies = ((each.source, judged) for each in recordings for judged in judge_recording(each, decoder))
        for number, (source, judged) in enumerate(replies, 1):
            if (attempt := judged.attempt).asked_by:
                continue
            if attempt.started:
                times.append((attempt.started, attempt.ended))
            traffic.is_biased |= attempt.counted_as is not None
            if reason := _obstacle(_request_of(attempt)):
                traffic.left_out[reason] += 1
            elif needs_replies and is_unanswered(attempt.reply):
                traffic.left_out["that the recorded server did not answer"] += 1
            else:
                agent = None if attempt.agent == _UNKNOWN_AGENT else (source, attempt.agent)
                yield RecordedRequest(number, agent, judged)

    sample = heapq.nsmallest(most or sys.maxsize, replayable(), key=lambda _: rng.random())
    if not sample:
        reasons = "".join(f" Left out: {count:,} {reason}." for reason, count in traffic.left_out.items())
        raise SwarmError(f"No request can be replayed.{reasons} Record some with `swarm proxy --out DIR`.")
    traffic.conversations = _conversations(sample)
    rng.seed(0)
    rng.shuffle(traffic.conversations)
    # Single replies that all failed were probably saved because they did.
    traffic.is_biased |= all(each.agent is None and each.judged.verdict.symptom != "ok" for each in sample)
    starts, ends = sorted(start for start, _ in times), sorted(end for _, end in times)
    in_flight = sorted(bisect_right(starts, start) - bisect_right(ends, start) for start in starts) or [1]
    traffic.concurrency = min(max(1, in_flight[int(0.95 * len(in_flight))]), MOST_AT_ONCE)
    return traffic


def _request_of(attempt: Attempt) -> RawRequest | None:
    exchange = attempt.exchange()
    if exchange is None or exchange.api not in AGENT_APIS:
        return None
    request = RawRequest(exchange.api, parse(exchange.request)).without_token_fields()
    is_stored = request.body.get("store", AGENT_APIS[request.api].stores_replies) is not False
    return request.with_fields({"store": False}) if is_stored else request


def _obstacle(request: RawRequest | None) -> str | None:
    """Why it is left out, as it would follow a number."""
    if request is None or not request.body.get(AGENT_APIS[request.api].form.history_key):
        return "without a stored conversation"
    has_reference = any(item.get("type") == "item_reference" for item in request.history)
    if has_reference or any(map(request.body.get, _SERVER_STATE)):
        return "with state on the server, such as `previous_response_id`"
    kinds = [str(tool.get("type") or "function") for tool in request.tools]
    if any(name in request.body for name in _HOSTED_TOOL_FIELDS) or not all(map(_CLIENT_TOOLS.match, kinds)):
        return "with a tool that the server would run"
    return None


def _conversations(sample: list[RecordedRequest]) -> list[list[RecordedRequest]]:
    """Requests belong together if one agent sent them, or if the history of one begins with that of another."""
    digests = {each.number: _digests(each.load()) for each in sample}
    related = DisjointSet(beginnings[-1] for beginnings in digests.values())
    for request in sample:
        beginnings = digests[request.number]
        if request.agent:
            related.add(request.agent)
        for relative in (*beginnings, request.agent):
            if relative in related:
                related.merge(beginnings[-1], relative)
    groups: dict[object, list[RecordedRequest]] = {}
    for request in sorted(sample, key=lambda each: each.number):
        groups.setdefault(related[digests[request.number][-1]], []).append(request)
    return list(groups.values())


def _digests(request: RawRequest) -> list[bytes]:
    """One for each beginning of the history. The model's own turns play no part, since clients rewrite them."""
    inputs = [each for each in request.conversation if not isinstance(each, AssistantTurn)]
    texts = [each.item if isinstance(each, OpaqueItem) else text_in(each.content) for each in inputs]
    running, digests = xxh3_64(), []
    for text in texts or [str(request.body.get("input"))]:
        running.update(ascii(text).encode())
        digests.append(running.digest())
    return digests
