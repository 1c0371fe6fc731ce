"""Read Claude Code's session logs, and what `claude -p --output-format stream-json` prints.

Each block of a reply has a row of its own. A stream that broke leaves its finished blocks behind, which can look like a
think-only stop: 2.1 even gives them the stop reason `end_turn`. Only a count of output tokens shows that it ended.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from replay_formats.conversation import Json
from swarm.importers.session_log import NO_OUTCOME, NOT_KEPT, LoggedTurn, SessionLog, count_at, time_of
from swarm.record import Recording
from swarm.wire import RequestTerms
from swarm.wire.apis import MESSAGES
from swarm.wire.documents import encode, member, objects
from swarm.wire.events import error_message, text_in

MARK = re.compile(rb'"parentUuid"\s*:|"claude_code_version"\s*:|"type"\s*:\s*"(?:assistant|queue-operation)"')
_STATUS = re.compile(r"API Error: (\d{3})\b")
_CONNECTION = re.compile(r"connect|timed? ?out", re.IGNORECASE)
# How the CLI's own messages to the model begin.
_NO_OUTPUT = "[Your previous response had no visible output"
_CUT_OFF = "Your response above was cut off mid-stream"
_INTERRUPTED = "[Request interrupted by user"
# Some servers count a few output tokens before the first block.
_OPENING_TOKENS = 10
_NO_STOP_REASON = "unknown"


@dataclass
class _ClaudeTurn(LoggedTurn):
    key: object = None
    blocks: list[Json] = field(default_factory=list)
    confirmed: bool = False
    """The CLI went on as it does after a whole reply."""
    aborted: bool = False
    calls_unknown_tool: bool = False

    @property
    def is_finished(self) -> bool:
        usage = member(self.body, "usage")
        if self.confirmed or self.aborted:
            return self.confirmed
        if self.body.get("stop_reason"):
            return count_at(usage, "output_tokens") > 0 or not count_at(usage, "input_tokens")
        return count_at(usage, "output_tokens") > _OPENING_TOKENS

    @property
    def can_be_judged(self) -> bool:
        has_answer = any(block.get("type") != "thinking" for block in self.blocks)
        return bool(self.error or self.cut or self.is_finished or (has_answer and not self.aborted))


def belongs_to_a_log(folder: Path) -> bool:
    """Whether a folder holds the sub-agents of the log beside it."""
    return (folder / "subagents").is_dir() and folder.with_name(f"{folder.name}.jsonl").is_file()


def open_log(path: Path) -> Recording:
    """A session, with the sub-agents in the folder of its name."""
    log, agents, seen = SessionLog("claude-code", MESSAGES), dict[str, _AgentRows](), set[str]()
    for file in [path, *sorted((path.parent / path.stem).glob("subagents/**/agent-*.jsonl"))]:
        writers: set[_AgentRows] = set()
        for row in log.rows(file):
            if not row:
                while writers:
                    writers.pop().note_torn_row()
                continue
            # A resumed session repeats rows.
            if isinstance(uuid := row.get("uuid"), str):
                if uuid in seen:
                    continue
                seen.add(uuid)
            version = row.get("version") or row.get("claude_code_version")
            log.version = log.version or (version if isinstance(version, str) else None)
            other = row.get("agentId") or row.get("parent_tool_use_id") or (row.get("isSidechain") and "sidechain")
            name = f"agent-{other}" if other else "main"
            writers.add(agents.setdefault(name, _AgentRows(name)))
            agents[name].add(row)
    for turn in (turn for agent in agents.values() for turn in agent.turns):
        if turn.can_be_judged:
            log.turns.append(_completed(turn))
        else:
            log.left_out[NO_OUTCOME] += 1
    return log.as_recording(path)


def _completed(turn: _ClaudeTurn) -> LoggedTurn:
    ending = ("stop_reason", "stop_sequence", "usage") if turn.is_finished else ()
    turn.body = {key: turn.body.get(key) for key in ("id", "model", *ending)} | {"content": turn.blocks}
    if turn.is_finished:
        turn.body["stop_reason"] = turn.body["stop_reason"] or _NO_STOP_REASON
    names = {str(block.get("name")) for block in turn.blocks if block.get("type") == "tool_use"}
    # Tools can be loaded in mid-session, without showing in the request's list.
    if turn.terms and not names <= (turn.terms.tools or {}).keys() and not turn.calls_unknown_tool:
        turn.terms = msgspec.structs.replace(turn.terms, tools=None)
    return turn


class _AgentRows:
    """Folds one agent's rows into turns."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.turns: list[_ClaudeTurn] = []
        self._tools: dict[str, object] = {}
        self._calls: dict[str, tuple[_ClaudeTurn, Json]] = {}
        self._is_waiting = False
        """The last turn is a request that nothing has answered yet."""
        self._has_reply = self._was_prompted = self._is_torn = False

    def note_torn_row(self) -> None:
        """It may be a block of the open reply, or the first of the next."""
        self._is_torn = True
        if self._has_reply or self._is_waiting:
            self.turns[-1].is_torn = True

    def add(self, row: Json) -> None:
        message = member(row, "message")
        match row.get("type"):
            case "api-request-shape":
                self._tools[str(row.get("shapeHash"))] = member(row, "shape").get("tools")
            case "api-request":
                self._is_waiting = self._is_torn = False
                self._answered(row).terms = self._terms(row)
                self._is_waiting, self._has_reply = True, False
            case "assistant" if row.get("isApiErrorMessage") or message.get("model") == "<synthetic>":
                self._add_notice(row, text_in(message.get("content")))
            case "assistant" if message:
                self._add_blocks(row, message)
            case "system" if row.get("subtype") == "api_error":
                error = member(row, "error")
                words = error.get("formatted") or error.get("error") or error.get("message") or "the request failed"
                self._fail(row, error_message(words), count_at(error, "status"))
            case "user":
                self._add_user(row, message)
            case "result" if self._has_reply and row.get("stop_reason") and not row.get("is_error"):
                self.turns[-1].confirmed, self.turns[-1].body["stop_reason"] = True, row["stop_reason"]

    def _terms(self, request: Json) -> RequestTerms | None:
        tools = self._tools.get(str(request.get("shapeHash")))
        return MESSAGES.read_terms(encode(member(request, "params") | {"tools": tools}))

    def _answered(self, row: Json) -> _ClaudeTurn:
        """The request that a row answers. Older versions log no requests, so there it makes a new turn."""
        if not self._is_waiting:
            self.turns.append(_ClaudeTurn(self.name, time_of(row), follows_prompt=self._was_prompted))
        self.turns[-1].is_torn |= self._is_torn
        self._is_waiting = self._was_prompted = self._is_torn = False
        self.turns[-1].ended = time_of(row)
        return self.turns[-1]

    def _add_blocks(self, row: Json, message: Json) -> None:
        key = row.get("requestRef") or (row.get("requestId"), message.get("id"))
        turn = self.turns[-1] if self.turns else None
        if turn is None or turn.key != key or _is_another_reply(message, turn):
            turn = self._answered(row)
        turn.key, turn.ended, self._has_reply = key, time_of(row), True
        turn.aborted |= bool(row.get("isAbortedMidStream"))
        turn.body = message | {"stop_reason": message.get("stop_reason") or turn.body.get("stop_reason")}
        content = message.get("content")
        for block in map(
            _as_received, [{"type": "text", "text": content}] if isinstance(content, str) else objects(content)
        ):
            turn.blocks.append(block)
            if block.get("type") == "tool_use":
                self._calls[str(block.get("id"))] = turn, block

    def _add_notice(self, row: Json, words: str) -> None:
        """The CLI writes these itself, and not all of them are failed requests."""
        status = count_at(row, "apiErrorStatus") or (int(found[1]) if (found := _STATUS.search(words)) else 0)
        if status or (words.startswith(("API Error", "Request timed")) and _CONNECTION.search(words)):
            self._fail(row, words, status)

    def _fail(self, row: Json, words: str, status: int) -> None:
        if self._has_reply and not self.turns[-1].is_finished:
            self.turns[-1].cut = words
        else:
            turn = self._answered(row)
            turn.error, turn.status = words, status or None
        self._has_reply = False

    def _add_user(self, row: Json, message: Json) -> None:
        words = text_in(message.get("content"))
        results = [block for block in objects(message.get("content")) if block.get("type") == "tool_result"]
        if words.startswith(_NO_OUTPUT):
            (self.turns[-1] if self._has_reply else self._answered(row)).confirmed = True
        elif self._has_reply and words.startswith(_CUT_OFF):
            self.turns[-1].cut = "Claude Code found it cut off in mid-stream"
        elif self._has_reply and words.startswith(_INTERRUPTED):
            self.turns[-1].aborted |= not self.turns[-1].body.get("stop_reason")
        elif not (results or row.get("isMeta")):
            self._was_prompted = True
        for result in results:
            self._note_refusal(result)
        self._has_reply = self._is_torn = False

    def _note_refusal(self, result: Json) -> None:
        if result.get("is_error") and (call := self._calls.get(str(result.get("tool_use_id")))):
            (turn, block), words = call, text_in(result.get("content"))
            turn.calls_unknown_tool |= "No such tool" in words
            # 2.0 logs arguments that are not JSON as `{}`.
            if "InputValidationError" in words and block.get("input") == {}:
                block["input"] = NOT_KEPT


def _is_another_reply(message: Json, turn: _ClaudeTurn) -> bool:
    """Some gateways give all replies one id. Their prompts still differ in length."""
    sizes = {count_at(member(each, "usage"), "input_tokens") for each in (message, turn.body)}
    return bool(turn.body.get("stop_reason")) and len(sizes - {0}) > 1


def _as_received(block: Json) -> Json:
    if block.get("type") == "redacted_thinking" or (block.get("type") == "thinking" and not block.get("thinking")):
        return {"type": "thinking", "thinking": NOT_KEPT}
    unparsed = member(member(block, "input"), "__unparsedToolInput")
    return block | {"input": str(unparsed.get("raw"))} if unparsed else block
