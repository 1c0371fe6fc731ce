"""`swarm share`."""

import time
from pathlib import Path
from typing import Any

import click

from swarm.cli.format_options import format_choice_options
from swarm.cli.options import json_option, unused_path
from swarm.cli.summary_view import show_next_steps, show_notes
from swarm.cli.terminal import print_json, show, show_table
from swarm.errors import SwarmError, UsageError
from swarm.formats.choice import FormatChoice
from swarm.importers.bundle import MAX_UNPACKED_BYTES, MOST_ATTEMPTS, REPLAY_WARNING, BundleManifest
from swarm.importers.detect import open_recordings
from swarm.share.sharing import DEFAULT_FAILURES, SharingOutcome, share
from swarm.share.summary import KEPT, LIMITS, REPLACED

_MOST_ON_GITHUB = 25 * 10**6

_HELP = f"""Write a bundle of failures for a bug report, with the text replaced and the verdicts kept.

DIR is anything that `swarm inspect` reads, such as the folder of a run or a proxy. The bundle is one zip of plain files
with a README.md. `swarm inspect` and `swarm isolate` read it, zipped or unpacked. Nothing is sent anywhere.

Each failure is judged again from the bundle, and searched for the original's words of four letters or more. If its
symptom or cause has changed, or such a word is still there, it is left out and the command says so. If there is no
failure to share, the command writes nothing and exits with 1.

Replaced: {REPLACED}

Kept: {KEPT}

Limits: {LIMITS} So look through the bundle before you post it. {REPLAY_WARNING} Token ids cannot be decoded from a
bundle, so give --tokenizer now if the record lacks their text. A bundle unpacks to {MAX_UNPACKED_BYTES >> 20} MB at
most.

\b
Examples:
  swarm share runs/first
  swarm share recording --failures 3 --out report.zip
  swarm share capture --tokenizer Qwen/Qwen3-8B
"""


@click.command("share", help=_HELP)
@click.argument("path", metavar="DIR", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.zip",
    help="A new file. Default: swarm-bundle-TIME.zip in this folder.",
)
@click.option(
    "--failures",
    type=click.IntRange(1, MOST_ATTEMPTS),
    metavar="N",
    default=DEFAULT_FAILURES,
    show_default=True,
    help="The most failures to share. The latest of each symptom and cause are taken in turn.",
)
@format_choice_options
@json_option
def command(path: Path, out: Path | None, failures: int, choice: FormatChoice, as_json: bool) -> None:
    out = out or unused_path(f"swarm-bundle-{time.strftime('%Y%m%d-%H%M%S')}", ".zip")
    if out.suffix != ".zip":
        raise UsageError("--out must end in .zip, by which GitHub and `swarm isolate` know a bundle.")
    outcome = share(
        open_recordings(path), out, failures=failures, decoder=choice.decoder(), format=choice.given_format()
    )
    if outcome.undecoded:
        outcome.whole.notes.append(
            f"{outcome.undecoded:,} attempt(s) have raw tokens that were not decoded, and a bundle holds no token "
            "ids. Share again with the model's --tokenizer to judge them by their tokens."
        )
    if outcome.manifest and out.stat().st_size > _MOST_ON_GITHUB:
        outcome.whole.notes.append("GitHub takes no attachment over 25 MB. A lower --failures makes a smaller one.")
    if as_json:
        print_json(_as_json(outcome, out))
    else:
        _show(outcome, out)
    if not outcome.manifest:
        raise SwarmError(f"No bundle was written. {_why_none(outcome)}")


def _why_none(outcome: SharingOutcome) -> str:
    if outcome.left_out:
        return "No failure passed the checks."
    if outcome.only_counted:
        return (
            f"Of its {outcome.only_counted:,} failure(s) the proxy kept only the verdicts. "
            "Record again with `swarm proxy --out DIR --keep failures`."
        )
    return f"There is no failure among the {outcome.whole.attempts:,} attempt(s)."


def _as_json(outcome: SharingOutcome, out: Path) -> dict[str, Any]:
    """The counts are those of the whole record. `number` is an attempt's place there, as in `swarm inspect`."""
    attempts = outcome.manifest.attempts if outcome.manifest else []
    shared = [
        {"number": number, "number_in_bundle": each.number, "symptom": each.symptom, "cause": each.cause}
        for number, each in zip(outcome.numbers, attempts, strict=True)
    ]
    return outcome.whole.as_json() | {
        "bundle": out if outcome.manifest else None,
        "shared": shared,
        "left_out": outcome.left_out,
    }


def _show(outcome: SharingOutcome, out: Path) -> None:
    if outcome.manifest:
        _show_bundle(outcome.manifest, out)
    for each in outcome.left_out:
        show(f"Left out: attempt {each.number} ({each.symptom}, {each.cause}), since {each.reason}.", style="yellow")
    show_notes(outcome.whole)
    if outcome.manifest:
        show_next_steps([("see what a maintainer will see", ["inspect", out])])


def _show_bundle(manifest: BundleManifest, out: Path) -> None:
    show(f"Wrote {out} ({-(-out.stat().st_size // 1000):,} kB), with {manifest.extent}.", style="bold")
    rows = [(count.symptom, count.cause, count.attempts, count.shared) for count in manifest.counts]
    show_table("Verdicts", ["symptom", "cause", "in the record", "in the bundle"], rows)
    show()
    show("Judged again from the bundle, each failure in it has the same symptom and cause as its original.")
    show("Lengths, punctuation, repeats and words such as `name` still show, so look through it before you post it.")
