"""Open a session with a server."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from swarm.diagnose import Decoder, JudgedAttempt, load_decoder
from swarm.diagnose.examiner import Examiner
from swarm.record import RunInfo, RunWriter
from swarm.session.model_format import given_format, served_format
from swarm.session.setup_check import SetupCheck, choose_model, list_models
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


class SessionSettings(msgspec.Struct, frozen=True, kw_only=True):
    """What a session takes from a command's settings, which have these fields under the same names."""

    timeout: float = 600.0
    token_ids: bool = True
    replays: int = 0
    tokenizer: str | None = None
    dialect: str | None = None
    format: str | None = None
    chat_template: str | None = None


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
        """What the reader of the results should know."""
        return [*(self.info.format or {}).get("notes", ()), *[REFUSAL_NOTE] * self.examiner.asker.refused]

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
    learns_format: bool = False,
) -> AsyncIterator[Session]:
    """With `out`, attempts are recorded there. `settings` are stored whole, and read as `SessionSettings`.

    `learns_format` allows the small requests that learn an unknown model's format from its server.
    """
    stored = msgspec.to_builtins(settings) if settings else {}
    chosen = msgspec.convert(stored, SessionSettings)
    decoder = decoder or (load_decoder(Path(chosen.tokenizer)) if chosen.tokenizer else None)
    format = given_format(chosen.dialect, chosen.format, chosen.chat_template, chosen.tokenizer)
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(Client(target.endpoint, chosen.timeout))
        offered = await list_models(client)
        model = choose_model(target.model, offered)
        source, version = await identify(client)
        if learns_format and chosen.token_ids and not (format or chosen.dialect):
            format = await served_format(client, model, source)
        info = RunInfo(
            kind=kind,
            endpoint=str(target.endpoint),
            model=model,
            server_version=version,
            dialect=chosen.dialect,
            format=msgspec.to_builtins(format),
            settings=stored,
            engine=target.engine,
        )
        writer = stack.enter_context(RunWriter(out, info, target.endpoint.secrets)) if out else None
        # Without a setting of its own, a command replays only where nothing else gets past the parsers.
        usual = int(source.replays_unparsed)
        replays = (chosen.replays if "replays" in stored else usual) if chosen.token_ids else 0
        yield Session(
            client=client,
            model=model,
            info=writer.info if writer else info,
            examiner=Examiner(
                client,
                writer=writer,
                decoder=decoder,
                dialect=format or chosen.dialect,
                source=source,
                replays=replays,
            ),
            setup=SetupCheck(client, model, offered),
            writer=writer,
            token_ids=chosen.token_ids,
        )
