"""How plain recordings were made, and the command that makes them again."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from swarm.agents.settings import RunSettings
from swarm.flags import as_flags, changed_settings, command_line, lab_settings
from swarm.record import RunInfo
from swarm.repairs import REPAIRS
from swarm.repairs.settings import NO_REPAIRS, ProxySettings
from swarm.text import one_line

USUAL_ADDRESS = "http://localhost:8000"
_LAST_SECOND = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


def circumstances(infos: Sequence[RunInfo]) -> dict[str, str]:
    """Each fact by its name. Where the recordings differ, all their values are listed."""
    found: dict[str, dict[str, None]] = {}
    for info in infos:
        for name, value in _facts(info):
            found.setdefault(name, {})[one_line(value)] = None
    if started := [info.created for info in infos if 0 < info.created < _LAST_SECOND]:
        found["Recorded on"] = {datetime.fromtimestamp(min(started), UTC).strftime("%F (UTC)"): None}
    return {name: one_line("; ".join(values), 1000) for name, values in found.items()}


def _facts(info: RunInfo) -> Iterator[tuple[str, str]]:
    yield "Source", info.kind
    yield "Model", info.model or "not recorded"
    yield "Server's version", info.server_version or "not known"
    if proxy := proxy_settings(info):
        yield "Repairs turned on", ", ".join(repair.label for repair in REPAIRS if repair.is_on(proxy)) or "none"
        yield "Replies kept whole", proxy.keep
        yield "Raw tokens", "asked for" if proxy.token_ids else "not asked for"
    elif info.kind in ("run", "client") and info.settings:
        with suppress(msgspec.ValidationError):  # A later release may have written them.
            run = msgspec.convert(info.settings, RunSettings)
            yield "Client", run.client or f"swarm's own agents, imitating {run.profile}"
            yield "Agents", f"{run.agents:,}"
            yield "API", f"{run.api}, {'streamed' if run.stream else 'not streamed'}"
            yield "Raw tokens", "asked for" if run.token_ids else "not asked for"


def proxy_settings(info: RunInfo) -> ProxySettings | None:
    """The settings of the proxy that made a recording. A repair that they do not name did not exist yet."""
    with suppress(msgspec.ValidationError, KeyError, TypeError):
        return msgspec.convert(msgspec.to_builtins(NO_REPAIRS) | info.settings["proxy"], ProxySettings)
    return None


def address_to_show(info: RunInfo) -> str:
    """A server that swarm started has stopped, so its address is of no use to a reader."""
    return publishable(info.endpoint) if info.endpoint and not info.engine else USUAL_ADDRESS


def publishable(text: str) -> str:
    """Reports get published, so only an address on the user's own machine stays in them."""
    return re.sub(r"(?i)https?://(?!(localhost|127\.0\.0\.1|\[::1\])([:/\s']|$))[^\s']+", USUAL_ADDRESS, text)


def repeat_command(info: RunInfo, path: Path) -> str:
    """Only our own runs can be made again."""
    if info.kind not in ("run", "client") or not info.settings:
        return command_line(["swarm", "report", str(path)])
    if info.engine and info.engine.get("kind") != "gpu":
        server = lab_settings(info.engine, info.server_version)
    else:
        server = {"endpoint": address_to_show(info), "model": info.model}
    changed = changed_settings(info.settings, msgspec.to_builtins(RunSettings()))
    return command_line(["swarm", "run", *as_flags(server | changed)])
