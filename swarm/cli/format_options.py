"""The options that tell a command what the model writes."""

import functools
from collections.abc import Callable
from typing import Any, get_args, get_type_hints

import click

from swarm.errors import UsageError
from swarm.flags import flag_of
from swarm.formats import FORMATS
from swarm.formats.choice import FormatChoice

_METAVARS = {"tokenizer": "PATH|ID", "dialect": "NAME", "format": "FILE", "chat_template": "FILE"}


def format_choice_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add an option for each field of `FormatChoice`. The command gets them as its argument `choice`."""

    @functools.wraps(command)
    def with_choice(**arguments: Any) -> None:
        choice = FormatChoice(**{name: arguments.pop(name) for name in _METAVARS})
        if choice.dialect and choice.format:
            raise UsageError("--dialect and --format both say what the model writes. Give one of them.")
        command(choice=choice, **arguments)

    hints = get_type_hints(FormatChoice, include_extras=True)
    for name, metavar in reversed(_METAVARS.items()):
        _, meta = get_args(hints[name])
        kind = click.Choice(list(FORMATS)) if name == "dialect" else str
        click.option(flag_of(name), type=kind, metavar=metavar, help=meta.description)(with_choice)
    return with_choice
