"""The proxy's settings from a TOML file and from the environment. A flag beats a variable, which beats the file."""

import os
import re
import tomllib
from decimal import Decimal
from pathlib import Path
from typing import Any

import click

from swarm.errors import UsageError
from swarm.text import one_line
from swarm.validation import suggest

_MOST_BYTES = 2**20
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,9})?)\s*(?:([kmgt])(i)?)?b?", re.IGNORECASE | re.ASCII)
# They have no flags, since every user of a machine can read a command line.
_SECRET = re.compile(r"page-token|upstream-key(-[1-9]\d*)?")


def take_from_environment(command: click.Command) -> None:
    """Let `SWARM_PROXY_MAX_DISK` stand for `--max-disk`, and so on."""
    for name, option in _options(command).items():
        option.envvar = _variable(f"proxy-{name}")


def read_config(context: click.Context, config: click.Parameter, file: Path | None) -> None:
    """A click callback. The keys are the flags' names, and their values become the defaults."""
    if file is None:
        return
    options = {name: option for name, option in _options(context.command).items() if option is not config}
    context.default_map = defaults = dict[str, Any]()
    for key, value in _read(file).items():
        name, where = key.lower().replace("_", "-"), f"{file}: `{one_line(key, 60)}`"
        if _SECRET.fullmatch(name):
            if not isinstance(value, str):
                raise UsageError(f"{where} must be text in quotes.")
            context.meta[_variable(name)] = value
        elif option := options.get(name):
            if option.name in defaults:
                raise UsageError(f"{where} is given twice.")
            try:
                defaults[str(option.name)] = words = _as_typed(option, value, file.parent)
                option.type_cast_value(context, words)
            except click.BadParameter as error:
                raise UsageError(f"{where}: {one_line(error.message)}") from None
        elif isinstance(value, dict):
            raise UsageError(f"{where} is a table. Write each setting at the top, as in `port = 8001`.")
        else:
            raise UsageError(f"{where} is not a setting. {suggest(name, [*options, 'page-token', 'upstream-key'])}")


def read_size(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    """A click callback. `2G` and `2GB` are powers of 1,000, and `2GiB` is one of 1,024."""
    if text is None:
        return None
    if not (match := _SIZE.fullmatch(text.strip())):
        raise click.BadParameter(f"{text[:40]!r} is not a size. Write it like 500MB, 2G or 1.5GiB.")
    number, prefix, is_binary = match.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(Decimal(number) * (1024 if is_binary else 1000) ** power)


def secret(name: str) -> str | None:
    """`page-token` is in `SWARM_PAGE_TOKEN`, or else in the file."""
    variable = _variable(name)
    return os.environ.get(variable, "").strip() or click.get_current_context().meta.get(variable, "").strip() or None


def _variable(name: str) -> str:
    return f"SWARM_{name.upper().replace('-', '_')}"


def _options(command: click.Command) -> dict[str, click.Parameter]:
    return {option.opts[0].removeprefix("--"): option for option in command.params}


def _read(file: Path) -> dict[str, Any]:
    with file.open("rb") as opened:
        data = opened.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise UsageError(f"{file} is larger than the {_MOST_BYTES >> 20} MB that a file of settings may be.")
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not valid TOML: {one_line(str(error))}") from None


def _as_typed(option: click.Parameter, value: Any, folder: Path) -> str | list[str]:
    """The value as it would stand on the command line. A path is relative to the file."""
    values = value if option.multiple and isinstance(value, list) else [value]
    if any(isinstance(each, dict | list) or "\0" in str(each) for each in values):
        raise click.BadParameter("it takes text, a number, true or false.")
    words = [str(each).strip() for each in values]
    if option.multiple:
        return words
    if not words[0]:
        raise click.BadParameter("it is empty.")
    path = folder / os.path.expanduser(words[0])  # noqa: PTH111 - pathlib's raises for an unknown user
    is_path = isinstance(option.type, click.Path) or (option.metavar in ("FILE", "PATH|ID") and path.exists())
    return str(path) if is_path else words[0]
