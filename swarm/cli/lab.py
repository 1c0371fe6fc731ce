"""`swarm lab`: keep the lab running, and manage its environments."""

import contextlib
import time

import click

from swarm.cache import cache_folder
from swarm.cli.lab_options import LabOptions, lab_options, running_lab, source_options
from swarm.cli.terminal import print_json, show, show_table, tell
from swarm.engines import DEFAULT_VERSION, LabEngine
from swarm.engines.backends import DEFAULT_BACKEND, backend_named
from swarm.engines.cache import Environment, list_environments, remove_environment
from swarm.engines.install import ensure_environment
from swarm.engines.specs import parse_release
from swarm.errors import UsageError
from swarm.formats import FORMATS
from swarm.record.types import SCRIPTED_NOTICE


@click.group("lab")
def command() -> None:
    """Serve real vLLM with a scripted model, and manage its environments."""


@command.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="On 127.0.0.1. 0: any.")
@click.option(
    "--dialect",
    type=click.Choice(list(FORMATS)),
    metavar="NAME",
    help=f"A shipped family: {', '.join(FORMATS)}.  [default: kimi-k2]",
)
@source_options
@lab_options
def serve(port: int, lab: LabOptions, **model: str | None) -> None:
    """Keep the lab running until Ctrl-C."""
    starting = running_lab(lab, None, port=port, **model)
    with starting as engine, contextlib.suppress(KeyboardInterrupt):
        assert isinstance(engine.spec, LabEngine)
        show(f"{backend_named(engine.spec.backend).title} {engine.version} serves {engine.model} at {engine.url}")
        if engine.lab:
            tell(SCRIPTED_NOTICE)
        tell(f"Try: swarm run --endpoint {engine.url}\nCtrl-C stops it.")
        while True:
            engine.check()
            time.sleep(1)


@command.command()
@click.argument("releases", nargs=-1, metavar="[vllm==V]...")
def install(releases: tuple[str, ...]) -> None:
    """Install releases ahead of their first use, and print where they are."""
    for spec in [_release(text) for text in releases or (DEFAULT_VERSION,)]:
        show(str(ensure_environment(spec.version, tell, backend=backend_named(spec.backend)).path))


@command.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def list_(as_json: bool) -> None:
    """List the cached environments."""
    found = [(each, each.is_whole, each.size()) for each in list_environments()]
    if as_json:
        rows = [{"name": each.name, "path": each.path, "whole": whole, "bytes": size} for each, whole, size in found]
        print_json({"environments": rows})
    elif found:
        cells = [(each.name, "ready" if whole else "incomplete", f"{size / 1e9:.1f}") for each, whole, size in found]
        show_table(f"Environments in {cache_folder() / 'engines'}", ("name", "state", "GB"), cells)
    else:
        show(f"No environment is installed in {cache_folder()}.")


@command.command()
@click.argument("names", nargs=-1, metavar="[NAME|vllm==V]...")
@click.option("--all", "everything", is_flag=True, help="Remove every environment.")
def remove(names: tuple[str, ...], everything: bool) -> None:
    """Remove cached environments. One that is in use stays."""
    if bool(names) == everything:
        raise UsageError("Name the environments to remove, or give --all. `swarm lab list` shows them.")
    for environment in list_environments() if everything else list(dict.fromkeys(map(_installed, names))):
        remove_environment(environment)
        show(f"Removed {environment.name}.")


def _release(text: str) -> LabEngine:
    if not (release := parse_release(text)):
        raise UsageError(f"{text!r} is not a release, such as vllm=={DEFAULT_VERSION}.")
    return release


def _installed(name: str) -> Environment:
    installed = {environment.name: environment for environment in list_environments()}
    spellings = (name.replace("==", "-"), f"{DEFAULT_BACKEND.name}-{name}")
    wanted = next(filter(installed.__contains__, spellings), None)
    if wanted is None:
        raise UsageError(f"{name} is not installed. Installed: {', '.join(installed) or 'nothing'}.")
    return installed[wanted]
