"""One change to a request or a reply."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from swarm.diagnose import Cause
from swarm.formats import Format
from swarm.formats.detection import detect_format
from swarm.repairs.settings import ProxySettings
from swarm.wire import Exchange
from swarm.wire.apis import AgentApi, WireApi
from swarm.wire.documents import Json

if TYPE_CHECKING:
    from swarm.diagnose.examiner import Examiner


@dataclass(frozen=True, kw_only=True)
class ReplyContext:
    """What a repair may use while one reply passes."""

    api: AgentApi
    request: Json
    examiner: "Examiner"
    dialect: Format | None
    """The one that the user chose, if any."""
    counters: Counter[str]
    settings: ProxySettings
    body: bytes
    """The request as it went upstream."""
    resend: Callable[[WireApi, bytes], Awaitable[Exchange]]
    """Sends another request upstream for the same client, and keeps that client's stream alive meanwhile."""
    note_recovery: Callable[[], None]
    """Tells the record that the client got an answer after all."""

    @property
    def model_dialect(self) -> Format | None:
        return self.dialect or detect_format(str(self.request.get("model") or ""))


@dataclass(frozen=True, kw_only=True)
class ServerFile:
    """The same repair as a file that `vllm serve` loads."""

    name: str
    """What `swarm fix` calls it."""
    source: str
    """Its path in `swarm.repairs`."""
    summary: str
    effect: str
    arguments: Callable[[Path], Sequence[str]]
    """The flags that load it from a path."""
    is_imported: bool = False
    """Its folder must be on the server's `PYTHONPATH`."""


class Repair:
    """Override `repair_request` for a request, or `repair_stream` and `repair_reply` for a reply."""

    name: ClassVar[str]
    """Its switch in `ProxySettings`."""
    flag: ClassVar[str]
    description: ClassVar[str]
    cures: ClassVar[tuple[Cause, ...]]
    cost: ClassVar[str]
    counter: ClassVar[tuple[str, str]]
    """The name and the meaning of what it counts."""
    other_counters: ClassVar[tuple[tuple[str, str], ...]] = ()
    on_by_default: ClassVar[bool] = False
    family: ClassVar[str | None] = None
    """The models that it is for, in words. None for all."""
    changes_reply: ClassVar[bool] = False
    needs_tokens: ClassVar[bool] = False
    server_file: ClassVar[ServerFile | None] = None

    @property
    def label(self) -> str:
        """Its flag, with the models that it is limited to."""
        return f"{self.flag} ({self.family} only)" if self.family else self.flag

    def is_on(self, settings: ProxySettings) -> bool:
        return bool(getattr(settings, self.name, settings.other_repairs.get(self.name, self.on_by_default)))

    def fits(self, dialect: Format | None) -> bool:
        """Whether it is right for a model with this format."""
        return True

    def applies(self, api: AgentApi, request: Json) -> bool:
        """Whether it has anything to do for this request."""
        return True

    def repair_request(self, api: AgentApi, request: Json, settings: ProxySettings, dialect: Format | None) -> int:
        """Change the request in place, and return the count for `counter`."""
        return 0

    def repair_stream(self, context: ReplyContext, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """A streamed reply, repaired as it passes."""
        return chunks

    async def repair_reply(self, context: ReplyContext, body: bytes) -> bytes:
        """A unary reply, repaired."""
        return body
