"""A summary, and one attempt, as the terminal shows them."""

import dataclasses
import shlex
from collections.abc import Sequence

import msgspec
from rich.table import Table
from rich.text import Text

from swarm.cli.terminal import show, show_table
from swarm.diagnose import CAUSE_MEANINGS, CAUSES, SUSPICION_MEANINGS, JudgedAttempt, Summary, Verdict, remedy_for
from swarm.formats import reader_of
from swarm.formats.detection import detect_format
from swarm.record import SCRIPTED_NOTICE, Attempt
from swarm.render.attempt import panels
from swarm.render.outcomes import counted, details, first_line

_THINKING_SHOWN = 70
_FIELD_SHOWN = 360


def show_summary(summary: Summary) -> None:
    """The verdict, then the counts, and symptoms by cause."""
    _show_verdict(summary)
    if agents := summary.agents_completed + summary.agents_failed:
        show(f"Agents lost: {summary.agents_failed} of {agents}")
    if tasks := summary.tasks.total():
        show(f"{summary.tasks[True]} of {counted(tasks, 'task')} solved, judged from the files and the answers.")
    if summary.attempts > 1 and summary.first_attempts:
        counts = f"{summary.first_failures:,} of {counted(summary.first_attempts, 'first attempt')}"
        show(f"Think-only stops: {counts} ({summary.failure_rate:.1%})")
    if summary.infrastructure_failures:
        show(f"Infrastructure failures, which the rate leaves out: {summary.infrastructure_failures:,}")
    for line in details(summary.outcomes):
        show(line)
    title = counted(summary.attempts, "attempt")
    title += f", {summary.retries:,} of them retries" if summary.retries else ""
    title += ", as the server sent them" if summary.outcomes.proxy_acted else ""
    rows = [(*kind, count, CAUSE_MEANINGS[kind[1]]) for kind, count in summary.verdicts.most_common()]
    show_table(title, ["symptom", "cause", "attempts", ""], rows)
    if summary.outcomes.proxy_acted:
        show_table("What clients were delivered", ["symptom", "requests"], summary.delivered.most_common())
    if summary.suspicions:
        suspected = [(name, count, SUSPICION_MEANINGS[name]) for name, count in summary.suspicions.most_common()]
        show_table("Suspicions, which count as ok", ["suspicion", "attempts", ""], suspected)


def show_attempt(judged: JudgedAttempt, title: str, *, whole: bool = False) -> None:
    """What the model generated, beside what the client received."""
    attempt, verdict = judged.attempt, judged.verdict
    show()
    show(f"{title}: {attempt.agent}, step {attempt.step + 1}: {verdict.symptom} ({verdict.cause})", style="bold")
    shown = panels(attempt if whole else _excerpt(attempt))
    table = Table(box=None, pad_edge=False, header_style="dim", expand=True, padding=(0, 2))
    for panel in shown:
        table.add_column(panel.title.lower(), ratio=1, overflow="fold")
    table.add_row(*(Text(panel.as_text(None if whole else _FIELD_SHOWN)) for panel in shown))
    show(table)
    if verdict.evidence:
        show(verdict.evidence)
    for suspicion in verdict.suspicions:
        show(f"Suspicion {suspicion}: {SUSPICION_MEANINGS[suspicion]}.")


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
    outcomes, failures = summary.outcomes, summary.failures
    if summary.behind_proxy or outcomes.proxy_acted:
        headline = first_line(outcomes)
    else:
        replies = f"{summary.attempts:,} {'reply' if summary.attempts == 1 else 'replies'}"
        share = f" ({failures / summary.attempts:.1%})" if failures else ""
        headline = f"Verdict: {failures:,} of {replies} failed{share}."
    show(headline, style="bold red" if outcomes.reached_clients else "bold green")
    if not (cause := summary.main_cause):
        return
    facts, remedy = CAUSES[cause], remedy_for(cause, summary.deployment())
    show(f"Main cause: {cause}, in {summary.causes[cause]:,} of {failures:,}: {facts.meaning}.", style="bold")
    show(f"At fault: {facts.culprit}.")
    if not outcomes.proxy_acted and (curable := _curable(summary)):
        show(f"`swarm proxy` has a cure for {curable:,} of {counted(failures, 'failure')}.")
    show(f"Remedy: {remedy.text}")
    for command in remedy.commands:
        show(f"  {command}")
    show()


def _curable(summary: Summary) -> int:
    from swarm.repairs import would_cure  # slow to import, and a healthy record has no use for it

    return sum(count for kind, count in summary.verdicts.items() if would_cure(Verdict(*kind)))


def _excerpt(attempt: Attempt) -> Attempt:
    """With only the end of the thinking, which is where these failures happen."""
    reply, generated = attempt.reply, attempt.generated
    if generated is not None:
        format = detect_format(reply.model, generated)
        thinking_end = len(reader_of(format).read(generated).reasoning) if format else 0
        generated = _tail(generated[:thinking_end]) + generated[thinking_end:]
    reply = msgspec.structs.replace(reply, reasoning=_tail(reply.reasoning.strip()))
    return dataclasses.replace(attempt, reply=reply, generated=generated)


def _tail(thinking: str) -> str:
    return thinking if len(thinking) <= _THINKING_SHOWN else "…" + thinking[-_THINKING_SHOWN:]
