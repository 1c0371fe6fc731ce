"""`swarm proxy`"""

import asyncio
import gc
import math
import re
import shlex
import signal
import ssl
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, get_args

import click
from click.core import ParameterSource
from msgspec.structs import replace
from prometheus_client import disable_created_metrics

from swarm import eventloop
from swarm.cli.format_options import format_choice_options
from swarm.cli.options import Command
from swarm.cli.proxy_config import read_config, read_size, secret, take_from_environment
from swarm.cli.proxy_log import FailureLog, log, log_event, start_logging
from swarm.cli.sections import Section, SectionedCommand
from swarm.cli.terminal import show
from swarm.errors import SwarmError, UsageError
from swarm.formats import FORMATS, Format
from swarm.formats.choice import FormatChoice
from swarm.formats.detection import detect_format
from swarm.proxy.server import Hooks, serve_proxy
from swarm.repairs import REPAIRS
from swarm.repairs.settings import Keep, ProxySettings, ServerReasoningField, with_repairs
from swarm.session.model_format import ModelFormats
from swarm.session.setup_check import list_models
from swarm.text import one_line
from swarm.wire import Endpoint
from swarm.wire.client import Client
from swarm.wire.token_sources import identify

_MODELS_SECONDS = 2
_LEAST_DISK_BYTES = 10_000
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _repair_options(command: Command) -> Command:
    for repair in reversed(REPAIRS):
        words = repair.description
        text = f"{repair.family}: {words}" if repair.family else words[0].upper() + words[1:]
        switch = f"--{repair.flag}/--no-{repair.flag}"
        shown = f"{text}.  [default: on]" if repair.on_by_default else f"{text}. {repair.cost}  [default: off]"
        command = click.option(switch, repair.name, default=None, help=shown)(command)
    return command


_SECTIONS = (
    Section(
        "Stand before a server",
        "swarm proxy --upstream http://localhost:8000 --port 8001",
        "upstream port host config ca-file log-format max-body-mb drain help",
    ),
    Section("Repair the traffic", "swarm proxy --upstream URL --no-text-calls"),
    Section(
        "Find causes, and record it",
        "swarm proxy --upstream URL --no-repairs --out recording",
        "out keep sample max-disk token-ids replays tokenizer dialect format chat-template",
    ),
)


@click.command("proxy", cls=SectionedCommand, sections=_SECTIONS)
@click.option(
    "--upstream",
    required=True,
    multiple=True,
    metavar="[MODEL=]URL",
    help="The server, with or without /v1. Repeat it for several, which are chosen by model name.",
)
@click.option(
    "--config",
    type=_FILE,
    is_eager=True,
    expose_value=False,
    callback=read_config,
    help="A TOML file of settings, named as these flags are.",
)
@click.option("--ca-file", type=_FILE, help="Also trust the authorities in this PEM file.")
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"], case_sensitive=False),
    default="text",
    help="json logs an object a line.",
)
@click.option("--port", type=click.IntRange(0, 65535), default=8001, show_default=True, help="0 takes a free port.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Record the traffic. A restart goes on in the same folder.",
)
@click.option("--no-repairs", is_flag=True, help="Turn off every repair that is not asked for by name.")
@_repair_options
@click.option(
    "--reasoning-field",
    type=click.Choice(get_args(ServerReasoningField)),
    default="reasoning",
    show_default=True,
    help="The field that the server reads.",
)
@click.option(
    "--recover-tries",
    type=click.IntRange(1, 100),
    default=ProxySettings().recover_tries,
    show_default=True,
    help="The most tries of --recover for one reply.",
)
@format_choice_options
@click.option(
    "--token-ids/--no-token-ids",
    default=True,
    help="Ask for raw tokens, which prove causes.  [default: with --out, and for --rescue]",
)
@click.option(
    "--replays",
    type=click.IntRange(0, 100),
    default=ProxySettings().replays,
    show_default=True,
    help="With raw tokens: most replays to get the tokens of a failure on Messages.",
)
@click.option("--max-body-mb", type=click.IntRange(1), default=64, show_default=True, help="Refuse larger requests.")
@click.option(
    "--keep",
    type=click.Choice(get_args(Keep)),
    help="The replies that --out stores whole. Of the others it stores the verdict.  [default: all]",
)
@click.option(
    "--sample",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    help=f"With --keep failures: the share of healthy replies to store too.  [default: {ProxySettings().sample}]",
)
@click.option(
    "--max-disk",
    "max_disk_bytes",
    metavar="SIZE",
    callback=read_size,
    help="Delete the oldest records to keep --out within a size, such as 2GB.",
)
@click.option(
    "--drain",
    type=click.IntRange(0, 86_400),
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="How long running requests may go on after SIGTERM.",
)
def command(
    upstream: tuple[str, ...],
    port: int,
    host: str,
    out: Path | None,
    choice: FormatChoice,
    drain: int,
    ca_file: Path | None,
    log_format: str,
    **flags: Any,
) -> None:
    """Cure, judge and record the traffic between a client and a server.

    Point the client at the URL that this prints. /swarm/ is a live page of failures, and /swarm/metrics is for
    Prometheus. The page shows prompts, so it needs the token in the printed address. SWARM_PAGE_TOKEN sets it.

    A client's own key goes upstream. A request without one gets the key in SWARM_UPSTREAM_KEY, if that is set.
    Each flag has a variable, such as SWARM_PROXY_MAX_DISK for --max-disk.

    Ctrl-C stops the proxy at once, and SIGTERM when its requests have ended. It then shows what failed.
    """
    _check_storage(flags, out)
    format = choice.given_format()
    is_named = format is not None and format is FORMATS.get(choice.dialect or "")
    given = _settings(flags | {"dialect": choice.dialect, "format": None if is_named else format})
    endpoints, assigned = _read_upstreams(upstream)
    tls, token, as_json = _trusting(ca_file), secret("page-token"), log_format == "json"
    start_logging(as_json=as_json)
    failures = FailureLog(is_recording=bool(out), asks_for_tokens=given.asks_for_tokens(recording=bool(out)))
    hooks = Hooks(on_flow=failures.add, decoder=choice.decoder())
    counters: Counter[str] | None = None

    async def serve() -> None:
        nonlocal counters
        settings, models = await _with_served_format(given, endpoints, tls)
        async with serve_proxy(
            endpoints, settings, out, port, host=host, hooks=hooks, page_token=token, models=assigned, tls=tls
        ) as proxy:
            counters, terminated = proxy.counters, _on_sigterm()
            announce = partial(log_event, "listening", url=proxy.url) if as_json else show
            announce(f"Listening on {proxy.url} for {', '.join(map(repr, endpoints))}")
            log.info("%s Ctrl-C stops the proxy.", _repairs_in_force(settings, models))
            # A token that the operator chose outlives this process, so it stays out of the log.
            page = proxy.page_url.partition("?")[0] if token else proxy.page_url
            log_event("page", f"Live page: {page}{' (with your token as the password)' if token else ''}", url=page)
            # What is loaded by now lives for good, and the collector need not walk it again.
            gc.freeze()
            await terminated.wait()
            log.info("Stopping. Running requests have %d s to end. A second signal cuts them.", drain)
            if cut := await proxy.drain(drain):
                log.warning("%d request(s) had not ended, and are cut. --drain gives them longer.", cut)

    eventloop.allow_many_connections()
    # Each would double the series of its metric.
    disable_created_metrics()  # type: ignore[no-untyped-call]
    try:
        with suppress(KeyboardInterrupt, asyncio.CancelledError):
            eventloop.run(serve())
    finally:
        if counters is not None:
            failures.show_summary(counters, as_json=as_json)
    if out and not as_json:
        show(f"\nNext: swarm inspect {shlex.quote(str(out))}")


take_from_environment(command)


def _read_upstreams(given: tuple[str, ...]) -> tuple[list[Endpoint], dict[str, Endpoint]]:
    """The servers, and the models that `MODEL=URL` assigns to them."""
    endpoints, assigned = list[Endpoint](), dict[str, Endpoint]()
    for number, text in enumerate(given, 1):
        named = re.fullmatch(r"(?!https?://)(.+?)\s*=\s*(https?://.*)", text.strip(), re.IGNORECASE)
        if (key := secret(f"upstream-key-{number}") or secret("upstream-key")) and not re.fullmatch("[ -~]+", key):
            raise UsageError("The upstream's key holds a character that cannot go in an HTTP header.")
        endpoints.append(endpoint := Endpoint(named[2] if named else text, key))
        if named and assigned.setdefault(named[1], endpoint) != endpoint:
            raise UsageError(f"{one_line(named[1])} has two upstreams. Put a load balancer before them, and name that.")
    return list(dict.fromkeys(endpoints)), assigned


def _trusting(ca_file: Path | None) -> ssl.SSLContext | None:
    """The system's authorities, and those in the file."""
    if ca_file is None:
        return None
    try:
        (context := ssl.create_default_context()).load_verify_locations(ca_file)
    except ssl.SSLError:
        raise UsageError(f"{ca_file} holds no certificate in PEM form, which --ca-file needs.") from None
    return context


def _on_sigterm() -> asyncio.Event:
    """An event that the first SIGTERM sets. The second cancels the calling task."""
    terminated, task = asyncio.Event(), asyncio.current_task()

    def handle() -> None:
        if task and terminated.is_set():
            task.cancel()
        terminated.set()

    with suppress(NotImplementedError):  # on Windows
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, handle)
    return terminated


def _check_storage(flags: dict[str, Any], out: Path | None) -> None:
    keep, sample, max_disk = flags["keep"], flags["sample"], flags["max_disk_bytes"]
    if out is None and (keep not in (None, "none") or max_disk is not None):
        raise UsageError("--keep and --max-disk are about a recording. Name its folder with --out.")
    if sample is not None and (keep != "failures" or math.isnan(sample)):
        raise UsageError("--sample is a share from 0 to 1, and goes with --keep failures.")
    if max_disk is not None and max_disk < _LEAST_DISK_BYTES:
        raise UsageError(
            f"--max-disk is {max_disk:,} bytes, and must be at least {_LEAST_DISK_BYTES:,}. Give a unit, as in 500MB."
        )


def _settings(flags: dict[str, Any]) -> ProxySettings:
    defaults_apply = not flags.pop("no_repairs")
    switches, names_rescue = {}, flags["rescue"]
    for repair in REPAIRS:
        chosen = flags.pop(repair.name)
        # Continuing is a part of --recover, which may be asked for by name.
        is_default = repair.on_by_default and (defaults_apply or repair.name == "continues")
        switches[repair.name] = is_default if chosen is None else chosen
    names_tokens = click.get_current_context().get_parameter_source("token_ids") is not ParameterSource.DEFAULT
    given = {name: value for name, value in flags.items() if value is not None}
    given |= {
        "max_body_bytes": given.pop("max_body_mb") * 2**20,
        "token_ids_unrecorded": bool(names_tokens or names_rescue),
    }
    return with_repairs(ProxySettings(**given), switches)


async def _with_served_format(
    settings: ProxySettings, endpoints: list[Endpoint], tls: ssl.SSLContext | None
) -> tuple[ProxySettings, list[str]]:
    """Ask a sole server for its models, and for the format of its one model. If it is not up yet, that is no error."""
    models: list[str] = []
    if settings.chosen_format is None and len(endpoints) == 1:
        with suppress(SwarmError):
            async with Client(endpoints[0], _MODELS_SECONDS, tls=tls) as client:
                if len(models := await list_models(client)) == 1:
                    settings = replace(settings, format=await _learned_format(client, models[0]))
    return settings, models


async def _learned_format(client: Client, model: str) -> Format | None:
    await (formats := ModelFormats()).get(model, (await identify(client))[0])
    return formats.settled(model)


def _repairs_in_force(settings: ProxySettings, models: list[str]) -> str:
    repairs = [repair for repair in REPAIRS if repair.is_on(settings)]
    formats = [settings.chosen_format] if settings.chosen_format else list(map(detect_format, models))
    if not formats:
        names = [repair.label for repair in repairs]
        return f"Repairs: {', '.join(names) or 'none'}."
    names = [repair.flag for repair in repairs if any(map(repair.fits, formats))]
    return f"Repairs for {one_line(', '.join(models)) or 'this model'}: {', '.join(names) or 'none'}."
