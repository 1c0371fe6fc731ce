"""`swarm replay`."""

from pathlib import Path
from typing import Any

import click
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from swarm import eventloop
from swarm.cli.format_options import format_choice_options
from swarm.cli.options import GATE_TRIPPED, json_option, new_folder, out_option
from swarm.cli.summary_view import show_next_steps
from swarm.cli.terminal import print_json, progress, show, show_table, tell
from swarm.formats.choice import FormatChoice
from swarm.replay.result import ReplayResult, read_replay
from swarm.replay.sending import Replay, ReplaySettings
from swarm.replay.traffic import MOST_AT_ONCE, read_traffic
from swarm.validation import convert
from swarm.wire import Endpoint

_DEFAULTS = ReplaySettings()
_CHANGES_SHOWN = 3


@click.command("replay", context_settings={"show_default": True})
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--endpoint", metavar="URL", required=True, help="The new server. Its key is read from OPENAI_API_KEY.")
@click.option("--baseline", metavar="URL", help="The server to compare it with. Default: the recorded replies.")
@click.option("--model", metavar="NAME", help="Default: the recorded name, or else the one that the server lists.")
@out_option("A new folder, or one to resume.")
@click.option("--budget", type=click.IntRange(1), default=_DEFAULTS.budget, help="The most requests for each server.")
@click.option("--concurrency", type=click.IntRange(1, MOST_AT_ONCE), help="Requests at once. Default: as recorded.")
@click.option("--margin", type=click.FloatRange(0, 1), default=_DEFAULTS.margin, help="Closer rates are equivalent.")
@click.option("--early-stop/--no-early-stop", default=True, help="Stop once the verdict is plain.")
@click.option("--token-ids/--no-token-ids", default=True, help="Ask the servers for raw tokens.")
@click.option("--timeout", type=click.FloatRange(1, 86_400), default=_DEFAULTS.timeout, help="Seconds of silence.")
@format_choice_options
@json_option
def command(
    paths: tuple[Path, ...],
    endpoint: str,
    baseline: str | None,
    out: Path | None,
    choice: FormatChoice,
    as_json: bool,
    **options: Any,
) -> None:
    """Send recorded requests to a server, and exit 3 if it fails them more often than the baseline.

    Give anything that `swarm inspect` reads and that holds requests. No tool is run.
    """
    settings = convert(choice.format_fields() | options, ReplaySettings, "Bad setting")
    servers, out = (Endpoint(endpoint), None if baseline is None else Endpoint(baseline)), out or new_folder("replay")
    traffic = read_traffic(paths, settings.budget, choice.decoder(), needs_replies=baseline is None)
    replay = Replay(traffic, settings, out, has_baseline=baseline is not None)
    done, total = replay.progress
    tell(f"Sending up to {total - done:,} requests, {replay.sample.concurrency} at once. To resume: --out {out}")
    if done:
        tell(f"{done:,} replies are taken from the earlier replay in {out}.")
    eventloop.allow_many_connections()
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=progress, transient=True) as bar:
        task = bar.add_task("Replies", completed=done, total=total)
        eventloop.run(replay.run(*servers, lambda: bar.advance(task)))
    result = read_replay(out)
    if as_json:
        print_json(result.as_json() | {"folder": out})
    else:
        _show(result, out)
    if result.comparison.estimate.verdict == "worse":
        raise click.exceptions.Exit(GATE_TRIPPED)


def _show(result: ReplayResult, out: Path) -> None:
    show(result.headline, style="bold")
    for sentence in result.sentences:
        show(sentence)
    for table in result.tables:
        show_table(table.title, table.columns, table.rows)
    for change in result.changes[:_CHANGES_SHOWN]:
        show(f"\n{change.title}", style="bold")
        replies = Table("baseline", "endpoint", box=None, pad_edge=False, header_style="dim")
        replies.add_row(Text(change.before, overflow="fold"), Text(change.after, overflow="fold"))
        show(replies)
        show(change.command or "")
    show()
    for note in result.notes:
        show(note, style="yellow")
    show_next_steps([("every change, with both replies", ["report", out])])
