"""What the history of a request says, on any API."""

from replay_formats import Conversation
from replay_formats.bodies import form_of
from swarm.wire import RequestTerms
from swarm.wire.documents import Json, parse
from swarm.wire.events import text_in

RECENT_ITEMS = 16


def recent_turns(terms: RequestTerms) -> Conversation:
    """The end of the conversation."""
    items = terms.items(RECENT_ITEMS)
    body = {"input" if any("call_id" in item for item in items) else "messages": items}
    form = form_of(body)
    return form.read_history(body) if form else []


def words_of_the_prompt(terms: RequestTerms) -> list[str]:
    """The system prompt, the users' turns and the tools' results. A template may leave out the model's own turns."""
    given = (item for item in terms.items() if item.get("role") != "assistant" and item.get("type") != "reasoning")
    return [text_in(parse(b'{"text": %s}' % terms.instructions)), *map(_words, given)]


def last_task(terms: RequestTerms) -> str:
    """The words of the user's last turn."""
    return next((_words(item) for item in reversed(terms.items()) if item.get("role") == "user"), "")


def _words(item: Json) -> str:
    return text_in(item.get("content") or item.get("output"))
