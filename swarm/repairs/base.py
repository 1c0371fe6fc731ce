"""One change to a request or a reply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from swarm.diagnose import Cause
from swarm.formats import Format
from swarm.repairs.flow import Carrier, Flow, Try
from swarm.repairs.settings import ProxySettings
from swarm.wire import Reply


@dataclass(frozen=True, kw_only=True)
class ServerFile:
    """The same repair as a file that `vllm serve` loads."""

    name: str
    """What `swarm fix` calls it."""
    source: str
    """Its path in `swarm.repairs`."""
    summary: str
    effect: str
    cures: tuple[Cause, ...]
    arguments: Callable[[Path], Sequence[str]]
    """The flags that load it from a path."""
    is_imported: bool = False
    """Its folder must be on the server's `PYTHONPATH`."""


class Repair:
    """Override one of the hooks: `mend_request`, `mend_reply` or `try_again`."""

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
    holds_calls: ClassVar[bool] = False
    """A stream's calls must wait until the reply is judged."""
    invents_items: ClassVar[bool] = False
    """It delivers what the server's own copy of the reply lacks."""
    server_file: ClassVar[ServerFile | None] = None

    @property
    def label(self) -> str:
        """Its flag, with the models that it is limited to."""
        return f"{self.flag} ({self.family} only)" if self.family else self.flag

    def is_on(self, settings: ProxySettings) -> bool:
        return bool(getattr(settings, self.name, settings.other_repairs.get(self.name, self.on_by_default)))

    def fits(self, format: Format | None) -> bool:
        """Whether it is right for a model with this format."""
        return True

    def applies(self, flow: Flow) -> bool:
        """Whether it may have anything to do for this request."""
        return True

    def mend_request(self, flow: Flow) -> int:
        """Change `flow.request` in place before it is sent, and return the count for `counter`."""
        return 0

    def mend_reply(self, flow: Flow, sent: Try) -> Reply | None:
        """Give a better answer than `sent.answer`, whose fault is `sent.fault`, without asking the server."""
        return None

    async def try_again(self, flow: Flow, failed: Try, carrier: Carrier) -> Try | None:
        """Send one further request for a fault that no mending cured."""
        return None

    def learn(self, flow: Flow) -> None:
        """Look at a flow for which further requests were sent, once it is settled."""
