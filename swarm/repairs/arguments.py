"""Mend a call's name and arguments where only one reading is possible, and nothing is lost by it."""

from swarm.diagnose.mending import mended_call
from swarm.repairs.base import Repair
from swarm.repairs.flow import Flow, Try, changed
from swarm.repairs.valid_calls import with_ids
from swarm.wire import Reply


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
        calls = [mended_call(call, flow.terms) for call in reply.calls]
        return None if calls == reply.calls else changed(reply, calls=with_ids(flow, calls))
