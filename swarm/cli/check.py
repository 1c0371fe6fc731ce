"""`swarm check`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from swarm import eventloop
from swarm.check.budget import MAX_REQUESTS
from swarm.check.checker import DEFAULT_MAX_TOKENS, DEFAULT_TIMEOUT, check_server
from swarm.check.markdown import as_markdown
from swarm.cli.check_view import show_check
from swarm.cli.options import GATE_TRIPPED, json_option, new_folder, number_option, out_option, timeout_option
from swarm.cli.terminal import print_json, progress, tell
from swarm.errors import SwarmError, UsageError
from swarm.session import Target
from swarm.wire import Endpoint


@click.command("check")
@click.argument("url")
@click.option("--model", metavar="NAME", help="Needed only if the server does not list exactly one.")
@json_option
@click.option("--markdown", is_flag=True, help="Print a block to paste into an issue, with nothing private in it.")
@out_option("A new folder for the failures' reproducers. Default: under runs/.")
@number_option("--max-tokens", 1, None, DEFAULT_MAX_TOKENS, "The limit of each reply, thinking included.")
@timeout_option(DEFAULT_TIMEOUT, "The silence after which a reply is given up.")
def command(
    url: str, model: str | None, as_json: bool, markdown: bool, out: Path | None, max_tokens: int, timeout: float
) -> None:
    """Tell whether a server is safe for agents, in at most 60 requests.

    It tries what breaks in the field, and gives each failure its cause, its remedy and a script that repeats it with
    curl. The key is read from OPENAI_API_KEY. Exits with 3 if a line fails.

    Example: swarm check http://localhost:8000
    """
    if as_json and markdown:
        raise UsageError("Give --json or --markdown, not both.")
    target = Target(Endpoint(url), model)
    out = out or new_folder("check")
    if out.is_dir() and any(out.iterdir()):
        raise SwarmError(f"{out} is not empty. Give --out a new folder.")
    with _reserved(out), progress.status("Checking") as status:

        def count(requests: int) -> None:
            status.update(f"Checking: {requests} of at most {MAX_REQUESTS} requests")

        check = eventloop.run(check_server(target, out, timeout=timeout, max_tokens=max_tokens, on_reply=count))
    if as_json:
        print_json(check)
    elif markdown:
        click.echo(as_markdown(check), nl=False)
        if check.failures:
            tell(f"The reproducers are in {out}.")
    else:
        show_check(check, target.endpoint)
    if check.failures:
        raise click.exceptions.Exit(GATE_TRIPPED)


@contextmanager
def _reserved(folder: Path) -> Iterator[None]:
    """A folder that cannot be made is refused before any request. One that stays empty is removed again."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for path in missing:
                path.rmdir()
