"""`swarm fix`"""

import shlex
from pathlib import Path

import click
from click.core import ParameterSource

from swarm.cli.terminal import show, show_table
from swarm.diagnose import CAUSES, Cause, summarise
from swarm.errors import UsageError
from swarm.repairs import SERVER_FILES
from swarm.repairs.cures import USES, measured_cells, rate_cures
from swarm.repairs.drop_ins import FixKind, write_fix
from swarm.validation import suggest

_KINDS = "\n".join(f"{name:10}  {file.summary}" for name, file in SERVER_FILES.items())


@click.command(
    help=f"Write a drop-in fix for `vllm serve` and show how to load it, or recommend a fix.\n\n\b\n{_KINDS}"
)
@click.argument("kind", type=click.Choice(list(SERVER_FILES)), default="middleware")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="swarm-fix",
    show_default=True,
    help="The folder to write the file to.",
)
@click.option("--force", is_flag=True, help="Replace a different file of the same name.")
@click.option(
    "--for",
    "subject",
    metavar="CAUSE|PATH",
    help="Write nothing, and rank the cures for a cause, or for the causes in anything that `swarm inspect` reads.",
)
def command(kind: FixKind, out: Path, force: bool, subject: str | None = None) -> None:
    if subject is not None:
        sources = map(click.get_current_context().get_parameter_source, ("kind", "out", "force"))
        if any(source is not ParameterSource.DEFAULT for source in sources):
            raise UsageError("--for only recommends. Leave it out to write a fix.")
        _recommend(_causes_of(subject))
        return
    fix = write_fix(kind, out, overwrite=force)
    variable = (
        f"PYTHONPATH={shlex.quote(str(fix.python_path))}${{PYTHONPATH:+:$PYTHONPATH}} " if fix.python_path else ""
    )
    show(f"Wrote {fix.path}\n{SERVER_FILES[kind].effect}\n\nRead it, then restart the server with it:\n")
    show(f"    {variable}vllm serve MODEL [your flags] {shlex.join(fix.arguments)}", style="bold")
    show("\n`swarm fix --for RUN_FOLDER` ranks all the cures for the failures in a record.")


def _causes_of(subject: str) -> set[Cause]:
    if subject in CAUSES:
        return {cause for cause in CAUSES if cause == subject} - {"none"}
    if not (subject and Path(subject).exists()):
        raise UsageError(f"`{subject}` is neither a cause nor a path. {suggest(subject, CAUSES)}")
    from swarm.importers.detect import open_recordings

    summaries = map(summarise, open_recordings(Path(subject)))
    return {cause for summary in summaries for cause, count in summary.causes.items() if count} - {"none"}


def _recommend(causes: set[Cause]) -> None:
    if not causes:
        show("Nothing failed, so there is nothing to fix.")
    cells = measured_cells()
    measured = causes & {cell.cause for cell in cells}
    for cause in (cause for cause in CAUSES if cause in causes - measured):
        remedy = CAUSES[cause].remedy
        show("\n    ".join([f"{cause}: {remedy.text}", *remedy.commands]))
    if not (cures := rate_cures(cells, measured)):
        return
    rows = [
        (USES[cure.fix].server or USES[cure.fix].outside, f"{cure.worst_rate:.1%}", f"{cure.extra_tokens:+.1%}")
        for cure in cures
    ]
    show_table(f"Cures for {', '.join(sorted(measured))}", ("cure", "stops left, at worst", "extra tokens"), rows)
    show("\nMeasured by `swarm experiment cures`, on real vLLM with a scripted model. Your model may differ.\n")
    working = [USES[cure.fix] for cure in cures if cure.works]
    in_server = [f"{use.server}  {use.note}" for use in working if use.server]
    outside = [f"{use.outside}  {use.note}" for use in working if use.outside]
    for place, found in (("If you run the server", in_server), ("If you do not", outside)):
        best = found[0].rstrip() if found else "no one cure covers all of this. Try one cause at a time."
        show(f"{place}: {best}", style="bold")
