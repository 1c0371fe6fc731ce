"""`swarm fix`"""

import shlex
from collections import Counter
from pathlib import Path

import click
from click.core import ParameterSource

from swarm.cli.terminal import show, show_table
from swarm.diagnose import CAUSES, Cause, Deployment, remedy_for, summarise
from swarm.errors import UsageError
from swarm.repairs import SERVER_FILES
from swarm.repairs.cures import cures_for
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
        _recommend(*_failures_of(subject))
        return
    fix = write_fix(kind, out, overwrite=force)
    variable = (
        f"PYTHONPATH={shlex.quote(str(fix.python_path))}${{PYTHONPATH:+:$PYTHONPATH}} " if fix.python_path else ""
    )
    show(f"Wrote {fix.path}\n{SERVER_FILES[kind].effect}\n\nRead it, then restart the server with it:\n")
    show(f"    {variable}vllm serve MODEL [your flags] {shlex.join(fix.arguments)}", style="bold")
    show("\n`swarm fix --for RUN_FOLDER` ranks all the cures for the failures in a record.")


def _failures_of(subject: str) -> tuple[Counter[Cause], Deployment]:
    if subject in CAUSES:
        return Counter(cause for cause in CAUSES if cause == subject != "none"), Deployment()
    if not (subject and Path(subject).exists()):
        raise UsageError(f"`{subject}` is neither a cause nor a path. {suggest(subject, CAUSES)}")
    from swarm.importers.detect import open_recordings

    failures, deployment = Counter[Cause](), Deployment()
    for summary in map(summarise, open_recordings(Path(subject))):
        failures.update({cause: count for cause, count in summary.causes.items() if count and cause != "none"})
        deployment = summary.deployment()
    return failures, deployment


def _recommend(failures: Counter[Cause], deployment: Deployment) -> None:
    if not failures:
        show("Nothing failed, so there is nothing to fix.")
    cures = cures_for(failures, deployment.engine)
    for cause in failures.keys() - {cause for cure in cures for cause in cure.causes}:
        remedy = remedy_for(cause, deployment)
        show("\n    ".join([f"{cause}: {remedy.text}", *remedy.commands]))
    if not cures:
        return
    rows = [(cure.command, ", ".join(sorted(cure.causes))) for cure in cures]
    show_table(f"Cures for {', '.join(sorted(failures))}", ("cure", "acts on"), rows)
    show("")
    for place, is_in_the_server in (("If you run the server", True), ("If you do not", False)):
        if best := next((cure for cure in cures if cure.is_in_the_server == is_in_the_server), None):
            show(f"{place}: {best.command}", style="bold")
