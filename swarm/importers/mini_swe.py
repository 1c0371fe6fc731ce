"""Read a mini-swe-agent trajectory, which keeps each whole reply: those that it refused too."""

import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from replay_formats import ReplayFormat, RequestOptions
from replay_formats.conversation import Json
from swarm.errors import SwarmError
from swarm.importers.files import read_text
from swarm.importers.session_log import no_raw_tokens
from swarm.record import AgentOutcome, Attempt, Recording, RunInfo, Table
from swarm.text import one_line
from swarm.wire import Exchange, Reply, assemble
from swarm.wire.apis import AGENT_APIS, api_of_reply
from swarm.wire.documents import encode, member
from swarm.wire.reply import parse_arguments

SUFFIX = ".traj.json"

_MARK = re.compile(rb'"mini_version"\s*:|"trajectory_format"\s*:\s*"mini-swe-agent|"model_stats"\s*:')
_PROBE_BYTES = 2**12
# The declaration is not in the trajectory, so its descriptions are left out.
_BASH = {
    "name": "bash",
    "parameters": {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
}


class _Model(msgspec.Struct):
    model_name: str = ""


class _Config(msgspec.Struct):
    model: _Model = msgspec.field(default_factory=_Model)
    model_type: str = ""


class _Info(msgspec.Struct):
    exit_status: str | None = None
    mini_version: str = ""
    config: _Config = msgspec.field(default_factory=_Config)


class _Trajectory(msgspec.Struct):
    messages: list[Json]
    info: _Info = msgspec.field(default_factory=_Info)

    @property
    def uses_tools(self) -> bool:
        """Version 1, and the text-based models of version 2, put commands in the text."""
        return not self.info.mini_version.startswith("1.") and "textbased" not in self.info.config.model_type.lower()


def is_trajectory(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(_PROBE_BYTES)
        file.seek(max(0, path.stat().st_size - _PROBE_BYTES))
        return path.name.endswith(SUFFIX) or _MARK.search(head + file.read(_PROBE_BYTES)) is not None


def open_trajectory(path: Path) -> Recording:
    trajectory, agent = _read(path), path.name.removesuffix(SUFFIX).removesuffix(".json")
    attempts, status = list(_attempts(trajectory, agent)), trajectory.info.exit_status
    model = next((attempt.reply.model for attempt in attempts if attempt.reply.model), None)
    problems: list[list[str | int | float]] = [
        [attempt.step + 1, attempt.retry + 1, problem]
        for attempt in attempts
        if trajectory.uses_tools and (problem := _call_problem(attempt.reply))
    ]
    outcome = AgentOutcome(agent=agent, completed=status == "Submitted", reason=one_line(status or ""))
    return Recording(
        source=str(path),
        info=RunInfo(
            kind="mini-swe-agent",
            model=_served_name(trajectory.info.config.model.model_name) or model,
            settings={"client_version": trajectory.info.mini_version},
        ),
        attempts=lambda: attempts,
        outcomes=[outcome] if status else [],
        notes=_notes(trajectory, has_problems=bool(problems)),
        tables=[Table("Broken and missing calls", ["step", "attempt", "problem"], problems)] if problems else [],
    )


def _read(path: Path) -> _Trajectory:
    try:
        # Python wrote it, so it may hold NaN or -Infinity, as logprobs do.
        document = json.loads(read_text(path, "a trajectory"), parse_constant=lambda name: None)
        return msgspec.convert(document, _Trajectory)
    except (ValueError, RecursionError) as error:
        raise SwarmError(f"{path} is not a whole mini-swe-agent trajectory: {error}.") from None


def _served_name(name: str) -> str:
    """LiteLLM's provider prefix is not sent."""
    return re.sub(r"^(?:openai|hosted_vllm|openrouter)/", "", name)


def _without_extra(message: Json) -> Json:
    return {key: value for key, value in message.items() if key != "extra"}


def _response(message: Json) -> Json | None:
    """The reply that a message is, or that it complains of."""
    if message.get("object") == "response":
        return _without_extra(message)
    if isinstance(response := member(message, "extra").get("response"), dict):
        return response
    if message.get("role") == "assistant":
        finish_reason = "tool_calls" if message.get("tool_calls") else "stop"
        return {"choices": [{"index": 0, "message": _without_extra(message), "finish_reason": finish_reason}]}
    return None


def _is_refusal(message: Json) -> bool:
    return member(message, "extra").get("interrupt_type") == "FormatError"


def _attempts(trajectory: _Trajectory, agent: str) -> Iterator[Attempt]:
    step = retry = 0
    for position, message in enumerate(trajectory.messages):
        if (response := _response(message)) is None:
            continue
        body = encode({"object": "response"} | response if "output" in response else response)
        api = api_of_reply(body)
        exchange = Exchange(api=api.name, request=b"", response=body, status=200)
        terms = api.read_terms(encode(_settings(trajectory, api.name)))
        with_request = partial(_with_request, exchange, trajectory, position)
        reply = assemble(exchange)
        yield Attempt(
            reply=reply, agent=agent, step=step, retry=retry, terms=terms, exchange=with_request, rebuilt=True
        )
        step, retry = (step, retry + 1) if _is_refusal(message) else (step + 1, 0)


def _with_request(exchange: Exchange, trajectory: _Trajectory, position: int) -> Exchange:
    history: list[Any] = []
    for message in trajectory.messages[:position]:
        output = message.get("output") if message.get("object") == "response" else None
        history += output if isinstance(output, list) else [_without_extra(message)]
    body = _settings(trajectory, exchange.api) | {AGENT_APIS[exchange.api].form.history_key: history}
    return msgspec.structs.replace(exchange, request=encode(body))


def _settings(trajectory: _Trajectory, api: str) -> Json:
    """A request, less its history."""
    model = _served_name(trajectory.info.config.model.model_name)
    tools = [{"type": "function", "function": _BASH}] if trajectory.uses_tools else []
    options = RequestOptions(model=model, tools=tools)
    body = AGENT_APIS[api].build_body([], ReplayFormat(), options)
    return {key: body[key] for key in ("model", "tools") if key in body}


def _call_problem(reply: Reply) -> str | None:
    """mini-swe-agent needs a `bash` call with a command in every reply."""
    for call in reply.calls:
        arguments = parse_arguments(call.arguments)
        if arguments is None:
            return f"arguments are not a JSON object: {one_line(call.arguments, 60)}"
        if call.name != "bash":
            return f"unknown tool: {one_line(call.name, 60)}"
        if "command" not in arguments:
            return "no command in the arguments"
    return None if reply.calls else "no call"


def _notes(trajectory: _Trajectory, *, has_problems: bool) -> list[str]:
    notes = []
    if unread := sum(1 for message in trajectory.messages if _is_refusal(message) and _response(message) is None):
        notes.append(f"Left out: {unread} refused reply(s) that the trajectory does not hold.")
    if has_problems or unread:
        notes.append(no_raw_tokens("mini-swe-agent"))
    return notes
