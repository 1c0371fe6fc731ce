"""Read output that no parser has seen, as if all of it that is readable had arrived."""

import msgspec

from swarm.formats import Format, reader_of
from swarm.record import Attempt
from swarm.wire import ReceivedCall


def read_unparsed(attempt: Attempt, format: Format) -> None:
    """Give an attempt that is marked `unparsed` the reply that its `generated` text stands for."""
    if attempt.generated is None:
        return
    written = reader_of(format).read(attempt.generated)
    reasoning, text = written.reasoning, written.text
    if attempt.unparsed == "text" and not written.closed_thinking:
        reasoning, text = "", reasoning + text
    calls = [
        ReceivedCall(call.id or "", call.name or "", call.arguments or "{}")
        for call in written.calls
        if call.closed and not call.bad_id
    ]
    attempt.reply = msgspec.structs.replace(attempt.reply, reasoning=reasoning, text=text, calls=calls)
