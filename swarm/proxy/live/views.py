"""What the page's script is sent."""

import shlex
from collections import Counter
from collections.abc import Mapping

import msgspec

from swarm.diagnose import CAUSES, Cause
from swarm.proxy.live.access import TOKEN_VARIABLE
from swarm.proxy.live.shelf import Held
from swarm.proxy.live.timeline import Kind, Ring
from swarm.wire.apis import AGENT_APIS
from swarm.wire.documents import Json


def span_view(ring: Ring, now: float, upstream: str) -> Json:
    """The counts of one span: in all, by bucket and by cause."""
    buckets = ring.until(now)
    failures, causes = Counter[Kind](), Counter[Cause]()
    for bucket in buckets:
        failures.update(bucket.failures)
    for kind, count in failures.items():
        causes[kind.cause] += count
    return {
        "seconds": ring.seconds,
        "total": {"replies": sum(bucket.replies for bucket in buckets), **_outcomes(failures)},
        "buckets": [{"start": each.start, "replies": each.replies, **_outcomes(each.failures)} for each in buckets],
        "causes": [_cause_view(cause, failures, upstream) for cause, _ in causes.most_common()],
    }


def failure_view(held: Held, page_url: str, upstream: str, *, needs_token: bool) -> Json:
    """One failure, with the command that isolates it, if `swarm isolate` speaks its API."""
    file, api = request_file(held), held.shown.api
    header = f' -H "Authorization: Bearer ${TOKEN_VARIABLE}"' if needs_token else ""
    fetch = f"curl -fsS{header} {shlex.join(['-o', file, f'{page_url}requests/{held.id}'])}"
    isolate = shlex.join(["swarm", "isolate", file, "--api", api, "--endpoint", upstream])
    command = f"{fetch} &&\n  {isolate}" if api in AGENT_APIS else None
    return msgspec.structs.asdict(held.shown) | {"outcome": held.kind.outcome, "command": command}


def request_file(held: Held) -> str:
    return f"request-{held.id}.json"


def _outcomes(failures: Mapping[Kind, int]) -> dict[str, int]:
    """Each failure is in `failed`, and in one of the other three."""
    counts = {"failed": sum(failures.values()), "delivered": 0, "recovered": 0, "transport": 0}
    for kind, count in failures.items():
        counts[kind.outcome] += count
    return counts


def _cause_view(cause: Cause, failures: Mapping[Kind, int], upstream: str) -> Json:
    facts, symptoms = CAUSES[cause], Counter[str]()
    own = {kind: count for kind, count in failures.items() if kind.cause == cause}
    for kind, count in own.items():
        symptoms[kind.symptom] += count
    # There may be no run folder. Each failure has an isolate command of its own.
    commands = [command for command in facts.remedy.commands if "RUN_FOLDER" not in command]
    return _outcomes(own) | {
        "cause": cause,
        "symptoms": symptoms.most_common(),
        "meaning": facts.meaning,
        "culprit": facts.culprit,
        "remedy": facts.remedy.text,
        "commands": [command.replace("URL", shlex.quote(upstream)) for command in commands],
    }
