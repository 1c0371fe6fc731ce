"""Why a request failed. Before 0.40 only the session's log says, and its lines name no agent."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple, TypeVar

from swarm.importers.files import File

Key = TypeVar("Key", bound=Hashable)

_LINE = re.compile(r"(\S+) WARN +llm request failed")
_FIELD = re.compile(r' (\w+)=(?:"((?:[^"\\]++|\\.)*+)"|(\S*))')
_FINISH = re.compile(r"\bfinishReason=(\w+)")
_RAW_FINISH = re.compile(r"\brawFinishReason=(\w+)")
_CLOCK_SLACK_MS = 2


class LoggedFailure(NamedTuple):
    name: str
    message: str
    status: int | None = None
    time: float | None = None
    """When the log has it, in milliseconds."""

    @property
    def is_empty_reply(self) -> bool:
        return self.name == "APIEmptyResponseError"

    @property
    def had_thinking(self) -> bool:
        return self.is_empty_reply and "only thinking" in self.message

    @property
    def finish_reason(self) -> str | None:
        """The CLI's word, such as `completed`."""
        return match[1] if (match := _FINISH.search(self.message)) else None

    @property
    def raw_finish_reason(self) -> str | None:
        """The server's word, such as `stop`."""
        return match[1] if (match := _RAW_FINISH.search(self.message)) else None


class FailedRequest(NamedTuple):
    """A failed request, with the times between which it was logged."""

    turn_step: str
    started: float
    ended: float


def read_log(files: Iterable[File]) -> dict[str, list[LoggedFailure]]:
    """The logged failures by `turnStep`, oldest first."""
    failures = defaultdict(list)
    for line in (line for file in files for line in file.lines() if b"llm request failed" in line):
        text = line.decode(errors="replace")
        if start := _LINE.match(text):
            fields = {name: quoted or bare for name, quoted, bare in _FIELD.findall(text)}
            with suppress(ValueError, OverflowError):
                time = datetime.fromisoformat(start[1]).timestamp() * 1000
                status = int(fields["statusCode"]) if "statusCode" in fields else None
                failure = LoggedFailure(fields.get("errorName", ""), fields.get("errorMessage", ""), status, time)
                failures[fields.get("turnStep", "")].append(failure)
    return {turn_step: sorted(found, key=_time) for turn_step, found in failures.items()}


def join_log(spans: Mapping[Key, FailedRequest], log: Mapping[str, list[LoggedFailure]]) -> dict[Key, LoggedFailure]:
    """Give each failed request its line of the log. Agents of a swarm share step numbers, so time decides."""
    by_step = defaultdict(list)
    for key, span in sorted(spans.items(), key=lambda item: item[1].ended):
        by_step[span.turn_step].append(key)
    joined = {}
    for turn_step, keys in by_step.items():
        lines = log.get(turn_step, [])
        # One process writes both, so with nothing missing they are in one order, even within a millisecond.
        in_order = len(lines) == len(keys)
        for position, key in enumerate(keys):
            first = bisect_left(lines, spans[key].started - _CLOCK_SLACK_MS, key=_time)
            end = bisect_right(lines, spans[key].ended + _CLOCK_SLACK_MS, key=_time)
            if in_order and first <= position < end:
                joined[key] = lines[position]
            elif first < end:
                latest = bisect_right(lines, spans[key].ended + 0.5, key=_time) - 1
                joined[key] = lines[max(first, latest)]
    return joined


def _time(failure: LoggedFailure) -> float:
    return failure.time or 0
