"""What the page's script is sent."""

import shlex
from collections import Counter
from collections.abc import Mapping

from swarm.diagnose import CAUSES, SUSPICION_MEANINGS, Cause, Deployment, remedy_for
from swarm.proxy.live.failure import Failure
from swarm.proxy.live.timeline import Timeline
from swarm.proxy.live.traffic import Traffic
from swarm.proxy.tally import FailureKind, Tally
from swarm.render.outcomes import details, first_line
from swarm.repairs import REPAIRS
from swarm.repairs.settings import ProxySettings
from swarm.wire.apis import AGENT_APIS
from swarm.wire.documents import Json


def span_view(traffic: Traffic, timeline: Timeline, now: float, settings: ProxySettings) -> Json:
    """The counts of one span: in all, by bucket and by cause."""
    tallies = timeline.until(now)
    total = sum(tallies.values(), Tally())
    deployments = {each.kind.cause: each.deployment for each in traffic.failures.oldest_first}
    causes = [
        _cause_view(cause, total.failures) | _remedy_view(cause, deployments.get(cause), settings)
        for cause in {kind.cause: None for kind in total.failures}
    ]
    return {
        "seconds": timeline.seconds,
        "first_line": first_line(total.outcomes),
        "details": details(total.outcomes),
        "suspicions": [(name, count, SUSPICION_MEANINGS[name]) for name, count in total.suspicions.most_common()],
        "total": _counts(total),
        "buckets": [{"start": start, **_counts(tally)} for start, tally in tallies.items()],
        "causes": sorted(causes, key=lambda cause: -cause["failed"]),
    }


def failure_view(failure: Failure, request_url: str) -> Json:
    """One failure, with the command that isolates it, if `swarm isolate` speaks its API."""
    command, file = None, request_file(failure)
    if failure.api in AGENT_APIS:
        fetch = shlex.join(["curl", "-fsS", "-o", file, request_url])
        isolate = ["swarm", "isolate", file, "--api", str(failure.api), "--endpoint", str(failure.deployment.endpoint)]
        command = f"{fetch} &&\n  {shlex.join(isolate)}"
    facts = {"time": failure.time, "model": failure.model, "api": failure.api, "steps": failure.steps}
    return facts | failure.kind._asdict() | {"command": command}


def request_file(failure: Failure) -> str:
    return f"request-{failure.id}.json"


def _counts(tally: Tally) -> dict[str, int]:
    return {"requests": tally.outcomes.requests, **_by_outcome(tally.failures)}


def _by_outcome(failures: Mapping[FailureKind, int]) -> dict[str, int]:
    """Each failure is in `failed`, and in one of the other three."""
    counts = {"failed": sum(failures.values()), "cured": 0, "bad_reply": 0, "error": 0}
    for kind, count in failures.items():
        counts[kind.outcome] += count
    return counts


def _cause_view(cause: Cause, failures: Mapping[FailureKind, int]) -> Json:
    facts, symptoms = CAUSES[cause], Counter[str]()
    own = {kind: count for kind, count in failures.items() if kind.cause == cause}
    for kind, count in own.items():
        symptoms[kind.symptom] += count
    words = {"cause": cause, "symptoms": symptoms.most_common(), "meaning": facts.meaning, "culprit": facts.culprit}
    return words | _by_outcome(own)


def _remedy_view(cause: Cause, deployment: Deployment | None, settings: ProxySettings) -> Json:
    """The fix at the root, after any cure that this proxy was started without. A second proxy is never the remedy."""
    remedy = remedy_for(cause, deployment or Deployment(proxy_cures=True))
    cures = [each for each in REPAIRS if cause in each.cures or (cause, each.name) == ("unknown", "recover")]
    off = ", ".join(f"`--{each.flag}`" for each in cures if each.on_by_default and not each.is_on(settings))
    advice = f"This proxy runs without {off}, which may cure it. " if off else ""
    commands = [each for each in remedy.commands if shlex.split(each)[:2] != ["swarm", "proxy"]]
    return {"remedy": advice + remedy.text, "commands": commands}
