"""A summary, and one attempt, as the terminal shows them."""

import shlex
from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from swarm.cli.terminal import show, show_table
from swarm.diagnose import CAUSE_MEANINGS, CAUSES, JudgedAttempt, Summary
from swarm.formats import reader_of
from swarm.formats.detection import detect_format
from swarm.record import SCRIPTED_NOTICE
from swarm.text import printable
from swarm.wire import ReceivedCall, Reply

# An excerpt is centred on the end of the thinking, which is where these failures happen.
_THINKING_SHOWN = 70
_ANSWER_SHOWN = 240


def show_summary(summary: Summary) -> None:
    """The verdict, then the counts, and symptoms by cause."""
    _show_verdict(summary)
    if agents := summary.agents_completed + summary.agents_failed:
        show(f"Agents lost: {summary.agents_failed} of {agents}")
    if summary.failure_rate is not None:
        counts = f"{summary.first_failures:,} of {summary.first_attempts:,} first attempts"
        show(f"Think-only stops: {counts} ({summary.failure_rate:.1%})")
    if summary.infrastructure_failures:
        show(f"Infrastructure failures, which the rate leaves out: {summary.infrastructure_failures:,}")
    rows = [
        (symptom, cause, count, CAUSE_MEANINGS[cause]) for (symptom, cause), count in summary.verdicts.most_common()
    ]
    title = f"{summary.attempts:,} attempt{'s' * (summary.attempts != 1)}"
    title += f", {summary.retries:,} of them retries" if summary.retries else ""
    show_table(title, ["symptom", "cause", "attempts", ""], rows)


def show_attempt(judged: JudgedAttempt, title: str, *, whole: bool = False) -> None:
    """What the model generated, beside what the client received."""
    attempt, verdict = judged.attempt, judged.verdict
    show()
    show(f"{title}: {attempt.agent}, step {attempt.step + 1}: {verdict.symptom} ({verdict.cause})", style="bold")
    generated = "(no raw tokens)" if attempt.generated is None else attempt.generated
    if not whole:
        generated = _excerpt(generated, attempt.reply)
    table = Table(box=None, pad_edge=False, header_style="dim", expand=True, padding=(0, 2))
    table.add_column("the model generated", ratio=1, overflow="fold")
    table.add_column("the client received", ratio=1, overflow="fold")
    table.add_row(Text(printable(generated)), Text("\n").join(_received(attempt.reply, whole)))
    show(table)
    if verdict.evidence:
        show(verdict.evidence)


def show_notes(summary: Summary) -> None:
    """What the reader must know to trust the numbers."""
    notes = list(summary.notes)
    if summary.load and summary.load.bottleneck:
        notes.append(
            f"The client was the bottleneck: it used {summary.load.cpu_share:.0%} of a core, and its event loop ran up "
            f"to {summary.load.lag_max * 1000:.0f} ms late. Use fewer agents or a quieter machine."
        )
    if summary.scripted:
        notes.append(SCRIPTED_NOTICE)
    if notes:
        show()
    for note in notes:
        show(note, style="yellow")


def show_next_steps(steps: Sequence[tuple[str, Sequence[object]]]) -> None:
    """Commands to copy, each with its purpose."""
    if steps:
        show()
        show("Next", style="bold")
    for purpose, words in steps:
        show(f"  {shlex.join(['swarm', *map(str, words)])}  # {purpose}")


def _show_verdict(summary: Summary) -> None:
    if not summary.attempts:
        return
    replies = f"{summary.attempts:,} {'reply' if summary.attempts == 1 else 'replies'}"
    if not (cause := summary.main_cause):
        show(f"Verdict: 0 of {replies} failed.", style="bold green")
        return
    facts, failures = CAUSES[cause], summary.failures
    show(f"Verdict: {failures:,} of {replies} failed ({failures / summary.attempts:.1%}).", style="bold red")
    show(f"Main cause: {cause}, in {summary.causes[cause]:,} of {failures:,}: {facts.meaning}.", style="bold")
    show(f"At fault: {facts.culprit}.")
    show(f"Remedy: {facts.remedy.text}")
    for command in facts.remedy.commands:
        show(f"  {command}")
    show()


def _excerpt(generated: str, reply: Reply) -> str:
    dialect = detect_format(reply.model, generated)
    thinking_end = len(reader_of(dialect).read(generated).reasoning) if dialect else 0
    return _tail(generated[:thinking_end]) + printable(generated[thinking_end:], _ANSWER_SHOWN)


def _tail(thinking: str) -> str:
    return thinking if len(thinking) <= _THINKING_SHOWN else "…" + thinking[-_THINKING_SHOWN:]


def _received(reply: Reply, whole: bool) -> list[Text]:
    limit = None if whole else _ANSWER_SHOWN
    reasoning = reply.reasoning.strip() if whole else _tail(reply.reasoning.strip())
    fields = [("error", reply.error or reply.cut)] if reply.error or reply.cut else []
    fields += [("reasoning", reasoning), ("text", reply.text.strip()), ("calls", _calls(reply.calls))]
    fields += [
        (name, _calls(calls)) for name, calls in reply.other_accounts.items() if _calls(calls) != _calls(reply.calls)
    ]
    fields.append(("finish reason", reply.finish_reason))
    return [Text.assemble((f"{name}: ", "dim"), printable(value or "(none)", limit)) for name, value in fields]


def _calls(calls: Sequence[ReceivedCall]) -> str:
    return "\n".join(f"{call.name or '(no name)'}({call.arguments.strip()})" for call in calls)
