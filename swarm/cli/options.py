"""Options that several commands share."""

import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec
from msgspec import inspect

from swarm.agents.settings import RunSettings
from swarm.cli.terminal import tell
from swarm.diagnose import Summary
from swarm.errors import SwarmError
from swarm.validation import convert

Command = TypeVar("Command", bound=Callable[..., Any])

GATE_TRIPPED = 3

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout.")


class _Rate(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    name = "rate"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip()
        with suppress(ValueError):
            if 0 <= (rate := float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)) <= 1:
                return rate
        raise click.BadParameter(f"{text} is not a rate. Write 5% as 0.05 or 5%.", ctx, param)


class _JsonObject(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    name = "json"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> dict[str, Any]:
        try:
            return msgspec.json.decode(value, type=dict[str, Any])
        except (msgspec.DecodeError, UnicodeError) as error:
            self.fail(f"it must be a JSON object: {error}", param, ctx)


fail_above_option = click.option(
    "--fail-above", type=_Rate(), help="Exit 3 if think-only stops are more than this share of first attempts."
)


def number_option(flag: str, least: int, most: int | None, default: int, text: str) -> Callable[[Command], Command]:
    kind = click.IntRange(least, most)
    return click.option(flag, type=kind, metavar="N", default=default, show_default=True, help=text)


def timeout_option(default: float, text: str) -> Callable[[Command], Command]:
    kind = click.FloatRange(0, 86_400, min_open=True)
    return click.option("--timeout", type=kind, metavar="SECONDS", default=default, show_default=True, help=text)


def out_option(text: str) -> Callable[[Command], Command]:
    return click.option("--out", type=click.Path(file_okay=False, path_type=Path), help=text)


def apply_gate(summary: Summary, limit: float | None) -> None:
    """End the command with exit code 3 if the rate is above `limit`."""
    if limit is None:
        return
    if summary.failure_rate is None:
        raise SwarmError("No first attempt was answered, so --fail-above has no rate to check.")
    if summary.failure_rate > limit:
        tell(f"The first-attempt failure rate, {summary.failure_rate:.1%}, is above the limit of {limit:.1%}.")
        raise click.exceptions.Exit(GATE_TRIPPED)


def run_settings_options(command: Command) -> Command:
    """Add a flag for each field of RunSettings."""
    struct = inspect.type_info(RunSettings)
    assert isinstance(struct, inspect.StructType)
    for field in reversed(struct.fields):
        command = _option(field)(command)
    return command


def take_run_settings(arguments: dict[str, Any]) -> RunSettings:
    """Remove the run settings from a command's arguments, and check them."""
    given = {name: value for name in RunSettings.__struct_fields__ if (value := arguments.pop(name)) is not None}
    return convert(given, RunSettings, "Bad setting")


def new_folder(kind: str) -> Path:
    return unused_path(f"runs/{time.strftime('%Y%m%d-%H%M%S')}-{kind}")


def unused_path(name: str, suffix: str = "") -> Path:
    candidates = (Path(f"{name}{suffix}" if number == 1 else f"{name}-{number}{suffix}") for number in count(1))
    return next(path for path in candidates if not path.exists())


def _option(field: inspect.Field) -> Callable[[Command], Command]:
    assert isinstance(field.type, inspect.Metadata)
    description = (field.type.extra_json_schema or {})["description"]
    kind = field.type.type.types[0] if isinstance(field.type.type, inspect.UnionType) else field.type.type
    flag = field.name.replace("_", "-")
    if isinstance(kind, inspect.BoolType):
        return click.option(f"--{flag}/--no-{flag}", default=field.default, show_default=True, help=description)
    default = None if field.default is msgspec.NODEFAULT else field.default
    return click.option(f"--{flag}", type=_click_type(kind), default=default, show_default=True, help=description)


def _click_type(kind: inspect.Type) -> Any:
    if isinstance(kind, inspect.LiteralType):
        return click.Choice(kind.values)
    if isinstance(kind, inspect.IntType):
        return click.IntRange(kind.ge, kind.le) if kind.ge is not None else int
    if isinstance(kind, inspect.FloatType):
        return float
    return _JsonObject() if isinstance(kind, inspect.DictType) else str
