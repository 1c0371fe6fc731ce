"""Read Codex's session logs, the `rollout-*.jsonl` files.

A reply's items have a row each. A stream that broke leaves its finished items behind, which can look like a think-only
stop. Only a new count of tokens shows that a reply ended.

A fork's log, as a sub-agent's may be, begins with its parent's counts of tokens, without the replies that they count.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from replay_formats.conversation import Json
from swarm.importers.session_log import NO_OUTCOME, NOT_KEPT, LoggedTurn, SessionLog, count_at, time_of
from swarm.record import Recording
from swarm.wire.apis import RESPONSES
from swarm.wire.documents import member
from swarm.wire.events import text_in

MARK = re.compile(rb'"type"\s*:\s*"(?:session_meta|response_item)"')
_INCOMPLETE = re.compile(r"Incomplete response returned, reason: (\w+)")
_TIMED_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f-]{21}")
# Where turns have no such ids, a pause shows where the copy ends.
_COPYING_SECONDS = 0.5
_CUT = "stream disconnected before completion"
_REQUEST_FAILED = re.compile(r"^\{|status:? \d{3}|error sending request|[Cc]onnection failed|high demand")


def open_log(path: Path) -> Recording:
    rollout = _Rollout(SessionLog("codex", RESPONSES))
    for row in _own_rows(rollout.log.rows(path)):
        if row:
            rollout.add(row)
        else:
            rollout.note_torn_row()
    rollout.give_up()
    return rollout.log.as_recording(path)


def _own_rows(rows: Iterator[Json]) -> Iterator[Json]:
    """The header, and the rows after those that a fork copied from its parent."""
    first = next(rows, {})
    header = member(first, "payload") if first.get("type") == "session_meta" else {}
    yield first
    is_copy, has_ids = bool(header.get("forked_from_id")), False
    last_time = time_of(first)
    # Ids begin with their time, so a turn of its own sorts after the thread's id.
    start = str(header.get("id") or "").replace("-", "")
    for position, row in enumerate(rows, 1):
        payload, now = member(row, "payload"), time_of(row)
        if position == 1 and not first and row.get("type") == "session_meta":
            is_copy, start, last_time = True, f"{int(now * 1000):012x}", now  # Its own header is torn.
        if is_copy:
            turn = str(payload.get("turn_id"))
            has_ids |= bool(_TIMED_ID.fullmatch(turn))
            is_copy = not (
                0 < count_at(header, "subagent_history_start_ordinal") <= count_at(row, "ordinal")
                or (_TIMED_ID.fullmatch(turn) and turn.replace("-", "")[:12] >= start[:12])
                or (not has_ids and now - last_time > _COPYING_SECONDS)
            )
            last_time = now or last_time
        if not is_copy:
            yield row
        elif payload.get("type") == "token_count":
            yield row | {"type": "inherited"}


class _Rollout:
    def __init__(self, log: SessionLog) -> None:
        self.log = log
        self._agent, self._model = "main", None
        self._items: list[Json] = []
        self._now = self._asked_at = 0.0
        self._was_asked = self._was_prompted = False
        self._latest: LoggedTurn | None = None
        """The reply that ended last, until the next request."""
        self._total: Json | None = None
        """The session's tokens so far. None until the log has counted any."""
        self._awaits_count = False
        """Newer versions end a reply with a record of its usage, which the next count only repeats."""
        self._stalled = self._is_torn = False

    def note_torn_row(self) -> None:
        """It may be an item of the open reply, or say how the latest one ended."""
        self._is_torn = True
        if self._latest:
            self._latest.is_torn = True

    def add(self, row: Json) -> None:
        payload, self._now = member(row, "payload"), time_of(row)
        match row.get("type"), payload.get("type"):
            case "session_meta", _:
                self.log.version = str(payload.get("cli_version") or "") or None
                if "subagent" in member(payload, "source"):
                    self._agent = f"agent-{str(payload.get('id'))[-8:]}"
            case "turn_context", _:
                self._model = payload.get("model")
            case "response_item", _:
                self._add_item(payload)
            case "token_usage_record", _:
                self._finish(member(payload, "usage"))
                self._awaits_count = True
            case "inherited", _:
                self._total = member(member(payload, "info"), "total_token_usage") or self._total
            case "event_msg", "token_count":
                self._add_count(member(payload, "info"))
            case "event_msg", "task_complete" | "error":
                self._end_task(str(member(payload, "error").get("message") or payload.get("message") or ""))
            case "event_msg", "turn_aborted":
                self.give_up()
            # A server that compacts the history itself bills tokens, and sends no item.
            case "compacted", _ if self._latest and not self._latest.body["output"]:
                self.log.turns.pop()
                self._latest = None

    def give_up(self) -> None:
        """Close a reply that nothing confirmed. A call, or an answer in a log that counts nothing, still shows."""
        kinds = {str(item.get("type")) for item in self._items}
        if any(kind.endswith("_call") for kind in kinds) or ("message" in kinds and self._total is None):
            self._close()
        elif kinds:
            self.log.left_out[NO_OUTCOME] += 1
            self._items = []

    def _add_item(self, item: Json) -> None:
        kind = str(item.get("type"))
        role = "user" if kind == "agent_message" else item.get("role")
        if kind == "reasoning" or kind.endswith("_call") or role == "assistant":
            if self._stalled:
                self.give_up()
            is_hidden = kind == "reasoning" and not text_in(item.get("content") or item.get("summary"))
            self._items.append(item | {"content": NOT_KEPT} if is_hidden and item.get("encrypted_content") else item)
            self._stalled, self._awaits_count, self._latest = False, False, None
        elif role or kind.endswith("_output"):
            # Some versions log a call's result before the count of its reply.
            self._stalled = True
            if role:
                self.give_up()
            self._was_asked, self._latest = True, None
            self._was_prompted |= role == "user"
            self._asked_at = self._asked_at if self._items else self._now

    def _add_count(self, info: Json) -> None:
        """The count is also repeated unchanged: after a failed stream, or when the next request begins."""
        total, usage = member(info, "total_token_usage"), member(info, "last_token_usage")
        is_new = total != (self._total or {}) and count_at(usage, "output_tokens") > 0
        self._total = total or self._total or {}
        if is_new and not self._awaits_count and (self._items or self._was_asked):
            self._finish(usage)
        else:
            self._stalled = True
        self._awaits_count &= not is_new

    def _finish(self, usage: Json) -> None:
        details = {"output_tokens_details": {"reasoning_tokens": usage.get("reasoning_output_tokens")}}
        self._latest = self._close(status="completed", usage=usage | details)

    def _end_task(self, error: str) -> None:
        if incomplete := _INCOMPLETE.search(error):
            turn = self._latest or self._close()
            turn.body |= {"status": "incomplete", "incomplete_details": {"reason": incomplete[1]}}
        elif _CUT in error and (self._items or not _REQUEST_FAILED.search(error)):
            self._close().cut = error
        elif _REQUEST_FAILED.search(error):
            self.give_up()
            self._close().error = error
        elif self._items and not error and self._total is None:
            self._close(status="completed")
        else:
            self.give_up()
        self._latest = None

    def _close(self, **ending: object) -> LoggedTurn:
        body = {"model": self._model, "output": self._items} | ending
        turn = LoggedTurn(self._agent, self._asked_at, self._now, body, follows_prompt=self._was_prompted)
        turn.is_torn, self._is_torn = self._is_torn, False
        self.log.turns.append(turn)
        self._items, self._asked_at = [], self._now
        self._was_asked = self._was_prompted = False
        return turn
