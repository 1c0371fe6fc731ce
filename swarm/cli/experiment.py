"""`swarm experiment`"""

import shlex
from pathlib import Path

import click

from experiments.plans.plan import MAX_BLOCKS, Overrides, Plan, load_plan, shipped_plans
from swarm.cli.options import json_option, out_option
from swarm.cli.report import show_report
from swarm.cli.terminal import tell
from swarm.errors import SwarmError, UsageError


@click.command("experiment", epilog=f"Shipped plans: {', '.join(shipped_plans())}.")
@click.argument("source", metavar="PLAN")
@out_option("The folder to write, or to resume.  [default: runs/NAME-DIGEST]")
@click.option("--dry-run", is_flag=True, help="Print the arms, their cost and the smallest detectable effect.")
@click.option("--preflight", is_flag=True, help="List all that would fail on this machine, and download nothing.")
@click.option("--skip-preflight", is_flag=True, help="Run a GPU plan without that check.")
@click.option("--show", "show_plan", is_flag=True, help="Print the plan's text, to start your own from.")
@click.option("--blocks", type=click.IntRange(1, MAX_BLOCKS), help="Use this many blocks instead of the plan's.")
@click.option("--endpoint", metavar="URL", help="Use this server instead of the plan's engine.")
@click.option("--model", help="The model to ask of --endpoint.  [default: the one that it serves]")
@json_option
def command(
    source: str,
    out: Path | None,
    dry_run: bool,
    show_plan: bool,
    blocks: int | None,
    endpoint: str | None,
    model: str | None,
    as_json: bool,
    preflight: bool,
    skip_preflight: bool,
) -> None:
    """Test which settings matter. PLAN is a TOML file, or the name of a shipped plan.

    The same command resumes an experiment that was stopped.
    """
    if preflight and (dry_run or show_plan or skip_preflight):
        raise UsageError("--preflight goes without --dry-run, --show and --skip-preflight.")
    plan = load_plan(source, Overrides(blocks, endpoint, model))
    if show_plan:
        click.echo(plan.text, nl=False)
        return
    from swarm.cli.experiment_view import show_dry_run, show_preflight

    if dry_run:
        show_dry_run(plan, as_json=as_json)
    elif preflight:
        show_preflight(plan, as_json=as_json)
    else:
        out = out or Path("runs", f"{plan.name}-{plan.fingerprint[:8]}")
        _run(plan, out, as_json=as_json, preflight=not skip_preflight)


def _run(plan: Plan, out: Path, *, as_json: bool, preflight: bool) -> None:
    from analysis.report import write_report
    from experiments.runner.runner import run_experiment
    from swarm.cli.experiment_view import ProgressView

    view = ProgressView(plan)
    try:
        with view.status:
            ending = run_experiment(plan, out, view, preflight=preflight)
    except (KeyboardInterrupt, OSError):
        if view.is_open:
            tell(f"Stopped. Finished runs are kept in {out}, and the same command resumes.")
        raise
    if ending.set_aside:
        reasons = "\n".join(dict.fromkeys(ending.set_aside.values()))
        so_far = f" `swarm report {shlex.quote(str(out))}` reports the runs so far." if ending.folder.runs else ""
        raise SwarmError(
            f"The experiment is unfinished, because these arms could not be run: {'; '.join(ending.set_aside)}.\n"
            f"{reasons}\nThe same command resumes.{so_far}"
        )
    tell("Writing the report.")
    show_report(write_report(out), as_json=as_json)
