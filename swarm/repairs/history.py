"""Repairs of the conversation in a request. Each works in place and returns how much it changed."""

from replay_formats import BodyForm, without_failed_turns
from swarm.formats import Format
from swarm.repairs.settings import ServerReasoningField
from swarm.wire.apis import CHAT, api_of_request
from swarm.wire.documents import Json

_KIMI_ID = "functions.{name}:{index}"


def has_kimi_ids(dialect: Format | None) -> bool:
    """Whether a model names its calls by ids such as `functions.Read:0`."""
    return bool(dialect and any(form.id == _KIMI_ID for form in dialect.calls))


def drop_failed_thinking(request: Json, form: BodyForm | None = None) -> int:
    """Drop the assistant turns that led to no text and no call. Without `form`, the request's shape tells it."""
    form = form or form_of(request)
    if not form.may_hold_failed_turn(request):
        return 0
    history = form.read_history(request)
    kept = without_failed_turns(history)
    if not kept or len(kept) == len(history):
        return 0
    request |= form.with_history(request, kept)
    return len(history) - len(kept)


def copy_reasoning(request: Json, field: ServerReasoningField, form: BodyForm | None = None) -> int:
    """The other field stays, so that a server which reads only that one loses nothing."""
    form = form or form_of(request)
    if field not in form.reasoning_fields:
        return 0
    copied = 0
    # The items are edited as they are: typing a long history and writing it again costs more than relaying it.
    for item in form.items(request):
        if item.get("role") == "assistant" and not item.get(field):
            for other in form.reasoning_fields:
                if isinstance(reasoning := item.get(other), str) and reasoning:
                    item[field] = reasoning
                    copied += 1
                    break
    return copied


def form_of(request: Json) -> BodyForm:
    return (api_of_request(request) or CHAT).form
