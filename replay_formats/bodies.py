"""From a conversation to a request body, and back, so that one setting can be varied in someone else's request."""

import msgspec
from msgspec import Struct

from replay_formats.chat import CHAT_FORM
from replay_formats.conversation import Conversation, Json, Message
from replay_formats.form import BodyForm
from replay_formats.history import replayed
from replay_formats.items import checked
from replay_formats.messages import MESSAGES_FORM
from replay_formats.responses import RESPONSES_FORM
from replay_formats.settings import ReplayFormat, RequestOptions

# A body is tried against these in order, so the narrower form comes first.
FORMS: dict[str, BodyForm] = {form.name: form for form in (MESSAGES_FORM, CHAT_FORM, RESPONSES_FORM)}


class BodyError(ValueError):
    """The body is not a request of a known API."""


def form_named(api: str | BodyForm) -> BodyForm:
    if isinstance(api, str) and api not in FORMS:
        raise BodyError(f"there is no API `{api}` that takes a conversation. Choose from: {', '.join(sorted(FORMS))}")
    return FORMS[api] if isinstance(api, str) else api


def form_of(body: Json) -> BodyForm | None:
    """The form that a body of unknown origin is in."""
    return next((form for form in FORMS.values() if form.claims(body)), None)


def build_body(
    conversation: Conversation, replay: ReplayFormat, options: RequestOptions, api: str | BodyForm = "chat"
) -> Json:
    """Return the body to send. It shares the conversation's strings and the tools, so treat it as read-only."""
    own = form_named(api).fields(replayed(conversation, replay, options), replay, options)
    shared = {
        "stream": options.stream,
        "prompt_cache_key": options.cache_key,
        "temperature": options.temperature,
        "top_p": options.top_p,
    }
    fields = {"model": options.model, **own} | {key: value for key, value in shared.items() if key not in own}
    return {key: value for key, value in fields.items() if value is not None} | options.extra


class Request(Struct, frozen=True):
    """`build_body(conversation, ReplayFormat(), options, api)` gives the same history and options again."""

    conversation: tuple[Message, ...]
    options: RequestOptions
    api: str


def read_body(body: object, api: str | BodyForm | None = None) -> Request:
    """Read a decoded body. Without `api` its shape tells. A turn with no text and no call is marked as failed."""
    form = (form_named(api) if api else form_of(body)) if isinstance(body, dict) else None
    if not isinstance(body, dict) or form is None or form.history_key not in body:
        raise BodyError("a request is a JSON object with `messages` or `input`")
    try:
        if not form.items(body):
            checked(body[form.history_key], list[Json])
        options = form.read_options({key: value for key, value in body.items() if key != form.history_key})
        return Request(tuple(form.read_history(body, strict=True)), options, form.name)
    except msgspec.ValidationError as error:
        raise BodyError(f"not a valid {form.name} request: {error}") from None
