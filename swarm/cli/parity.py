"""`swarm parity`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from experiments.parity.bisection import Bisection, parse_range, releases_between
from experiments.parity.cases import Case, Sizes
from experiments.parity.gate import (
    JUNIT_FILE,
    KnownFault,
    faults_of,
    mended,
    read_baseline,
    write_baseline,
    write_junit,
)
from experiments.parity.groupings import GroupingOptions, read_sizes
from experiments.parity.report import PAGE, write_report
from experiments.parity.results import Matrix
from experiments.parity.runner import ParityFix, ParitySettings, run_engine
from experiments.parity.user_cases import choose_cases, failed_attempts, read_cases
from swarm.cli.lab_options import parser_options, source_options
from swarm.cli.options import GATE_TRIPPED, json_option, new_folder, out_option
from swarm.cli.parity_view import show_cases, show_matrix
from swarm.cli.terminal import print_json, tell
from swarm.engines import DEFAULT_VERSION, LabEngine, UrlEngine, parse_engine
from swarm.engines.specs import split_flags
from swarm.engines.vllm import VLLM
from swarm.errors import SwarmError, UsageError
from swarm.formats import FORMATS
from swarm.formats.hub import model_path
from swarm.lab.choice import MODEL_SOURCES, ONLY_VOCABULARY, ModelChoice, choose_family, learned_family
from swarm.lab.templates import IN_MAKERS_SHAPE
from swarm.lab.vocabulary import VOCABULARY_FILES
from swarm.record.private import private_folder
from swarm.text import one_line
from swarm.validation import convert
from swarm.wire.apis import AGENT_APIS

_USUAL_APIS = ParitySettings(cases=()).apis
_EXISTING = click.Path(exists=True, path_type=Path)
_FILE = click.Path(dir_okay=False, path_type=Path)


def _sizes(_context: click.Context, _parameter: click.Parameter, text: str | None) -> Sizes:
    try:
        return () if text is None else read_sizes(text)
    except ValueError:
        raise click.BadParameter("write the tokens in each delta as 16, as 1,1,5,1 or as 1x12,5,1") from None


@click.command("parity")
@click.option(
    "--engine",
    "engines",
    multiple=True,
    metavar="vllm==V|sglang==V|PATH|URL|all",
    help=f"A release, an environment, a checkout, a running lab, or all of {', '.join(VLLM.tested_versions)}. "
    f"Repeatable.  [default: vllm=={DEFAULT_VERSION}]",
)
@click.option(
    "--dialect",
    "dialects",
    multiple=True,
    type=click.Choice(list(FORMATS)),
    metavar="NAME",
    help=f"A shipped family: {', '.join(FORMATS)}. Repeatable.  [default: {', '.join(IN_MAKERS_SHAPE)}]",
)
@source_options
@parser_options
@click.option(
    "--api", "apis", multiple=True, type=click.Choice(AGENT_APIS), help=f"[default: {', '.join(_USUAL_APIS)}]"
)
@click.option("--case", "names", multiple=True, metavar="NAME", help="Play only this case. Takes a pattern: 'id-*'.")
@click.option("--list", "list_only", is_flag=True, help="Show the cases, and start no engine.")
@click.option("--cases", "files", multiple=True, type=_EXISTING, help="Play the cases of a TOML or JSON file.")
@click.option("--from", "runs", multiple=True, type=_EXISTING, help="Play the failed attempts of a run or capture.")
@click.option("--output", metavar="TEXT", help="Play this raw output.")
@click.option("--truncated", is_flag=True, help="--output ends at the token limit.")
@click.option("--sizes", callback=_sizes, metavar="1x12,5,1", help="Try only this grouping. The last size repeats.")
@click.option("--exhaustive", is_flag=True, help="Try every placement of a merged delta in every short case.")
@click.option("--placements", type=click.IntRange(0), metavar="N", help="Try at most so many of them in a case.")
@click.option("--seed", default=0, show_default=True, help="The seed of the random groupings.")
@click.option("--shrink/--no-shrink", default=True, show_default=True, help="Shrink each failure.")
@click.option(
    "--fix", "fixes", multiple=True, type=click.Choice(get_args(ParityFix)), help="Turn on a fix. Repeatable."
)
@click.option("--bisect", metavar="OLD..NEW", help="Find the first release in which each chosen case changes.")
@click.option("--server-flags", default="", metavar="TEXT", help="More arguments of the engine's server.")
@click.option("--gate", is_flag=True, help="Exit 3 on any fault.")
@click.option("--baseline", type=_FILE, help="Exit 3 on a fault that is not in this file. A parity.json serves too.")
@click.option("--write-baseline", "new_baseline", type=_FILE, help="Write the faults that are found to this file.")
@click.option("--junit", type=_FILE, help=f"Where the JUnit XML goes.  [default: {JUNIT_FILE} in --out]")
@out_option("[default: a new folder under runs/]")
@json_option
def command(engines: tuple[str, ...], bisect: str | None, out: Path | None, as_json: bool, **options: Any) -> None:
    """Play model outputs through real vLLM or SGLang, in many groupings of tokens, and compare what arrives."""
    settings = _settings(options)
    if options["list_only"]:
        print_json({"case": settings.cases}) if as_json else show_cases(settings.cases)
        return
    releases = _releases(bisect, engines, options) if bisect else []
    specs = [] if bisect else _engines(engines, settings)
    folder = out or new_folder("parity")
    baseline = read_baseline(options["baseline"]) if options["baseline"] else set() if options["gate"] else None
    # A folder that cannot be made should fail before the work, not after it.
    for file in filter(None, [options["junit"], options["new_baseline"]]):
        file.parent.mkdir(parents=True, exist_ok=True)
    if out:
        private_folder(out)
    with _kept_matrix(settings, folder, options["junit"], baseline) as matrix:
        if releases:
            Bisection(releases, settings, matrix, tell).run()
        for spec in specs:
            _run_or_note(spec, settings, matrix)
    if matrix.cells:
        print_json(matrix) if as_json else show_matrix(matrix)
        tell(f"Every failure, with its command: {folder / PAGE}")
    if specs and matrix.errors:
        raise SwarmError("\n".join(matrix.errors))
    if options["new_baseline"]:
        write_baseline(faults := faults_of(matrix.cells), options["new_baseline"])
        tell(f"Wrote {len(faults)} known fault(s) to {options['new_baseline']}")
    if baseline is not None:
        _apply_gate(matrix, baseline)


def _releases(bisect: str, engines: Sequence[str], options: dict[str, Any]) -> list[str]:
    if engines or not any(options[name] for name in ("names", "files", "runs", "output")):
        raise UsageError("--bisect chooses the engines, and needs a case: --case, --cases, --from or --output.")
    return releases_between(*parse_range(bisect))


@contextmanager
def _kept_matrix(
    settings: ParitySettings, folder: Path, junit: Path | None, baseline: set[KnownFault] | None
) -> Iterator[Matrix]:
    """What was finished is written on Ctrl-C too."""
    matrix = Matrix(seed=settings.groupings.seed, fixes=list(settings.fixes))
    try:
        yield matrix
    finally:
        if matrix.cells:
            write_report(matrix, settings, folder)
        if matrix.cells or junit:
            write_junit(matrix, junit or folder / JUNIT_FILE, baseline)


def _apply_gate(matrix: Matrix, baseline: set[KnownFault]) -> None:
    for fault in sorted(mended(baseline, matrix)):
        tell(f"In the baseline, but not seen: {one_line(str(fault))}")
    new = sorted(faults_of(matrix.cells) - baseline)
    for fault in new:
        tell(f"New: {one_line(str(fault))}")
    if new:
        tell(f"{len(new)} fault(s) are not in the baseline. To accept them, add --write-baseline FILE.")
        raise click.exceptions.Exit(GATE_TRIPPED)


def _run_or_note(spec: LabEngine | UrlEngine, settings: ParitySettings, matrix: Matrix) -> None:
    """One engine that cannot run does not cost the results of the others."""
    try:
        run_engine(spec, settings, matrix, tell)
    except SwarmError as error:
        matrix.errors.append(str(error))


def _settings(options: dict[str, Any]) -> ParitySettings:
    if options["truncated"] and options["output"] is None:
        raise UsageError("--truncated describes --output. In a file of cases, write `truncated = true`.")
    model = {name: options[name] for name in MODEL_SOURCES}
    model |= {name: options[f"lab_{name}"] for name in ("tool_parser", "reasoning_parser")}
    dialects = _distinct(options["dialects"])
    if dialects and options["format"]:
        raise UsageError("--dialect and --format both say what the model writes. Give one of them.")
    learned = None if dialects else learned_family(ModelChoice(**model))
    if model["tokenizer"] and not (dialects or learned):
        tell(ONLY_VOCABULARY)
    tokenizer = model_path(model["tokenizer"], VOCABULARY_FILES) if model["tokenizer"] else None
    own = [case for path in options["files"] for case in read_cases(path)]
    own += failed_attempts(options["runs"], tokenizer)
    if options["output"] is not None:
        fields = {"name": "output", "output": options["output"], "truncated": options["truncated"]}
        own.append(convert(fields, Case, "--output"))
    settings = ParitySettings(
        cases=choose_cases(own, dialects, options["names"], learned),
        apis=_distinct(options["apis"]) or _USUAL_APIS,
        groupings=GroupingOptions(options["seed"], options["exhaustive"], options["sizes"], options["placements"]),
        shrink=options["shrink"],
        fixes=_distinct(options["fixes"]),
        server_flags=convert({"flags": split_flags(options["server_flags"])}, LabEngine, "--server-flags").flags,
        parser_plugin=options["lab_parser_plugin"],
        learned=learned,
        model=ModelChoice(**model),
    )
    if len(settings.dialects) > 1 and any(model[name] for name in ("chat_template", "tool_parser", "reasoning_parser")):
        raise UsageError("A parser or a template belongs to one family. Choose it with one --dialect, or --tokenizer.")
    return settings


def _engines(given: Sequence[str], settings: ParitySettings) -> list[LabEngine | UrlEngine]:
    names = [name for word in given for name in (VLLM.tested_versions if word == "all" else [word])]
    specs = list({spec.label: spec for spec in map(parse_engine, names or [DEFAULT_VERSION])}.values())
    parsers = (*settings.model.parsers, settings.parser_plugin)
    starts_differently = "k3-parser" in settings.fixes or settings.server_flags or any(parsers)
    if not all(isinstance(spec, UrlEngine) for spec in specs):
        for dialect in settings.dialects:  # a family without parsers should fail before another one's work
            choose_family(msgspec.structs.replace(settings.model, dialect=None if settings.learned else dialect))
    if starts_differently and any(isinstance(spec, UrlEngine) for spec in specs):
        raise UsageError(
            "Parsers, --fix k3-parser and --server-flags change how the engine starts, so a URL cannot have them."
        )
    return specs


def _distinct(values: Sequence[Any]) -> list[Any]:
    return list(dict.fromkeys(values))
