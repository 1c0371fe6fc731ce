"""The options that choose and script the lab, for every command that can start it."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
import msgspec
from click.core import ParameterSource

from swarm.cli.terminal import tell
from swarm.engines import DEFAULT_VERSION, Engine, EngineError, LabEngine, UrlEngine, parse_engine, start_engine
from swarm.engines.specs import split_flags
from swarm.errors import SwarmError, UsageError
from swarm.flags import LAB_FLAGS, flag_of
from swarm.lab.choice import MODEL_SOURCES
from swarm.lab.script import BEHAVIOURS, LabScript
from swarm.lab.weights import SMALL_PROFILE
from swarm.repairs import SERVER_FILES
from swarm.validation import convert

_FILE = click.Path(exists=True, dir_okay=False)
_SCRIPT = LabScript()
_SCRIPT_FLAGS = {
    "behaviour": (click.Choice(list(BEHAVIOURS)), f"What the lab's model does: {', '.join(BEHAVIOURS)}."),
    "rate": (click.FloatRange(0, 1), "The chance of the behaviour's fault in a reply."),
    "seed": (click.INT, "The seed of the lab's model."),
    "step_ms": (click.FloatRange(0), "The time of one engine step."),
    "tokens_per_step": (click.IntRange(1), "Tokens that a request gains in a step."),
}
_SERVER_FIELDS = ("weights", "flags", "fixes", "tensor_parallel", "tool_parser", "reasoning_parser", "parser_plugin")


def _option(name: str, text: str, **details: Any) -> Callable[[Any], Any]:
    return click.option(flag_of(LAB_FLAGS.get(name, name)), f"lab_{name}", help=text, **details)


_PARSER_OPTIONS = (
    _option("tool_parser", "vLLM's --tool-call-parser.  [default: the family's]", metavar="NAME"),
    _option("reasoning_parser", "vLLM's --reasoning-parser.  [default: the family's]", metavar="NAME"),
    _option("parser_plugin", "A Python file that registers your own parsers.", type=_FILE),
)
_SOURCE_OPTIONS = (
    click.option(
        "--tokenizer",
        metavar="MODEL",
        help="A model's folder or its id on Hugging Face: its vocabulary, and its template unless --dialect is given.",
    ),
    click.option("--chat-template", type=_FILE, help="A chat template to serve, and to learn the format from."),
    click.option("--format", type=_FILE, help="A format, as `swarm format --json` writes it."),
)
_OPTIONS = (
    _option(
        "engine",
        f"The lab's engine: a release, or an existing environment.  [default: vllm=={DEFAULT_VERSION}]",
        metavar="vllm==V|PATH",
    ),
    *(
        _option(
            name,
            f"{text}  [default: {getattr(_SCRIPT, name)}]",
            type=kind,
            metavar="NAME" if name == "behaviour" else "N",
        )
        for name, (kind, text) in _SCRIPT_FLAGS.items()
    ),
    click.option("--lockstep/--no-lockstep", "lab_lockstep", default=None, help="Let no busy host merge deltas."),
    click.option(
        "--sampler/--no-sampler",
        "lab_sampler",
        default=None,
        help="Let vLLM's sampler choose the script's tokens.  [default: where a setting restricts tokens]",
    ),
    _option(
        "weights",
        "Run a small real model in place of the script: its folder, or its id on Hugging Face.",
        metavar="MODEL",
    ),
    _option("literal", "A raw output to play. Repeatable.", multiple=True, metavar="TEXT"),
    _option("flags", 'More arguments of the server: "--stream-interval 4".', metavar="TEXT"),
    _option(
        "fixes",
        "Load a file of `swarm fix` into the lab's vLLM.",
        multiple=True,
        type=click.Choice(list(SERVER_FILES)),
    ),
    *_PARSER_OPTIONS,
    _option("tensor_parallel", "Worker processes.  [default: 1]", type=click.IntRange(1, 8), metavar="N"),
)


@dataclass(frozen=True)
class LabOptions:
    """The lab options that were given."""

    engine: str | None = None
    script: dict[str, Any] = field(default_factory=dict)
    server: dict[str, Any] = field(default_factory=dict)

    @property
    def given(self) -> bool:
        """Whether the user chose anything, which makes no sense beside `--endpoint`."""
        return bool(self.engine or self.script or self.server)

    def spec(self, **settings: Any) -> LabEngine:
        """The engine to start. `settings` are more fields of `LabEngine`; those that are None are left out."""
        engine = parse_engine(self.engine) if self.engine is not None else LabEngine()
        if isinstance(engine, UrlEngine):
            raise UsageError("--engine chooses the lab's engine. Give a running server with --endpoint.")
        script = {"behaviour": "literal", **self.script} if "literal" in self.script else self.script
        more = {name: value for name, value in settings.items() if value is not None}
        if any(map(more.get, MODEL_SOURCES)):
            more.setdefault("dialect", "")
        fields = {**msgspec.to_builtins(engine), "script": script, **self.server, **more}
        return convert(fields, LabEngine, "The lab's options")


def lab_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options to a click command, which receives them as one argument, `lab: LabOptions`."""

    @functools.wraps(command)
    def with_lab(*arguments: Any, lab_engine: str | None, **options: Any) -> Any:
        script = _take(options, (*_SCRIPT_FLAGS, "lockstep", "sampler", "literal"))
        server = _take(options, _SERVER_FIELDS)
        if "flags" in server:
            server["flags"] = split_flags(server["flags"])
        if (
            "weights" in server
            and click.get_current_context().get_parameter_source("profile") is ParameterSource.DEFAULT
        ):
            options["profile"] = SMALL_PROFILE
        return command(*arguments, lab=LabOptions(lab_engine, script, server), **options)

    return _with(_OPTIONS, with_lab)


def source_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options that say what the lab's model writes, for a command that has no run settings."""
    return _with(_SOURCE_OPTIONS, command)


def parser_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add those of the lab's options that choose vLLM's parsers."""
    return _with(_PARSER_OPTIONS, command)


def _with(options: Sequence[Callable[[Any], Any]], command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(options):
        command = option(command)
    return command


@contextlib.contextmanager
def running_lab(lab: LabOptions, log_dir: Path | None = None, *, port: int = 0, **settings: Any) -> Iterator[Engine]:
    """Keep the lab up for the block. If it died under a command that then failed, its death is the error."""
    with contextlib.ExitStack() as stack:
        try:
            engine = stack.enter_context(start_engine(lab.spec(**settings), log_dir, tell, port=port))
        except EngineError as error:
            raise SwarmError(f"{error}\nIf the lab cannot run here, give a running server with --endpoint.") from None
        try:
            yield engine
        except SwarmError:
            engine.check()
            raise


def _take(options: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    values = {name: options.pop(f"lab_{name}") for name in names}
    return {name: value for name, value in values.items() if value not in (None, ())}
