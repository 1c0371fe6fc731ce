"""Mend a call's name and arguments where only one reading is possible, and nothing is lost by it."""

import msgspec

from swarm.diagnose.call_faults import call_fault
from swarm.diagnose.schema import retyped
from swarm.repairs.base import Repair
from swarm.repairs.flow import Flow, Try, changed
from swarm.repairs.valid_calls import with_ids
from swarm.wire import ReceivedCall, Reply, parse_arguments
from swarm.wire.documents import Json, encode

_MOST_ENCODINGS = 3


class MendArguments(Repair):
    name = flag = "arguments"
    description = "decode arguments that were encoded twice, and give values the types that the schema forces"
    cures = ("wrong_argument_types",)
    cost = "Calls wait until the reply has ended."
    counter = "arguments_mended", "Replies whose calls had their names or arguments mended"
    on_by_default = holds_calls = True

    def mend_reply(self, flow: Flow, sent: Try) -> Reply | None:
        reply = sent.answer
        if sent.fault.symptom not in ("broken_call", "malformed_reply", "leaked_marker"):
            return None
        calls = [_mended(flow, call) if call_fault(call, flow.terms) else call for call in reply.calls]
        return None if calls == reply.calls else changed(reply, calls=with_ids(flow, calls))


def _mended(flow: Flow, call: ReceivedCall) -> ReceivedCall:
    tools = flow.terms.tools or {}
    name = call.name if any(name in tools for name in call.names) else call.name.strip().removeprefix("functions.")
    mended = ReceivedCall(call.id, name, call.arguments, call.namespace)
    schema = next((tools[name] for name in mended.names if name in tools), None)
    if schema is None or (arguments := _decoded(call.arguments)) is None:
        return call
    if (typed := retyped(arguments, schema)) is not None:
        mended.arguments = encode(typed).decode()
    return call if call_fault(mended, flow.terms) else mended


def _decoded(arguments: str) -> Json | None:
    """Arguments that lack their start are not guessed at, since whole keys may have gone with it."""
    half = arguments.strip()[: len(arguments.strip()) // 2]
    if half and arguments.strip() == half * 2:
        arguments = half
    for _ in range(_MOST_ENCODINGS):
        if (decoded := parse_arguments(arguments.strip() or "{}")) is not None:
            return decoded
        try:
            arguments = msgspec.json.decode(arguments, type=str)
        except (ValueError, msgspec.DecodeError):
            break
    return None
