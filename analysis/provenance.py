"""How plain recordings were made, and the command that makes them again."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from swarm.agents.settings import RunSettings
from swarm.flags import as_flags, changed_settings, command_line, lab_settings
from swarm.record import RunInfo
from swarm.repairs import REPAIRS
from swarm.repairs.settings import ProxySettings
from swarm.text import one_line

_LAST_SECOND = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


def circumstances(infos: Sequence[RunInfo]) -> dict[str, str]:
    """Each fact by its name. Where the recordings differ, all their values are listed."""
    found: dict[str, dict[str, None]] = {}
    for info in infos:
        for name, value in _facts(info).items():
            found.setdefault(name, {})[one_line(value)] = None
    if started := [info.created for info in infos if 0 < info.created < _LAST_SECOND]:
        found["Recorded on"] = {datetime.fromtimestamp(min(started), UTC).strftime("%F (UTC)"): None}
    return {name: one_line("; ".join(values), 1000) for name, values in found.items()}


def _facts(info: RunInfo) -> dict[str, str]:
    facts = {
        "Source": info.kind,
        "Model": info.model or "not recorded",
        "Server's version": info.server_version or "not known",
    }
    try:
        if info.kind == "proxy" and "proxy" in info.settings:
            return facts | _proxy_facts(msgspec.convert(info.settings["proxy"], ProxySettings))
        if info.kind in ("run", "client") and info.settings:
            return facts | _run_facts(msgspec.convert(info.settings, RunSettings))
    except msgspec.ValidationError:
        pass  # A later release may have written them.
    return facts


def _run_facts(settings: RunSettings) -> dict[str, str]:
    return {
        "Client": settings.client or f"swarm's own agents, imitating {settings.profile}",
        "Agents": f"{settings.agents:,}",
        "API": f"{settings.api}, {'streamed' if settings.stream else 'not streamed'}",
        "Raw tokens": "asked for" if settings.token_ids else "not asked for",
    }


def _proxy_facts(settings: ProxySettings) -> dict[str, str]:
    repairs = [repair.label for repair in REPAIRS if repair.is_on(settings)]
    return {
        "Repairs turned on": ", ".join(repairs) or "none",
        "Replies kept whole": settings.keep,
        "Raw tokens": "asked for" if settings.token_ids else "not asked for",
    }


def repeat_command(info: RunInfo, path: Path) -> str:
    """Only our own runs can be made again. A server's address is left out, since reports are published."""
    if info.kind not in ("run", "client") or not info.settings:
        return command_line(["swarm", "report", str(path)])
    if info.engine and info.engine.get("kind") != "gpu":
        server = lab_settings(info.engine, info.server_version)
    else:
        server = {"endpoint": "URL", "model": info.model}
    changed = changed_settings(info.settings, msgspec.to_builtins(RunSettings()))
    return command_line(["swarm", "run", *as_flags(server | changed)])
