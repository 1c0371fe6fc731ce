"""The sentences that the screen and the Markdown share."""

import math
from collections import Counter

from swarm.check.result import CHECK_CAUSES, CheckedServer, CheckLine, ReplyCount, ServerCheck
from swarm.diagnose import Culprit
from swarm.wire.apis import APIS

_RESULT_WORDS = {"pass": "pass", "fail": "FAIL", "skipped": "not tested"}
_CURED_BY_CHANCE = (Culprit.MODEL, Culprit.GENERATION, Culprit.UNPROVEN)


def result(line: CheckLine) -> str:
    return "warning" if line.warning else _RESULT_WORDS[line.result]


def headline(check: ServerCheck) -> str:
    counts = Counter(line.result for line in check.checks if not line.warning)
    verdict = f"{counts['fail']} failed" if counts["fail"] else "No fault found"
    warned = len(check.checks) - counts.total()
    passed = f"{counts['pass']} passed, {warned} with a warning" if warned else f"{counts['pass']} passed"
    return f"{verdict}: {passed}, {counts['skipped']} not tested, in {check.requests} requests."


def server_facts(server: CheckedServer) -> list[str]:
    engine = f"{server.engine} {server.version}" if server.engine else "Unknown engine"
    format = f"{server.format} ({server.format_origin})" if server.format else "unknown"
    apis = ", ".join(APIS[name].title for name in server.apis)
    return [f"{engine}, model {server.model}, format {format}", f"APIs: {apis}"]


def outcome(line: CheckLine) -> str:
    return f"{line.cause}: {line.detail}" if line.result == "fail" else line.detail


def reach(check: ServerCheck) -> str:
    """What so few replies can rule out."""
    if not check.overall.replies:
        return "No reply could be judged, so no failure rate is ruled out."
    overall, burst = check.overall, check.burst
    count = f"{overall.failed} of {overall.replies} ordinary replies failed."
    if overall.failed == overall.replies:
        return count
    if overall.failed:
        return f"{count} So few rule out only a rate above {_percent(overall)}: a line that passes may hide a fault."
    in_burst = f", and above {_percent(burst)} in the burst" if burst.replies else ""
    return f"{count} That rules out a rate above {_percent(overall)}{in_burst} (95% confidence), but no rarer fault."


def cures(check: ServerCheck) -> str | None:
    """Which failures the proxy would have cured, if any."""
    if not (cured := [line for line in check.failures if line.proxy_would_cure]):
        return None
    which = "each failure" if cured == check.failures else ", ".join(line.name for line in cured)
    asks_again = any(CHECK_CAUSES[line.cause].culprit in _CURED_BY_CHANCE for line in cured)
    limit = " Where it must ask the model again, it helps only if another sample differs." if asks_again else ""
    return f"`swarm proxy` would have cured {which}.{limit}"


def by_remedy(check: ServerCheck) -> list[list[CheckLine]]:
    """The failed lines, those with one cause and one remedy together."""
    groups: dict[tuple[str, str], list[CheckLine]] = {}
    for line in check.failures:
        groups.setdefault((line.cause, line.remedy.text if line.remedy else ""), []).append(line)
    return list(groups.values())


def _percent(count: ReplyCount) -> str:
    return f"{math.ceil(100 * count.rules_out)}%"
