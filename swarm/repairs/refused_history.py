"""Mend a history whose form the server or its template refuses. No mend loses any of its text.

Each mend is narrow, so that remembering it for a model does not change a form which that model accepts.
"""

import re
from collections.abc import Callable
from functools import partial
from itertools import pairwise, takewhile
from typing import NamedTuple

from replay_formats import BodyForm
from swarm.repairs.base import Repair
from swarm.repairs.flow import Carrier, Flow, Try
from swarm.wire import parse_arguments
from swarm.wire.documents import Json, encode, member, objects
from swarm.wire.memory import REFUSAL_SECONDS

_BRIDGE = "Noted."
_KEY_OF_BROKEN_ARGUMENTS = "unparsed_arguments"


class MendRefusedHistory(Repair):
    name = flag = "history"
    description = "mend a history that the server refuses, and remember what its model needs"
    cures = ("history_refused",)
    cost = "Turns are merged or given other roles, and finding out how costs a few refused requests."
    counter = "histories_mended", "Histories that were mended for a strict template"
    on_by_default = True

    def mend_request(self, flow: Flow) -> int:
        before = flow.request
        for name in _remembered(flow):
            flow.request = _MENDS[name].apply(flow.request, flow.api.form) or flow.request
        return int(flow.request is not before)

    async def try_again(self, flow: Flow, failed: Try, carrier: Carrier) -> Try | None:
        if failed.fault.cause != "history_refused":
            return None
        error = failed.attempt.reply.error or ""
        untried = [name for name in _MENDS if name not in flow.history_mends]
        for name in sorted(untried, key=lambda name: not re.search(_MENDS[name].hint, error, re.IGNORECASE)):
            if mended := _MENDS[name].apply(flow.request, flow.api.form):
                flow.request = mended
                further = await carrier.send(mended, self.name)
                flow.history_mends[name] = _gist(further.attempt.reply.error or "") != _gist(error)
                return further
        return None

    def learn(self, flow: Flow) -> None:
        if not (flow.history_mends and flow.delivered and flow.delivered.attempt.reply.error is None):
            return
        flow.counters[self.counter[0]] += 1
        needed = {*_remembered(flow), *(name for name, helped in flow.history_mends.items() if helped)}
        # The server may be given another template, so it is asked again after a while.
        flow.server.history_mends.keep(
            (flow.api.name, flow.model), tuple(filter(needed.__contains__, _MENDS)), REFUSAL_SECONDS
        )


def _gist(error: str) -> str:
    """A mend that did not help may still move the turn that the error counts to."""
    return re.sub(r"\d+", "", error)


def _remembered(flow: Flow) -> tuple[str, ...]:
    return flow.server.history_mends.recall((flow.api.name, flow.model)) or ()


class _Mend(NamedTuple):
    hint: str
    """Words of an error after which it is tried early."""
    mend: Callable[[Json, BodyForm], Json]

    def apply(self, request: Json, form: BodyForm) -> Json | None:
        """The mended copy, or None if the history does not have this form."""
        mended = self.mend(request, form) if isinstance(request.get(form.history_key), list) else request
        return None if not form.items(request) or mended == request else mended


def _each_item(mend: Callable[[Json], Json]) -> Callable[[Json, BodyForm], Json]:
    return lambda request, form: request | {form.history_key: list(map(mend, form.items(request)))}


def _is_system(item: Json) -> bool:
    return item.get("role") in ("system", "developer")


def _developer_as_system(item: Json) -> Json:
    return item | {"role": "system"} if item.get("role") == "developer" else item


def _with_one_system_prompt(request: Json, form: BodyForm, *, only_if_late: bool) -> Json:
    items = form.items(request)
    systems, rest = list(filter(_is_system, items)), [item for item in items if not _is_system(item)]
    apart = request.get(form.system_key) if form.system_key else None
    is_late = len(systems) > len(list(takewhile(_is_system, items)))
    if not (is_late or (not only_if_late and len(systems) > (0 if apart else 1))):
        return request
    content = form.joined(apart, *(item.get("content") for item in systems))
    if form.system_key and (form.name == "messages" or (apart and isinstance(content, str))):
        return request | {form.system_key: content, form.history_key: rest}
    without_apart = {key: value for key, value in request.items() if key != form.system_key}
    return without_apart | {form.history_key: [{"role": "system", "content": content}, *rest]}


def _without_system_role(request: Json, form: BodyForm) -> Json:
    items = [item | {"role": "user"} if _is_system(item) else item for item in form.items(request)]
    if apart := form.system_key and request.get(form.system_key):
        items.insert(0, {"role": "user", "content": apart})
    if items == form.items(request):
        return request
    without_apart = {key: value for key, value in request.items() if key != form.system_key}
    return _with_turns_joined(without_apart | {form.history_key: items}, form, role="user")


def _with_turns_joined(request: Json, form: BodyForm, *, role: str) -> Json:
    joined: list[Json] = []
    for item in form.items(request):
        last = joined[-1] if joined else {}
        if item.get("role") == last.get("role") == role and not last.get("tool_calls"):
            texts = [key for key in ("content", *form.reasoning_fields) if last.get(key)]
            joined[-1] = last | item | {key: form.joined(last[key], item.get(key)) for key in texts}
        else:
            joined.append(item)
    return request | {form.history_key: joined}


def _with_a_turn_after_results(request: Json, form: BodyForm) -> Json:
    """Mistral's templates want the assistant to speak between a tool's result and the user."""
    items = [part for item in form.items(request) for part in _results_apart(item)]
    bridged = items[:1]
    for before, item in pairwise(items):
        if _is_result(before) and item.get("role") == "user" and not _is_result(item):
            bridged.append({"role": "assistant", "content": _BRIDGE})
        bridged.append(item)
    return request | {form.history_key: bridged}


def _results_apart(item: Json) -> list[Json]:
    """On the Messages API, one turn may hold results and the user's words."""
    blocks = objects(item.get("content"))
    results = [block for block in blocks if block.get("type") == "tool_result"]
    words = [block for block in blocks if block.get("type") != "tool_result"]
    return [item | {"content": results}, item | {"content": words}] if results and words else [item]


def _is_result(item: Json) -> bool:
    has_results = any(block.get("type") == "tool_result" for block in objects(item.get("content")))
    return has_results or item.get("role") == "tool" or str(item.get("type")).endswith("_call_output")


def _with_readable_arguments(item: Json) -> Json:
    if calls := objects(item.get("tool_calls")):
        mended = (
            call | {"function": _as_object(member(call, "function"))} if "function" in call else call for call in calls
        )
        return item | {"tool_calls": list(mended)}
    if item.get("type") == "function_call":
        return _as_object(item)
    if any(block.get("type") == "tool_use" for block in objects(item.get("content"))):
        blocks = objects(item["content"])
        return item | {"content": [_with_input_object(block) for block in blocks]}
    return item


def _as_object(call: Json) -> Json:
    arguments = call.get("arguments") or ""
    if not isinstance(arguments, str) or parse_arguments(arguments) is not None:
        return call
    return call | {"arguments": encode({_KEY_OF_BROKEN_ARGUMENTS: arguments} if arguments.strip() else {}).decode()}


def _with_input_object(block: Json) -> Json:
    is_broken = block.get("type") == "tool_use" and not isinstance(block.get("input"), dict)
    return block | {"input": {_KEY_OF_BROKEN_ARGUMENTS: block.get("input")}} if is_broken else block


def _with_content(item: Json) -> Json:
    return item | {"content": ""} if "role" in item and item.get("content") is None else item


def _with_reasoning_inline(request: Json, form: BodyForm) -> Json:
    def inline(item: Json) -> Json:
        rest = {key: value for key, value in item.items() if key not in form.reasoning_fields}
        reasoning = next(filter(None, map(item.get, form.reasoning_fields)), None)
        return (
            rest | {"content": form.joined(f"<think>{reasoning}</think>", item.get("content"))} if reasoning else rest
        )

    return _each_item(inline)(request, form)


# The mildest come first.
_MENDS = {
    "developer": _Mend("developer|role", _each_item(_developer_as_system)),
    "arguments": _Mend("argument|json|mapping|column|char", _each_item(_with_readable_arguments)),
    "late system": _Mend("system", partial(_with_one_system_prompt, only_if_late=True)),
    "second system": _Mend("system", partial(_with_one_system_prompt, only_if_late=False)),
    "user turns": _Mend("alternat|consecutive|user", partial(_with_turns_joined, role="user")),
    "assistant turns": _Mend("alternat|consecutive|assistant", partial(_with_turns_joined, role="assistant")),
    "user after result": _Mend("alternat|after.*tool", _with_a_turn_after_results),
    "null content": _Mend("none|null", _each_item(_with_content)),
    "reasoning": _Mend("reasoning", _with_reasoning_inline),
    "no system": _Mend("system.*not supported", _without_system_role),
}
