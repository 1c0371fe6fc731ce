"""`swarm isolate`."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import msgspec
from rich.text import Text

from swarm import eventloop
from swarm.cli.format_options import format_choice_options
from swarm.cli.lab_options import LabOptions, lab_options, running_lab
from swarm.cli.options import Command, json_option, new_folder, number_option, out_option, timeout_option
from swarm.cli.sections import Section, SectionedCommand
from swarm.cli.summary_view import show_attempt
from swarm.cli.terminal import print_json, progress, show, show_table, tell
from swarm.diagnose import INFRASTRUCTURE, JudgedAttempt
from swarm.errors import SwarmError, UsageError
from swarm.formats.choice import FormatChoice
from swarm.formats.detection import detect_format
from swarm.isolate import handover
from swarm.isolate.isolation import REPLAYS_FOLDER, IsolateSettings, Job, isolate
from swarm.isolate.result import Isolation
from swarm.isolate.sources import Source, open_source
from swarm.isolate.trials import ReplayArm
from swarm.record import SCRIPTED_NOTICE
from swarm.session import Target
from swarm.text import printable
from swarm.validation import convert
from swarm.wire import Endpoint
from swarm.wire.apis import AGENT_APIS

_DEFAULTS = IsolateSettings()
_MOST_STREAMS = 256
_REPLIES_A_LINE = 50


def _number(name: str, least: int, most: int | None, text: str) -> Callable[[Command], Command]:
    return number_option(f"--{name}", least, most, getattr(_DEFAULTS, name.replace("-", "_")), text)


_SECTIONS = (
    Section(
        "Replay on your own server",
        "swarm isolate request.json --endpoint http://localhost:8000",
        "endpoint model api out timeout json help",
    ),
    Section(
        "Limit the cost",
        "swarm isolate request.json --endpoint URL --budget 100 --load 0",
        "budget cure-budget shrink-budget load parallel seed",
    ),
    Section(
        "Prove the cause",
        "swarm isolate request.json --endpoint URL --tokenizer Qwen/Qwen3-8B",
        "token-ids tokenizer dialect format chat-template",
    ),
    Section("Script the lab", "swarm isolate request.json --behaviour stops-on-foreign-id"),
)


@click.command("isolate", cls=SectionedCommand, sections=_SECTIONS)
@click.argument("path", metavar="REQUEST.json|DIR", type=click.Path(path_type=Path))
@click.option("--endpoint", metavar="URL", help="Your server. Its key is read from OPENAI_API_KEY. Default: the lab.")
@click.option("--model", help="The model's name. Default: the one in the request.")
@click.option(
    "--api", type=click.Choice(list(AGENT_APIS)), help="The API of a request in a file. Default: by its shape."
)
@out_option("A new folder. Default: under runs/.")
@_number("budget", 10, None, "Replays for finding the cause. Probes and background load are counted apart.")
@_number("cure-budget", 0, None, "Replays for pairs of changes and for workarounds, if no single change cures.")
@_number("shrink-budget", 0, None, "Replays for shrinking the request. 0 leaves it whole.")
@_number(
    "load", 0, _MOST_STREAMS, "Background streams during a replay under load. 0 adds none, and samples no endings."
)
@_number("parallel", 1, _MOST_STREAMS, "Replays at once. More is quicker, but no replay is then alone.")
@_number("seed", 0, None, "The seed of the order of the replays.")
@click.option("--token-ids/--no-token-ids", default=True, show_default=True, help="Ask the server for raw tokens.")
@format_choice_options
@timeout_option(_DEFAULTS.timeout, "The silence after which a reply counts as cut.")
@json_option
@lab_options
def command(
    path: Path,
    endpoint: str | None,
    model: str | None,
    api: str | None,
    out: Path | None,
    choice: FormatChoice,
    as_json: bool,
    lab: LabOptions,
    **options: Any,
) -> None:
    """Replay a failing request with one thing changed at a time, name what stops the failure, and shrink the request.

    Give a request body, a capture, a run or proxy folder, or kimi-code's records.
    Without --endpoint it starts the lab: real vLLM on the CPU, with a scripted model in place of the weights.
    """
    settings = convert(choice.format_fields() | options, IsolateSettings, "Bad setting")
    if endpoint is not None and lab.given:
        raise UsageError("--engine and the lab's other options do not go with --endpoint.")
    if model and endpoint is None:
        raise UsageError("--model needs --endpoint. To choose the lab's model family, use --dialect.")
    own_server = None if endpoint is None else Target(Endpoint(endpoint), model)
    out = out or new_folder("isolate")
    if out.is_dir() and any(out.iterdir()):
        raise SwarmError(f"{out} is not empty. Give --out a new folder.")
    decoder = choice.decoder()
    secrets = own_server.endpoint.secrets if own_server else (os.environ.get("OPENAI_API_KEY", "").strip(),)
    source = open_source(path, decoder, secrets, api)
    with _target(own_server, lab, settings, source) as target, _watching() as on_reply:
        tell(f"Replaying against {target.endpoint}. {_announce_cost(settings)}")
        result, example = eventloop.run(isolate(Job(source, target, out, settings, decoder, tell, on_reply)))
    if as_json:
        print_json(result.as_json() | {"folder": out})
        if example:
            tell(handover.PRIVATE_TEXT_WARNING)
    else:
        _show(result, example, out)


@contextmanager
def _target(own_server: Target | None, lab: LabOptions, settings: IsolateSettings, source: Source) -> Iterator[Target]:
    if own_server:
        yield own_server
        return
    detected = None if settings.format or settings.chat_template else detect_format(source.model)
    dialect = settings.dialect or (detected.name if detected else None)
    with running_lab(lab, None, port=0, **settings.format_fields() | {"dialect": dialect}) as engine:
        yield Target(Endpoint(engine.url, None), engine.model, engine.check, msgspec.to_builtins(engine.spec))


def _announce_cost(settings: IsolateSettings) -> str:
    load = f" Some run beside {settings.load} background streams, which are counted apart." if settings.load else ""
    apart = f"up to {settings.cure_budget} look further for a cure, and up to {settings.shrink_budget} shrink it"
    return f"Up to {settings.budget} replays find the cause, {apart}.{load}"


@contextmanager
def _watching() -> Iterator[Callable[[ReplayArm, JudgedAttempt], None]]:
    """A live count on a terminal, and a line now and then in a log."""
    counts: Counter[str] = Counter()

    def replied(arm: ReplayArm, sample: JudgedAttempt) -> None:
        symptom = sample.verdict.symptom
        counts["errors" if symptom in INFRASTRUCTURE else "ok" if symptom == "ok" else "failed"] += 1
        line = f"{counts.total()} replays: {counts['failed']} failed, {counts['errors']} errors"
        if progress.is_terminal:
            status.update(Text(f"{line}. The last: {arm.name}, {symptom}"))
        elif counts.total() % _REPLIES_A_LINE == 0:
            tell(line)

    with progress.status("Waiting for the first reply") as status:
        yield replied


def _show(result: Isolation, example: JudgedAttempt | None, out: Path) -> None:
    conclusion = result.conclusion
    show()
    show(f"Verdict: {conclusion.verdict}" + (f" ({conclusion.cure})" if conclusion.cure else ""), style="bold")
    show(Text(printable(conclusion.explanation)))
    if (table := handover.variants_table(result)).rows:
        show_table(table.title, table.columns, table.rows)
    show()
    for line in (*handover.evidence(result), *handover.not_tested(result), handover.cost(result)):
        show(Text(printable(line)))
    if example:
        show_attempt(example, "Example")
    show()
    show("Next", style="bold")
    show(Text(conclusion.advice))
    for line in conclusion.commands:
        show(f"  {line}")
    show()
    show(f"Wrote {', '.join(Path(file).name for file in result.files)} and {REPLAYS_FOLDER}/ in {out}")
    warnings = handover.PRIVATE_TEXT_WARNING if example else "", SCRIPTED_NOTICE if result.scripted else ""
    for note in filter(None, (*result.notes, *warnings)):
        show(note, style="yellow")
