"""What the model generated, beside what came of it."""

from collections.abc import Sequence
from typing import NamedTuple

from swarm.record import Attempt
from swarm.text import fenced, printable
from swarm.wire import ReceivedCall, Reply


class Panel(NamedTuple):
    """One view of an attempt. Its texts are the model's, and not yet safe to show."""

    title: str
    fields: list[tuple[str, str]]
    """Names and texts. Raw output is one text without a name."""

    def as_text(self, limit: int | None = None) -> str:
        """Printable, with at most about `limit` characters of each field."""
        shown = ((name, printable(text or "(none)", limit)) for name, text in self.fields)
        return "\n".join(f"{name}: {text}" if name else text for name, text in shown)


def panels(attempt: Attempt) -> list[Panel]:
    """The raw output if there is any, the server's reply, and what a proxy delivered in its place."""
    found = []
    if attempt.generated is not None:
        title = "The model generated, in a replay" if attempt.replayed else "The model generated"
        found.append(Panel(title, [("", attempt.generated)]))
    delivery = attempt.delivery
    is_replaced = attempt.asked_by or (delivery and (delivery.repairs or delivery.tries))
    found.append(Panel("The server sent" if is_replaced else "The client received", reply_fields(attempt.reply)))
    if delivery and is_replaced:
        fields = [("repairs", ", ".join(delivery.repairs)), ("symptom", delivery.symptom)]
        if delivery.text is not None or delivery.calls:
            fields += [("text", (delivery.text or "").strip()), ("calls", _calls(delivery.calls))]
        found.append(Panel("The client received", fields))
    return found


def as_markdown(attempt: Attempt, limit: int) -> list[str]:
    """The panels as paragraphs and code blocks."""
    return [block for panel in panels(attempt) for block in (f"{panel.title}:", fenced(panel.as_text(limit)))]


def reply_fields(reply: Reply) -> list[tuple[str, str]]:
    """The parts of a reply by name. Another account of its calls appears only where it differs."""
    calls = _calls(reply.calls)
    fields = [("error", error)] if (error := reply.error or reply.cut) else []
    fields += [("reasoning", reply.reasoning.strip()), ("text", reply.text.strip()), ("calls", calls)]
    fields += [(name, other) for name, each in reply.other_accounts.items() if (other := _calls(each)) != calls]
    return [*fields, ("finish reason", reply.finish_reason or "")]


def _calls(calls: Sequence[ReceivedCall]) -> str:
    return "\n".join(f"{call.name or '(no name)'}({call.arguments.strip()})" for call in calls)
