"""`swarm inspect`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from swarm.cli.format_options import format_options
from swarm.cli.options import apply_gate, fail_above_option, json_option
from swarm.cli.summary_view import show_attempt, show_next_steps, show_notes, show_summary
from swarm.cli.terminal import print_json, show, show_table
from swarm.diagnose import JudgedAttempt, Summary, judge_recording, load_decoder
from swarm.diagnose.breakdown import Breakdown, Rows
from swarm.errors import UsageError
from swarm.formats import FORMATS
from swarm.formats.sources import find_format
from swarm.importers.detect import open_recordings
from swarm.importers.piped import open_piped
from swarm.record import Recording, Table
from swarm.record.agent_tracking import tracked_across_proxies

_MOST_ROWS = 20
_STDIN = Path("-")


@click.command("inspect")
@click.argument("paths", nargs=-1, type=click.Path(exists=True, allow_dash=True, path_type=Path))
@click.option(
    "--tokenizer", metavar="PATH|ID", help="tokenizer.json, tiktoken.model, their folder, or a Hugging Face id."
)
@click.option("--dialect", type=click.Choice(sorted(FORMATS)), help="The model's family. Default: detect it.")
@format_options
@click.option("--show", "number", type=click.IntRange(min=1), metavar="N", help="Show attempt N in full.")
@fail_above_option
@json_option
def command(
    paths: tuple[Path, ...],
    tokenizer: str | None,
    dialect: str | None,
    number: int | None,
    fail_above: float | None,
    as_json: bool,
    format_file: str | None = None,
    chat_template: str | None = None,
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
    if dialect and (format_file or chat_template):
        raise UsageError("Give --dialect, or one of --format and --chat-template.")
    decoder = load_decoder(tokenizer) if tokenizer else None
    found = None if dialect else find_format(format_file=format_file, chat_template=chat_template, tokenizer=tokenizer)
    family = found or dialect
    summary, breakdown, tables = Summary(), Breakdown(), list[Table]()
    records, suspected, chosen = Rows(), Rows(), None
    for recording in tracked_across_proxies(_recordings(paths)):
        for judged in judge_recording(recording, decoder, family):
            summary.add(judged)
            breakdown.add(judged)
            if summary.attempts == number:
                chosen = judged
            if as_json or (judged.verdict.symptom != "ok" and len(records) < _MOST_ROWS):
                records.append(_record(summary.attempts, recording, judged))
            elif judged.verdict.suspicions and len(suspected) < _MOST_ROWS:
                suspected.append(_record(summary.attempts, recording, judged))
        summary.add_context(recording)
        breakdown.close_recording(recording)
        tables += recording.tables
    if number and not chosen:
        raise UsageError(f"There is no attempt {number}: the records hold {summary.attempts}.")
    if as_json:
        names = ("by_agent", "by_finish_reason", "by_step", "by_active_agents")
        details = {name: getattr(breakdown, name) for name in names} | {"tables": tables, "records": records}
        print_json(summary.as_json() | details | ({"shown": _in_full(chosen)} if chosen else {}))
    elif chosen:
        show_attempt(chosen, f"Attempt {number}", whole=True)
        show_notes(summary)
    else:
        _show_overview(summary, breakdown, tables, records, suspected)
        flags = {"tokenizer": tokenizer, "dialect": dialect, "format": format_file, "chat-template": chat_template}
        given = [*paths, *(word for name, value in flags.items() if value for word in (f"--{name}", value))]
        if summary.example and len(paths) == 1 and paths[0] != _STDIN and not paths[0].is_fifo():
            show_next_steps([("one failure in full", ["inspect", *given, "--show", summary.example_number])])
    apply_gate(summary, fail_above)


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


def _in_full(judged: JudgedAttempt) -> dict[str, Any]:
    reply = judged.attempt.reply
    return {
        "generated": judged.attempt.generated,
        "reasoning": reply.reasoning,
        "text": reply.text,
        "calls": reply.calls,
    }


def _show_overview(
    summary: Summary, breakdown: Breakdown, tables: list[Table], failures: Rows, suspected: Rows
) -> None:
    show_summary(summary)
    for table in tables[:_MOST_ROWS]:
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
        _show_rows("Failures", failures, failed_columns, summary.failures)
        _show_rows("Suspected", suspected, [*columns, "suspicions"], summary.suspicions.total())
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
