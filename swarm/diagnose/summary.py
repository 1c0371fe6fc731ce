"""Count verdicts. A summary's size does not grow with the number of attempts."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from swarm.diagnose.remedies import Deployment
from swarm.diagnose.verdicts import JudgedAttempt, judge_recording
from swarm.diagnose.vocabulary import INFRASTRUCTURE, Cause, Suspicion, Symptom
from swarm.record import AgentOutcome, ClientLoad, Recording


@dataclass
class Outcomes:
    """What the server sent for clients' requests, and what the clients were delivered. `a + b` counts both."""

    requests: int = 0
    failed: int = 0
    """Requests whose first reply from the server had a symptom."""
    cured: int = 0
    """Those among them whose client was delivered a healthy reply."""
    reached_clients: int = 0
    """Requests whose client was delivered a reply with a symptom."""
    hang_ups: int = 0
    hidden_tries: int = 0
    """The further requests that the proxy sent."""
    tokens: int = 0
    """Generated for the first replies."""
    extra_tokens: int = 0
    """Generated for the hidden tries."""
    repairs: Counter[str] = field(default_factory=Counter)
    """For each repair, the requests in which it changed the request or the reply."""

    def add(self, judged: JudgedAttempt) -> None:
        """Count an attempt. A hidden try is passed over, since its request's `delivery` tells of it."""
        attempt, failed = judged.attempt, judged.verdict.symptom != "ok"
        if attempt.asked_by:
            return
        self.requests += 1
        self.tokens += attempt.reply.usage.completion_tokens or 0
        if failed:
            self.failed += 1
        elif attempt.reply.client_left:
            self.hang_ups += 1
        if judged.delivered != "ok":
            self.reached_clients += 1
        elif failed:
            self.cured += 1
        if delivery := attempt.delivery:
            self.hidden_tries += delivery.tries
            self.extra_tokens += delivery.extra_tokens
            self.repairs.update(dict.fromkeys(delivery.repairs, 1))

    def __add__(self, other: "Outcomes") -> "Outcomes":
        return Outcomes(**{name: count + getattr(other, name) for name, count in vars(self).items()})

    @property
    def proxy_acted(self) -> bool:
        """Whether a proxy changed or repeated anything."""
        return bool(self.repairs or self.hidden_tries or self.cured)


@dataclass
class Summary:
    """The counts of one run, or of several recordings together."""

    verdicts: Counter[tuple[Symptom, Cause]] = field(default_factory=Counter)
    """Of all that the server sent, the replies to a proxy's hidden tries included."""
    outcomes: Outcomes = field(default_factory=Outcomes)
    delivered: Counter[str] = field(default_factory=Counter)
    """The symptoms of what clients got."""
    suspicions: Counter[Suspicion] = field(default_factory=Counter)
    first_attempts: int = 0
    """First attempts, less infrastructure failures."""
    first_failures: int = 0
    """Those among them that were think-only stops."""
    retries: int = 0
    agents_completed: int = 0
    """Sub-agents only, like `agents_failed`."""
    agents_failed: int = 0
    tasks: Counter[bool] = field(default_factory=Counter)
    """By whether they were solved, where that was judged."""
    example: JudgedAttempt | None = None
    """The failure that best shows the trouble."""
    example_number: int | None = None
    """Its place among the attempts, from 1."""
    load: ClientLoad | None = None
    scripted: bool = False
    behind_proxy: bool = False
    endpoint: str | None = None
    record: str | None = None
    """The path of the recording that holds the example. `endpoint` is its server."""
    notes: list[str] = field(default_factory=list)

    def add(self, judged: JudgedAttempt) -> None:
        self.verdicts[judged.verdict.symptom, judged.verdict.cause] += 1
        self.outcomes.add(judged)
        self.suspicions.update(judged.verdict.suspicions)
        if judged.delivered:
            self.delivered[judged.delivered] += 1
            if judged.attempt.retry:
                self.retries += 1
        if judged.counts_as_first:
            self.first_attempts += 1
            if judged.is_think_only_stop:
                self.first_failures += 1
        if judged.verdict.symptom != "ok" and (self.example is None or _interest(judged) > _interest(self.example)):
            self.example, self.example_number, self.record = judged, self.attempts, None

    def add_outcomes(self, outcomes: Iterable[AgentOutcome]) -> None:
        for outcome in outcomes:
            if outcome.lead:
                continue
            if outcome.solved is not None:
                self.tasks[outcome.solved] += 1
            if outcome.completed:
                self.agents_completed += 1
            else:
                self.agents_failed += 1

    def add_context(self, recording: Recording) -> None:
        """Take in all that a recording holds besides its attempts. Call it after reading those."""
        self.add_outcomes(recording.outcomes)
        self.scripted |= recording.info.scripted
        self.behind_proxy |= recording.info.kind == "proxy"
        if self.example and self.record is None:
            self.record, self.endpoint = recording.source, recording.info.endpoint
        self.load = recording.load or self.load
        self.notes += [note for note in recording.notes if note not in self.notes]

    @property
    def attempts(self) -> int:
        return self.verdicts.total()

    @property
    def symptoms(self) -> Counter[Symptom]:
        return sum((Counter({symptom: count}) for (symptom, _), count in self.verdicts.items()), Counter())

    @property
    def causes(self) -> Counter[Cause]:
        return sum((Counter({cause: count}) for (_, cause), count in self.verdicts.items()), Counter())

    @property
    def failures(self) -> int:
        """Attempts with any symptom, retries included."""
        return self.attempts - self.symptoms["ok"]

    @property
    def main_cause(self) -> Cause | None:
        """The most common cause of failure. A tie goes to a proven one."""
        failed = {cause: count for cause, count in self.causes.items() if cause != "none"}
        return max(failed, key=lambda cause: (failed[cause], cause != "unknown"), default=None)

    @property
    def infrastructure_failures(self) -> int:
        return sum(count for (symptom, _), count in self.verdicts.items() if symptom in INFRASTRUCTURE)

    @property
    def failure_rate(self) -> float | None:
        """The share of first attempts that were think-only stops."""
        return self.first_failures / self.first_attempts if self.first_attempts else None

    def deployment(self) -> Deployment:
        """Where the example failed, for the remedy."""
        return Deployment(
            engine=self.example.engine() if self.example else None,
            endpoint=self.endpoint,
            record=self.record if self.record and Path(self.record).is_dir() else None,
            proxy_cures=self.outcomes.proxy_acted,
        )

    def as_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "attempts": self.attempts,
            "symptoms": dict(self.symptoms.most_common()),
            "causes": dict(self.causes.most_common()),
            "suspicions": dict(self.suspicions.most_common()),
            "delivered": dict(self.delivered.most_common()),
            "outcomes": vars(self.outcomes) | {"repairs": dict(self.outcomes.repairs)},
            "main_cause": self.main_cause,
            "agents": {"completed": self.agents_completed, "failed": self.agents_failed},
            "tasks": {"solved": self.tasks[True], "unsolved": self.tasks[False]},
            "first_attempts": {
                "requests": self.first_attempts,
                "failures": self.first_failures,
                "rate": self.failure_rate,
            },
            "retries": self.retries,
            "load": self.load,
            "scripted": self.scripted,
            "notes": self.notes,
        }


def summarise(recording: Recording) -> Summary:
    """Judge and count a whole recording."""
    summary = Summary()
    for judged in judge_recording(recording):
        summary.add(judged)
    summary.add_context(recording)
    return summary


def _interest(judged: JudgedAttempt) -> tuple[bool, ...]:
    verdict, was_kept = judged.verdict, judged.attempt.counted_as is None
    reached_client = judged.delivered not in (None, "ok")
    is_of_the_model = verdict.symptom not in INFRASTRUCTURE
    return was_kept, judged.is_think_only_stop, is_of_the_model, reached_client, verdict.cause != "unknown"
