"""Ask for raw tokens, and go on without them where the server objects."""

import re
from collections.abc import Awaitable, Callable
from enum import Enum, auto

from swarm.wire.apis import APIS
from swarm.wire.documents import Json
from swarm.wire.exchange import Api
from swarm.wire.memory import REFUSAL_SECONDS, Memory
from swarm.wire.token_sources import DEFAULT_SOURCE, TokenSource
from swarm.wire.token_sources.base import Sent

REFUSAL_NOTE = "The server rejects the request for raw tokens, so the work went on without."
_OF_SOME_FIELD = re.compile(
    rb"(unknown|unrecogni[sz]ed|unexpected|extra|additional) [a-z ]{0,10}(field|param|input|propert)", re.I
)


class _Stance(Enum):
    ACCEPTS = auto()
    DOUBTED = auto()
    """One request passed only without the fields, but its error spoke of no field. That may have been chance."""
    REFUSES = auto()


class TokenAsker:
    """Remembers for which APIs and models one server takes the fields that ask for raw tokens."""

    def __init__(
        self, source: type[TokenSource] = DEFAULT_SOURCE, on_refusal: Callable[[], None] = lambda: None
    ) -> None:
        self.source, self._on_refusal = source, on_refusal
        self._stances = Memory[_Stance]()
        self.refused = False
        """Whether the server has refused for any model."""

    def use(self, source: TokenSource) -> None:
        """Ask as this source does from now on. What the server made of another's fields says nothing of these."""
        self.source = type(source)

    def fields(self, api: Api, model: str = "") -> Json:
        """What to add to the next request."""
        return (
            {} if self._stances.recall((self.source, api, model)) is _Stance.REFUSES else self.source.asking(APIS[api])
        )

    async def send(
        self,
        api: Api,
        post: Callable[[Json], Awaitable[Sent]],
        objection: Callable[[Sent], bytes] = lambda sent: b"",
        model: str = "",
    ) -> Sent:
        """`post` sends the request with some fields added. `objection` gives the body of an error."""
        key, fields = (self.source, api, model), self.fields(api, model)
        sent = await post(fields)
        if fields and _is_success(sent):
            self._stances.keep(key, _Stance.ACCEPTS)
        if not fields or sent.status not in (400, 422, 500, 501):
            return sent
        error = objection(sent)
        is_named = any(name.encode() in error for name in fields)
        if not is_named and (sent.status >= 500 or self._stances.recall(key) is _Stance.ACCEPTS):
            return sent
        # Nothing was generated, and an error that our own fields caused is no failure of the server.
        sent = await post({})
        if not _is_success(sent):
            return sent
        is_repeated = self._stances.recall(key) in (_Stance.DOUBTED, _Stance.REFUSES)
        if is_named or is_repeated or not error or _OF_SOME_FIELD.search(error):
            self._stances.keep(key, _Stance.REFUSES, REFUSAL_SECONDS)
            self.refused = True
            self._on_refusal()
        else:
            self._stances.keep(key, _Stance.DOUBTED)
        return sent


def _is_success(sent: Sent) -> bool:
    return sent.status is not None and 200 <= sent.status < 300
