"""The screen of `swarm check`."""

import shutil
import textwrap
from pathlib import Path

from rich.text import Text

from swarm.check import wording
from swarm.check.result import CHECK_CAUSES, CheckLine, ServerCheck
from swarm.cli.terminal import show
from swarm.diagnose.vocabulary import PROXY_COMMAND
from swarm.flags import command_line
from swarm.isolate.handover import SCRIPT_FILE
from swarm.text import one_line
from swarm.wire import Endpoint
from swarm.wire.apis import AGENT_APIS

_STYLES = {"pass": "green", "fail": "bold red", "skipped": "dim"}


def show_check(check: ServerCheck, endpoint: Endpoint) -> None:
    """The lines, then each cause with its remedy, and last the verdict, where the eye lands."""
    for fact in wording.server_facts(check.server):
        show(one_line(fact))
    show()
    result_width = max(len(wording.result(line)) for line in check.checks)
    title_width = max(len(line.title) for line in check.checks)
    for line in check.checks:
        result = Text(wording.result(line).ljust(result_width), "yellow" if line.warning else _STYLES[line.result])
        rest = f"  {line.title:{title_width}}  {wording.outcome(line)}".rstrip()
        show(Text.assemble(result, rest))
    show()
    proxy = PROXY_COMMAND.replace("URL", command_line([str(endpoint)]))
    if cures := wording.cures(check):
        show(f"{cures} Start it, and check it too:\n  {proxy}\n", style="bold")
    for failed in wording.by_remedy(check):
        _show_failure(failed, endpoint, already_shown=proxy if cures else None)
    show(wording.headline(check), style="bold red" if check.failures else "bold green")
    for paragraph in (wording.reach(check), *check.notes):
        show(Text(paragraph))
    if not check.failures:
        api = [] if check.server.apis[0] == next(iter(AGENT_APIS)) else ["--api", check.server.apis[0]]
        words = ["swarm", "run", "--agents", "12", "--endpoint", str(endpoint), "--model", check.server.model, *api]
        show(f"For rarer faults: {command_line(words)}")


def _show_failure(failed: list[CheckLine], endpoint: Endpoint, already_shown: str | None) -> None:
    line = failed[0]
    assert line.remedy and line.reproducer
    show(f"{line.cause}: {CHECK_CAUSES[line.cause].meaning} ({', '.join(each.name for each in failed)})", style="bold")
    width = shutil.get_terminal_size().columns
    explanation = f"{one_line(line.evidence, 400)} {line.remedy.text}".strip()
    show(textwrap.fill(explanation, width, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False))
    for command in line.remedy.commands:
        if command != already_shown:
            show(f"  Try:    {command}")
    show(f"  Repeat: {command_line(['sh', str(Path(line.reproducer, SCRIPT_FILE)), str(endpoint)])}\n")
