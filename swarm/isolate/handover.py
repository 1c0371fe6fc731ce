"""The result in words, and what goes to the party at fault: the request, a script that replays it, and a report."""

import json
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from swarm.diagnose import JudgedAttempt
from swarm.flags import as_flags, command_line, lab_settings
from swarm.importers.capture import REQUEST_FILE
from swarm.isolate.request import RawRequest
from swarm.isolate.result import EndingCounts, Isolation, Size, VariantResult
from swarm.record import SCRIPTED_NOTICE, Table
from swarm.record.private import write_private
from swarm.render.attempt import as_markdown
from swarm.render.markdown import bullets, prose, table
from swarm.render.outcomes import counted
from swarm.text import fenced, inline_code
from swarm.wire.apis import APIS

SCRIPT_FILE, REPORT_FILE = "repro.sh", "report.md"
PRIVATE_TEXT_WARNING = "The request and the model's output may hold private text. Read them before you share them."

_LONGEST_EXCERPT = 1200
_LONGEST_QUOTED_REQUEST = 8000


@dataclass(frozen=True)
class Reproduction:
    request: RawRequest
    example: JudgedAttempt
    times: int
    """The replays in which it should fail."""
    at_once: int
    lab: dict[str, Any] | None
    """How the lab was started, if it was."""


def write_handover(out: Path, result: Isolation, case: Reproduction) -> list[str]:
    """Returns the paths written."""
    write_reproduction(out, case)
    write_private(out / REPORT_FILE, _report(result, case))
    return [str(out / name) for name in (REQUEST_FILE, SCRIPT_FILE, REPORT_FILE)]


def write_reproduction(out: Path, case: Reproduction) -> None:
    write_private(out / REQUEST_FILE, json.dumps(case.request.body, indent=2) + "\n")
    write_private(out / SCRIPT_FILE, _repro_script(case))
    (out / SCRIPT_FILE).chmod(0o700)


def _repro_script(case: Reproduction) -> str:
    """Nothing from the request, the server or the command line goes into it, so no text can become a command."""
    script = files(__package__).joinpath(SCRIPT_FILE).read_text(encoding="utf-8")
    reply = "response.sse" if case.request.body.get("stream") else "response.json"
    api = APIS[case.request.api]
    values = {
        "TIMES": case.times,
        "AT_ONCE": case.at_once,
        "REPLY": reply,
        "ROUTE": api.route,
        "HEADERS": "".join(f"{name}: {value}\\n" for name, value in api.headers(None).items()),
        "KEY_HEADERS": " ".join(sorted(api.headers("key").keys() - api.headers(None).keys())),
    }
    for name, value in values.items():
        script = script.replace(f"@{name}@", str(value))
    return script


def _report(result: Isolation, case: Reproduction) -> str:
    conclusion = result.conclusion
    version = f", server version {inline_code(result.server_version)}" if result.server_version else ""
    facts = [
        f"To: {conclusion.addressee or 'nobody yet, since the cause is not isolated'}",
        f"Seen with: {inline_code(result.model)}{version}, on `/v1{APIS[case.request.api].route}`",
    ]
    parts = [
        f"# `{conclusion.symptom}` replies ({conclusion.verdict})",
        f"<!-- {PRIVATE_TEXT_WARNING} -->",
        f"> {SCRIPTED_NOTICE}" if result.scripted else "",
        bullets(facts),
        prose(conclusion.explanation),
        prose(conclusion.advice),
        "## One failure",
        *as_markdown(case.example.attempt, _LONGEST_EXCERPT),
        prose(case.example.verdict.evidence),
        "## Evidence" if result.variants else "",
        table(variants_table(result), len(result.variants) + len(result.workarounds)) if result.variants else "",
        bullets([*evidence(result), *not_tested(result), *result.notes]),
        "## To repeat it",
        f"`{SCRIPT_FILE}` sends `{REQUEST_FILE}` {counted(case.times, 'time')}.",
        fenced("\n".join([*_lab_command(case.lab, result), f"sh {SCRIPT_FILE} http://127.0.0.1:8000"]), "sh"),
    ]
    if len(quoted := json.dumps(case.request.body, indent=1)) <= _LONGEST_QUOTED_REQUEST:
        parts.append(f"<details><summary>{REQUEST_FILE}</summary>\n\n{fenced(quoted, 'json')}\n\n</details>")
    return "\n\n".join(filter(None, parts)) + "\n"


def _lab_command(lab: dict[str, Any] | None, result: Isolation) -> list[str]:
    if lab is None:
        return []
    words = ["swarm", "lab", "serve", *as_flags({"port": 8000} | lab_settings(lab, result.server_version))]
    return [f"{command_line(words)}  # in another terminal"]


def variants_table(result: Isolation) -> Table:
    tested = [variant for variant in (*result.variants, *result.workarounds) if variant.status != "not tested"]
    mixed = len({cause for variant in tested for cause in variant.causes}) > 1
    columns: dict[str, list[str]] = {
        "variant": [variant.name for variant in tested],
        "failed": [f"{variant.failures} of {variant.replies}" for variant in tested],
        "failed endings": [_share(variant.endings) for variant in tested],
        "causes": [", ".join(variant.causes) if mixed else "" for variant in tested],
        "chance of a stop": [_chance(variant) for variant in tested],
        "errors": [str(variant.errors or "") for variant in tested],
        "result": [variant.status for variant in tested],
    }
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    return Table("Replays", list(filled), [list(row) for row in zip(*filled.values(), strict=True)])


def not_tested(result: Isolation) -> list[str]:
    """One line for each reason."""
    names: dict[str, list[str]] = {}
    for variant in (*result.variants, *result.workarounds):
        if variant.reason:
            names.setdefault(variant.reason, []).append(variant.name)
    return [f"Not tested: {', '.join(group)} ({reason})." for reason, group in names.items()]


def evidence(result: Isolation) -> list[str]:
    lines = []
    if test := result.confirmation:
        tested = result.conclusion.cure or result.conclusion.workaround
        endings = f", and their endings in {_share(test.baseline_endings)} and {_share(test.cure_endings)} samples"
        lines.append(
            f"Confirmed on {test.pairs} fresh pairs: the {test.control} failed {test.baseline_failures} times and "
            f"{tested} {test.cure_failures}{endings if test.cure_endings else ''} (anytime-valid p = {test.p:.2g})."
        )
    if shrunk := result.shrunk:
        line = (
            f"Shrunk from {_size(shrunk.before)} to {_size(shrunk.after)}. That failed in the same way in "
            f"{shrunk.failures} of {shrunk.replies} fresh replays"
        )
        cured = f", and in {shrunk.cure_failures} of {shrunk.cure_replies} with {result.conclusion.cure}"
        lines.append(f"{line}{cured if shrunk.cure_replies else ''}.")
    return lines


def cost(result: Isolation) -> str:
    spent = result.requests
    apart = {
        "for pairs and workarounds": spent.curing,
        "to shrink": spent.shrinking,
        "probes": spent.probes,
        "as background load": spent.background,
    }
    others = ", ".join(f"{count:,} {purpose}" for purpose, count in apart.items() if count)
    within = f"Requests: {spent.replays:,} of the budget of {spent.budget:,}."
    return f"{within} Apart from it: {others}." if others else within


def _size(size: Size) -> str:
    return f"{counted(size.messages, 'message')} and {counted(size.tools, 'tool')} ({size.bytes / 1000:,.1f} kB)"


def _share(endings: EndingCounts | None) -> str:
    return f"{endings.failures} of {endings.samples}" if endings else ""


def _chance(variant: VariantResult) -> str:
    if (end := variant.end_chance) is None:
        return ""
    return "<0.1%" if end.chance < 0.001 else f"{'<' if end.at_most else ''}{end.chance:.1%}"
