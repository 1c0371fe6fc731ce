"""What `swarm proxy` logs while it runs, and when it has stopped."""

import json
import logging
import time
from collections import Counter
from datetime import UTC, datetime

from swarm.cli.terminal import show, show_table
from swarm.diagnose import INFRASTRUCTURE
from swarm.proxy.counters import MEANINGS
from swarm.proxy.tally import Tally
from swarm.render.outcomes import details, first_line
from swarm.repairs.flow import Flow
from swarm.repairs.ladder import flag_of
from swarm.text import printable

log = logging.getLogger("swarm.proxy")

_FAILURE_LINES_A_MINUTE = 60
_ASK_FOR_TOKENS = (
    "A cause is unknown, and the proxy is not asking for the raw tokens that may prove it. Restart it with --token-ids."
)


class _TextLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": when, "level": record.levelname.lower(), "message": super().format(record)}
        return json.dumps(line | getattr(record, "fields", {}))


def start_logging(*, as_json: bool) -> None:
    """Everything goes to stderr, the libraries' warnings too."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines() if as_json else _TextLines())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)


def log_event(event: str, message: str, **fields: object) -> None:
    """A JSON line also has the event's name and its fields."""
    log.info("%s", message, extra={"fields": {"event": event, **fields}})


class FailureLog:
    """Logs a line for each failure, short of a flood, and counts them all."""

    def __init__(self, *, is_recording: bool, asks_for_tokens: bool) -> None:
        self._is_recording, self._advises_tokens = is_recording, not asks_for_tokens
        self._tally = Tally()
        self._minute = self._lines = 0

    def add(self, flow: Flow) -> None:
        self._tally.add(attempts := flow.attempts)
        first, verdict = attempts[0], attempts[0].verdict
        if verdict.symptom == "ok":
            return
        if (minute := int(time.monotonic() // 60)) != self._minute:
            self._minute, self._lines = minute, 0
        self._lines += 1
        if self._lines <= _FAILURE_LINES_A_MINUTE:
            self._log_failure(flow)
        elif self._lines == _FAILURE_LINES_A_MINUTE + 1:
            log.info("Further failures of this minute are counted, but not listed here.")
        lacks_tokens = first.attempt.reply.token_ids is None and verdict.symptom not in INFRASTRUCTURE
        if self._advises_tokens and verdict.cause == "unknown" and lacks_tokens:
            self._advises_tokens = False
            log.info(_ASK_FOR_TOKENS)

    def _log_failure(self, flow: Flow) -> None:
        first, repairs = flow.attempts[0], list(map(flag_of, flow.repairs))
        attempt, verdict = first.attempt, first.verdict
        where = f"{attempt.agent}, step {attempt.step + 1}" if self._is_recording else time.strftime("%F %T")
        ending = "cured" if first.delivered == "ok" else f"delivered as {first.delivered}"
        used = ", ".join(repairs) or "none"
        log_event(
            "failure",
            f"{where}: the server sent {verdict.symptom}, cause {verdict.cause}; {ending} (repairs: {used})",
            api=flow.route.name,
            symptom=verdict.symptom,
            cause=verdict.cause,
            delivered=first.delivered,
            repairs=repairs,
        )

    def show_summary(self, counters: Counter[str], *, as_json: bool) -> None:
        outcomes, suspicions = self._tally.outcomes, self._tally.suspicions
        if as_json:
            log_event("summary", first_line(outcomes), **vars(outcomes), suspicions=suspicions, counters=counters)
            return
        show(f"\n{first_line(outcomes)}", style="bold")
        for line in details(outcomes):
            show(line)
        if suspicions:
            show(f"Suspicions in the server's replies: {', '.join(f'{n} {c:,}' for n, c in suspicions.most_common())}")
        if rows := [(count, *kind) for kind, count in self._tally.failures.most_common()]:
            show_table("What the server sent first", ("Count", "Symptom", "Cause", "Outcome for the client"), rows)
        shown = [name for name in MEANINGS if counters[name] or name == "requests"]
        show_table("The proxy has stopped", ("Count", "What"), [(counters[name], MEANINGS[name]) for name in shown])
        if lost := counters["attempts_not_recorded"]:
            total = lost + counters["attempts_recorded"]
            show(f"\nThe record lacks {lost:,} of {total:,} attempts.", style="bold red")
