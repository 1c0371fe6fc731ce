"""`swarm run`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import msgspec

from swarm import eventloop
from swarm.agents import clients
from swarm.agents.launcher import check_inputs, run_swarm
from swarm.agents.settings import RunSettings
from swarm.cli.lab_options import LabOptions, lab_options, running_lab
from swarm.cli.live import live_progress
from swarm.cli.options import (
    apply_gate,
    fail_above_option,
    json_option,
    new_folder,
    run_settings_options,
    take_run_settings,
)
from swarm.cli.sections import Section, SectionedCommand
from swarm.cli.summary_view import show_attempt, show_next_steps, show_notes, show_summary
from swarm.cli.terminal import print_json, show, tell
from swarm.diagnose import Summary
from swarm.engines.backends import newer_than_tested
from swarm.errors import UsageError
from swarm.record.writer import refuse_used_folder
from swarm.session import Target
from swarm.wire import Endpoint
from swarm.wire.client import Client
from swarm.wire.token_sources import identify

_SECTIONS = (
    Section(
        "Test your own server",
        "swarm run --endpoint http://localhost:8000 --fail-above 1%",
        "endpoint model api out fail-above json help",
    ),
    Section(
        "Set the load",
        "swarm run --agents 64 --ramp 0 --history-tokens 60000",
        "agents concurrency ramp prefix-tokens history-tokens max-steps tasks folder seed",
    ),
    Section(
        "Act like your client",
        "swarm run --profile openai",
        "profile client reasoning thinking-keep provider ids failed-thinking attempts backoff-scale timeout",
    ),
    Section(
        "Shape each request",
        "swarm run --no-stream --temperature 0.6",
        "stream temperature top-p effort max-tokens nudge extra-body",
    ),
    Section(
        "Prove the cause",
        "swarm run --endpoint URL --tokenizer Qwen/Qwen3-8B",
        "token-ids replays tokenizer dialect format chat-template",
    ),
    Section("Script the lab", "swarm run --engine vllm==0.19.1 --behaviour stops-at-random --rate 0.3"),
)


@click.command("run", cls=SectionedCommand, sections=_SECTIONS)
@click.option("--endpoint", metavar="URL", help="Your server. Its key is read from OPENAI_API_KEY. Default: the lab.")
@click.option("--model", help="The model's name. Default: the one that the server lists.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="A new run folder. Default: under runs/.")
@fail_above_option
@json_option
@run_settings_options
@lab_options
def command(
    endpoint: str | None,
    model: str | None,
    out: Path | None,
    fail_above: float | None,
    as_json: bool,
    lab: LabOptions,
    **arguments: Any,
) -> None:
    """Run a swarm of tool-calling agents, record every attempt, and give each a symptom and a cause.

    Without --endpoint it starts the lab: real vLLM on the CPU, with a scripted model in place of the weights.
    A replay setting that is not given comes from --profile.
    """
    settings = take_run_settings(arguments)
    if endpoint is not None and lab.given:
        raise UsageError("--engine and the lab's other options do not go with --endpoint.")
    if model and endpoint is None:
        raise UsageError("--model needs --endpoint. To choose the lab's model family, use --dialect.")
    out = out or new_folder("run")
    # What can be refused is refused before an engine is installed and started.
    refuse_used_folder(out)
    check_inputs(settings)
    if settings.client:
        clients.prepare_client(settings)
    with _target(endpoint, model, lab, settings, out) as target:
        tell(f"Running {settings.agents} agent(s) against {target.endpoint}, recording in {out}")
        run = clients.run_client if settings.client else run_swarm
        with live_progress() as observer:
            summary = eventloop.run(run(settings, target, out, observer))
        summary.notes += filter(None, [eventloop.run(_version_note(target.endpoint))])
    if as_json:
        print_json(summary.as_json() | {"folder": out})
    else:
        _show(summary, out, target if endpoint else None, lab)
    apply_gate(summary, fail_above)


@contextmanager
def _target(
    endpoint: str | None, model: str | None, lab: LabOptions, settings: RunSettings, out: Path
) -> Iterator[Target]:
    if endpoint is not None:
        yield Target(Endpoint(endpoint), model)
        return
    with running_lab(lab, out, port=0, **settings.format_fields()) as engine:
        yield Target(Endpoint(engine.url, None), engine.model, engine.check, msgspec.to_builtins(engine.spec))


async def _version_note(endpoint: Endpoint) -> str | None:
    async with Client(endpoint) as client:
        source, version = await identify(client)
    return newer_than_tested(source.engine, version)


def _show(summary: Summary, out: Path, own_server: Target | None, lab: LabOptions) -> None:
    show()
    show_summary(summary)
    if summary.example:
        show_attempt(summary.example, "Example")
    show_notes(summary)
    steps: list[tuple[str, list[object]]] = []
    if summary.example and summary.example.verdict.cause != "transport":
        server = ["--endpoint", own_server.endpoint] if own_server else ["--engine", lab.engine] * bool(lab.engine)
        steps.append(("find the setting that stops it", ["isolate", out, *server]))
    if summary.causes["bad_call_id"]:
        steps.append(("write the fix for vLLM", ["fix"]))
    if summary.example:
        steps.append(("see every failure", ["inspect", out]))
    elif own_server:
        again = ["run", "--endpoint", own_server.endpoint, "--history-tokens", 60_000]
        steps.append(("try again with long histories", again + ["--model", own_server.model] * bool(own_server.model)))
    show_next_steps([*steps, ("write the findings", ["report", out])])
