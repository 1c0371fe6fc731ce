"""What `swarm proxy` prints while it runs, and when it has stopped."""

import time
from collections import Counter
from contextlib import suppress

import click

from swarm.cli.terminal import show, show_table
from swarm.diagnose.vocabulary import INFRASTRUCTURE
from swarm.proxy.counters import MEANINGS
from swarm.repairs.flow import Flow
from swarm.text import printable

_FAILURE_LINES_A_MINUTE = 60
_ASK_FOR_TOKENS = (
    "A cause is unknown, and the proxy is not asking for the raw tokens that may prove it. Restart it with --token-ids."
)


def log(message: str) -> None:
    """A log on a full disk, or a pipe that nobody reads any more, must not stop the traffic."""
    with suppress(OSError):
        click.echo(printable(message), err=True)


class FailureLog:
    """Prints a line for each failure, short of a flood, and counts them all."""

    def __init__(self, *, is_recording: bool, asks_for_tokens: bool) -> None:
        self._is_recording, self._advises_tokens = is_recording, not asks_for_tokens
        self._failures, self._recovered = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
        self._replies = self._minute = self._lines = 0

    def add(self, flow: Flow) -> None:
        attempt, verdict = flow.attempts[0].attempt, flow.attempts[0].verdict
        is_cured = flow.delivery().symptom == "ok"
        self._replies += 1
        if verdict.symptom == "ok":
            return
        self._failures[verdict.symptom, verdict.cause] += 1
        self._recovered[verdict.symptom, verdict.cause] += is_cured
        if (minute := int(time.monotonic() // 60)) != self._minute:
            self._minute, self._lines = minute, 0
        self._lines += 1
        if self._lines <= _FAILURE_LINES_A_MINUTE:
            where = f"{attempt.agent}, step {attempt.step + 1}" if self._is_recording else time.strftime("%F %T")
            log(f"{where}: {verdict.symptom}, cause {verdict.cause}{', repaired' * is_cured}")
        elif self._lines == _FAILURE_LINES_A_MINUTE + 1:
            log("Further failures of this minute are counted, but not listed here.")
        lacks_tokens = attempt.generated is None and verdict.symptom not in INFRASTRUCTURE
        if self._advises_tokens and verdict.cause == "unknown" and lacks_tokens:
            self._advises_tokens = False
            log(_ASK_FOR_TOKENS)

    def show_summary(self, counters: Counter[str]) -> None:
        shown = [name for name in MEANINGS if counters[name] or name == "requests"]
        show_table("The proxy has stopped", ("Count", "What"), [(counters[name], MEANINGS[name]) for name in shown])
        title = f"Failures: {self._failures.total():,} of {self._replies:,} replies"
        if self._failures:
            rows = [(count, *kind, self._recovered[kind]) for kind, count in self._failures.most_common()]
            show_table(title, ("Count", "Symptom", "Cause", "Repaired"), rows)
        else:
            show(f"\n{title}")
        if lost := counters["attempts_not_recorded"]:
            total = lost + counters["attempts_recorded"]
            show(f"\nThe record lacks {lost:,} of {total:,} attempts.", style="bold red")
