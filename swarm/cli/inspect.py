"""`swarm inspect`."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from swarm.cli.format_options import format_choice_options
from swarm.cli.options import apply_gate, fail_above_option, json_option
from swarm.cli.summary_view import show_attempt, show_next_steps, show_notes, show_summary
from swarm.cli.terminal import print_json, show, show_table
from swarm.diagnose import JudgedAttempt, Summary, judge_recording
from swarm.diagnose.breakdown import Breakdown, Rows
from swarm.errors import UsageError
from swarm.flags import as_flags
from swarm.formats.choice import FormatChoice
from swarm.importers.detect import open_recordings
from swarm.importers.piped import open_piped
from swarm.record import Attempt, Recording, Table
from swarm.record.agent_tracking import tracked_across_proxies

_MOST_ROWS = 20
_STDIN = Path("-")


@click.command("inspect")
@click.argument("paths", nargs=-1, type=click.Path(exists=True, allow_dash=True, path_type=Path))
@format_choice_options
@click.option("--show", "number", type=click.IntRange(min=1), metavar="N", help="Show attempt N in full.")
@fail_above_option
@json_option
def command(
    paths: tuple[Path, ...], choice: FormatChoice, number: int | None, fail_above: float | None, as_json: bool
) -> None:
    """Give every recorded attempt a symptom and a cause.

    A PATH is a run or experiment folder, a saved or pasted reply (JSON, an event stream, curl's output, an SDK's
    printed object, a whole bug report), a HAR file, or the records of kimi-code, Claude Code, Codex or mini-swe-agent.
    With `-`, or with no PATH, it reads a pipe.

    \b
    Examples:
      swarm inspect runs/first
      pbpaste | swarm inspect
      swarm inspect ~/.claude/projects/PROJECT
    """
    if not paths and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError("Give a PATH, or pipe a reply in. `swarm inspect --help` lists what it reads.")
    paths = paths or (_STDIN,)
    inspection = _Inspection(wanted=number, keeps_all=as_json)
    decoder, format = choice.decoder(), choice.given_format()
    for recording in tracked_across_proxies(_recordings(paths)):
        inspection.add(recording, judge_recording(recording, decoder, format))
    summary = inspection.summary
    if number and not inspection.chosen:
        raise UsageError(f"There is no attempt {number}: the records hold {summary.attempts}.")
    if as_json:
        print_json(inspection.as_json())
    elif inspection.chosen:
        show_attempt(inspection.chosen, f"Attempt {number}", whole=True)
        show_notes(summary)
    else:
        _show_overview(inspection)
        _suggest_showing(summary, paths, choice)
    apply_gate(summary, fail_above)


@dataclass(kw_only=True)
class _Inspection:
    """All that the command keeps of the attempts."""

    wanted: int | None
    """The number of the attempt to show in full, which becomes `chosen`."""
    keeps_all: bool
    """Otherwise `records` holds only the first failures."""
    chosen: JudgedAttempt | None = None
    summary: Summary = field(default_factory=Summary)
    breakdown: Breakdown = field(default_factory=Breakdown)
    tables: list[Table] = field(default_factory=list)
    records: Rows = field(default_factory=list)
    suspected: Rows = field(default_factory=list)

    def add(self, recording: Recording, attempts: Iterable[JudgedAttempt]) -> None:
        for judged in attempts:
            self.summary.add(judged)
            self.breakdown.add(judged)
            number, verdict = self.summary.attempts, judged.verdict
            if number == self.wanted:
                self.chosen = judged
            if self.keeps_all or (verdict.symptom != "ok" and len(self.records) < _MOST_ROWS):
                self.records.append(_record(number, recording, judged))
            elif verdict.suspicions and len(self.suspected) < _MOST_ROWS:
                self.suspected.append(_record(number, recording, judged))
        self.summary.add_context(recording)
        self.breakdown.close_recording(recording)
        self.tables += recording.tables

    def as_json(self) -> dict[str, Any]:
        names = ("by_agent", "by_finish_reason", "by_step", "by_active_agents")
        details = {name: getattr(self.breakdown, name) for name in names}
        shown = {"shown": _in_full(self.chosen.attempt)} if self.chosen else {}
        return self.summary.as_json() | details | {"tables": self.tables, "records": self.records} | shown


def _suggest_showing(summary: Summary, paths: tuple[Path, ...], choice: FormatChoice) -> None:
    can_be_read_again = len(paths) == 1 and paths[0] != _STDIN and not paths[0].is_fifo()
    if summary.example and can_be_read_again:
        flags = as_flags({name: value or None for name, value in choice.format_fields().items()})
        show_next_steps([("one failure in full", ["inspect", *paths, *flags, "--show", summary.example_number])])


def _recordings(paths: tuple[Path, ...]) -> Iterator[Recording]:
    for path in paths:
        if path == _STDIN:
            yield from open_piped(sys.stdin.buffer, "stdin")
        elif path.is_fifo():
            with path.open("rb") as pipe:
                yield from open_piped(pipe, str(path))
        else:
            yield from open_recordings(path)


def _record(number: int, recording: Recording, judged: JudgedAttempt) -> dict[str, Any]:
    attempt, verdict = judged.attempt, judged.verdict
    return {
        "number": number,
        "source": recording.source,
        "agent": attempt.agent,
        "step": attempt.step + 1,
        "retry": attempt.retry,
        "symptom": verdict.symptom,
        "cause": verdict.cause,
        "suspicions": list(verdict.suspicions),
        "delivered": judged.delivered,
        "repairs": list(attempt.delivery.repairs) if attempt.delivery else [],
        "asked_by": attempt.asked_by or None,
        "finish_reason": attempt.reply.finish_reason,
        "evidence": verdict.evidence,
        "unaccounted_tokens": verdict.unaccounted_tokens,
    }


def _in_full(attempt: Attempt) -> dict[str, Any]:
    reply = attempt.reply
    return {"generated": attempt.generated, "reasoning": reply.reasoning, "text": reply.text, "calls": reply.calls}


def _show_overview(inspection: _Inspection) -> None:
    summary, breakdown = inspection.summary, inspection.breakdown
    show_summary(summary)
    for table in inspection.tables[:_MOST_ROWS]:
        show_table(table.title, table.columns, table.rows)
    source = ["source"] if len({row["source"] for row in breakdown.by_agent}) > 1 else []
    if summary.attempts > len(breakdown.by_agent):
        _show_rows("Agents", breakdown.by_agent, [*source, "agent", "attempts", "think_only", "outcome"])
        if summary.first_failures:
            _show_rows("First attempts by step", breakdown.by_step)
            _show_rows("First attempts by agents at work", breakdown.by_active_agents)
    if summary.attempts > 1:
        columns = ["number", *source, "agent", "step"]
        failed_columns = [*columns, "symptom", "cause", "finish_reason"]
        failed_columns += ["delivered"] if summary.outcomes.proxy_acted else []
        _show_rows("Failures", inspection.records, failed_columns, summary.failures)
        _show_rows("Suspected", inspection.suspected, [*columns, "suspicions"], summary.suspicions.total())
    if summary.example:
        show_attempt(summary.example, f"Attempt {summary.example_number}")
    show_notes(summary)


def _show_rows(title: str, rows: Rows, columns: list[str] | None = None, total: int | None = None) -> None:
    if not rows:
        return
    columns = columns or list(rows[0])
    cells = [[_cell(row[column]) for column in columns] for row in rows[:_MOST_ROWS]]
    show_table(title, [column.replace("_", " ") for column in columns], cells)
    if hidden := (total or len(rows)) - len(cells):
        show(f"and {hidden:,} more, which --json lists", style="dim")


def _cell(value: object) -> object:
    if isinstance(value, list):
        return ", ".join(value)
    return f"{value:.1%}" if isinstance(value, float) else "-" if value is None else value
