"""Turn a whole reply into the stream that the client asked for.

vLLM's unary parsers see all the text at once, so the grouping of tokens into deltas cannot mislead them.
"""

from swarm.wire import Api
from swarm.wire.apis import AGENT_APIS
from swarm.wire.documents import Json, encode_event


def as_unary(request: Json) -> Json:
    """The same request, asking for a whole reply."""
    return {key: value for key, value in request.items() if key != "stream_options"} | {"stream": False}


def error_event(api: Api, message: str) -> bytes:
    """An error for a stream whose status has already been sent."""
    error = {"message": message, "type": "upstream_error", "code": "upstream_error", "param": None}
    return encode_event(AGENT_APIS[api].error_event(error))
