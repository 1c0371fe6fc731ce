"""Live progress of a swarm: a table on a terminal, and a line for each event in a log."""

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from rich.console import Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from swarm.agents.observer import Observer
from swarm.cli.terminal import progress, tell
from swarm.diagnose import JudgedAttempt
from swarm.record import AgentOutcome
from swarm.text import one_line

_MOST_MARKS = 24


@dataclass
class _Row:
    task: str = ""
    marks: deque[bool] = field(default_factory=lambda: deque(maxlen=_MOST_MARKS))
    """Whether each recent attempt was healthy."""
    state: str = "step 1"
    style: str = ""
    ended: bool = False


class _Board(Observer):
    def __init__(self) -> None:
        self._rows: dict[str, _Row] = {}
        self._totals: Counter[str] = Counter()

    def started(self, agent: str, task: str) -> None:
        self._rows[agent] = _Row(one_line(task, 60))

    def judged(self, judged: JudgedAttempt) -> None:
        attempt, verdict = judged.attempt, judged.verdict
        row, healthy = self._rows.setdefault(attempt.agent, _Row()), verdict.symptom == "ok"
        row.marks.append(healthy)
        row.state = f"step {attempt.step + 2}" if healthy else f"{verdict.symptom} ({verdict.cause})"
        row.style = "" if healthy else "yellow"
        self._totals.update(["attempts"] if healthy else ["attempts", "failed"])

    def ended(self, outcome: AgentOutcome) -> None:
        row = self._rows.setdefault(outcome.agent, _Row())
        row.state, row.style = (_done(outcome), "green") if outcome.completed else ("lost", "red")
        row.ended = True
        if not outcome.lead:
            self._totals["done" if outcome.completed else "lost"] += 1

    def __rich__(self) -> Group:
        # This runs on rich's thread, so it works on copies.
        rows, room = list(self._rows.items()), max(3, progress.height - 4)
        if len(rows) > room:
            rows = sorted(rows, key=lambda entry: entry[1].ended)[:room]
        table = Table.grid(padding=(0, 2))
        for agent, row in rows:
            marks = Text.assemble(*(("·", "green") if healthy else ("x", "red") for healthy in row.marks.copy()))
            task = Text(row.task, "dim", no_wrap=True, overflow="ellipsis")
            table.add_row(Text(one_line(agent)), task, marks, Text(row.state, row.style))
        totals = "{done} agents done, {lost} lost; {attempts} attempts, {failed} failed".format_map(self._totals)
        return Group(table, Text(totals, "bold"))


class _Log(Observer):
    def judged(self, judged: JudgedAttempt) -> None:
        attempt, verdict = judged.attempt, judged.verdict
        if verdict.symptom != "ok":
            place = f"step {attempt.step + 1}, attempt {attempt.retry + 1}"
            tell(f"{attempt.agent}: {place}: {verdict.symptom} ({verdict.cause})")

    def ended(self, outcome: AgentOutcome) -> None:
        tell(f"{outcome.agent}: {_done(outcome)}" if outcome.completed else f"{outcome.agent}: lost: {outcome.reason}")


def _done(outcome: AgentOutcome) -> str:
    return "done, but the task is not solved" if outcome.solved is False else "done"


@contextmanager
def live_progress() -> Iterator[Observer]:
    """An observer that shows each agent's progress on stderr."""
    if not progress.is_terminal:
        yield _Log()
        return
    board = _Board()
    with Live(board, console=progress, refresh_per_second=4, redirect_stdout=False):
        yield board
