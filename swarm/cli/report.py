"""`swarm report`"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from swarm.cli.terminal import print_json, show, tell
from swarm.record import SCRIPTED_NOTICE

if TYPE_CHECKING:
    from analysis.report import Report

_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command("report")
@click.argument("path", metavar="DIR", type=click.Path(path_type=Path, readable=False))
@click.option("--out", type=_FOLDER, help="Where to write. [default: DIR, or ./NAME-report for a file]")
@click.option("--export", type=_FOLDER, help="Also write an experiment's counts here, without its requests.")
@click.option(
    "--tokenizer", type=click.Path(exists=True, path_type=Path), help="Decodes raw tokens that were stored undecoded."
)
@click.option("--json", "as_json", is_flag=True, help="Print the findings as one JSON object.")
def command(path: Path, out: Path | None, export: Path | None, tokenizer: Path | None, as_json: bool) -> None:
    """Write the findings of a run or an experiment: findings.md, findings.html, findings.json and plots.

    DIR may also be a proxy's recording, a compact export, or anything else that `swarm inspect` reads.
    """
    from analysis.report import write_report
    from swarm.formats.tokenizer import load_decoder

    tell(f"Judging {path}")
    decoder = load_decoder(tokenizer) if tokenizer else None
    show_report(write_report(path, out, export=export, decoder=decoder), as_json=as_json)


def show_report(report: "Report", *, as_json: bool) -> None:
    if as_json:
        print_json(report.findings)
        return
    if replay := report.findings.replay:
        show(replay.headline, style="bold")
        show("\n".join([*replay.sentences, ""]))
    show(report.findings.first_line)
    show(report.findings.headline, style="bold")
    for line in report.findings.summary():
        show(line)
    if report.findings.scripted:
        show(SCRIPTED_NOTICE)
    show()
    for file in report.files:
        show(f"Wrote {file}")
