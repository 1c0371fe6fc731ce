"""Open a session with a server."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from swarm.diagnose import JudgedAttempt
from swarm.formats import FORMATS
from swarm.formats.choice import FormatChoice
from swarm.formats.tokenizer import Decoder
from swarm.record import RunInfo, RunWriter
from swarm.session.examiner import Examiner
from swarm.session.model_format import ModelFormats
from swarm.session.setup_check import SetupCheck, choose_model, list_models
from swarm.validation import convert
from swarm.wire import Api, Endpoint
from swarm.wire.client import Client
from swarm.wire.token_sources import identify
from swarm.wire.token_sources.asking import REFUSAL_NOTE


@dataclass(frozen=True)
class Target:
    """The server under test."""

    endpoint: Endpoint
    model: str | None = None
    """None takes the one model that the server lists."""
    check: Callable[[], object] = lambda: None
    """Called after a transport failure. It raises SwarmError if the server is known to be gone."""
    engine: dict[str, Any] | None = None
    """How the server was started, for the record."""


class SessionSettings(FormatChoice, frozen=True, kw_only=True):
    """What a session takes from a command's settings, which have these fields under the same names."""

    timeout: float = 600.0
    token_ids: bool = True
    replays: int = 0
    """The most times that a failed request is sent again to get raw tokens which its reply could not bring."""


@dataclass(frozen=True, kw_only=True)
class Session:
    """A server that answers, and what is known of it."""

    client: Client
    model: str
    info: RunInfo
    examiner: Examiner
    setup: SetupCheck
    writer: RunWriter | None
    token_ids: bool

    @property
    def notes(self) -> list[str]:
        notes = list(self.examiner.format.notes) if self.examiner.format else []
        return [*notes, REFUSAL_NOTE] if self.examiner.asker.refused else notes

    async def attempt(self, api: Api, body: bytes, agent: str = "agent", step: int = 0) -> JudgedAttempt:
        """Send a request, asking for raw tokens if that is allowed, then record and judge it."""
        transfer = await self.examiner.send(api, body, token_ids=self.token_ids)
        return await self.examiner.examine(transfer.result(), agent, step)


@asynccontextmanager
async def open_session(
    target: Target,
    settings: msgspec.Struct | None = None,
    out: Path | None = None,
    *,
    kind: str = "run",
    decoder: Decoder | None = None,
    learns_format: bool = True,
    client: Client | None = None,
    examiner_class: type[Examiner] = Examiner,
) -> AsyncIterator[Session]:
    """With `out`, attempts are recorded there. `settings` are stored whole, and read as `SessionSettings`.

    `learns_format` allows the small requests that learn the model's format from its server. A `client` that is given
    must be open, and is left open.
    """
    stored = msgspec.to_builtins(settings) if settings else {}
    chosen = convert(stored, SessionSettings, "Bad setting")
    decoder, formats = decoder or chosen.decoder(), ModelFormats(chosen.given_format())
    async with AsyncExitStack() as stack:
        client = client or await stack.enter_async_context(Client(target.endpoint, chosen.timeout))
        stack.push_async_callback(formats.close)
        offered = await list_models(client)
        model = choose_model(target.model, offered)
        source, version = await identify(client)
        if learns_format and chosen.token_ids:
            await formats.get(model, source)
        format = formats.settled(model)
        info = RunInfo(
            kind=kind,
            endpoint=str(target.endpoint),
            model=model,
            server_version=version,
            dialect=chosen.dialect,
            format=None if format is FORMATS.get(chosen.dialect or "") else msgspec.to_builtins(format),
            settings=stored,
            engine=target.engine,
        )
        writer = stack.enter_context(RunWriter(out, info, target.endpoint.secrets)) if out else None
        replays = chosen.replays if chosen.token_ids else 0
        yield Session(
            client=client,
            model=model,
            info=writer.info if writer else info,
            examiner=examiner_class(
                client, writer=writer, decoder=decoder, format=format, source=source, replays=replays
            ),
            setup=SetupCheck(client, model, offered),
            writer=writer,
            token_ids=chosen.token_ids,
        )
