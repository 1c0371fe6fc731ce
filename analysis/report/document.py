"""The findings as Markdown."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from analysis import wording
from analysis.provenance import USUAL_ADDRESS
from analysis.report.advice import Advice
from analysis.report.findings import ArmSummary, Fault, Findings, ReplayFindings
from analysis.tally import OUTCOMES, THINK_ONLY_STOPS, Example
from analysis.wording import Row
from swarm.diagnose import CAUSE_MEANINGS, SUSPICION_MEANINGS, SYMPTOM_MEANINGS, Cause, Symptom
from swarm.record import SCRIPTED_NOTICE, Table
from swarm.render import markdown as markup
from swarm.render.markdown import bullets, prose
from swarm.text import fenced, inline_code

GITHUB_LIMIT = 65_536
"""The most characters in the body of an issue."""
_ADVICE_HEADINGS = {"fix": "The fix", "limitation": "The confirmed limitation", "next step": "What to do next"}
_TERMS = {
    "attempt": "An attempt is one request to the server. A first attempt is not a retry, by a client or a proxy.",
    "step": "A step is one turn of an agent, with its retries.",
    "think-only stop": "A think-only stop is a reply that ends normally with thinking, but with no text and no call.",
    "faulty repl(y|ie)": "A faulty reply is a refusal, or any failure but a lost connection and the token limit.",
    "symptom": "A symptom is what is wrong with a reply. Its cause is what the evidence proves.",
    "token": "A token is a piece of a word. The raw tokens are the model's output before the server parses it.",
    "call id": "A call id names a tool call. A foreign one is not in the form that the model writes.",
    "run": "A run is one swarm of agents, or one recording.",
    "arm": "An arm is one combination of settings. The baseline is the arm that the others are held against.",
    "block": "A block runs every arm once, on the same tasks.",
    "factor": "A factor is a setting that an experiment can vary.",
    "interval": "An interval holds the true value with the confidence given, which allows for failures that cluster.",
    "point": "Points are percentage points: from 12% to 2% is -10 points.",
    "Holm p": "p is how often chance alone gives so large a difference. Holm p allows for making several comparisons.",
    "in flight": "Requests in flight are sent and not yet answered. The server has each running or waiting.",
}
_MEANINGS: dict[Any, str] = {**SYMPTOM_MEANINGS, **CAUSE_MEANINGS, **SUSPICION_MEANINGS}


def issue_markdown(findings: Findings) -> str:
    """Without images, which would not survive pasting, and with tables cut to fit an issue."""
    versions = (Document(findings, most_rows).text() for most_rows in (60, 20, 5))
    return next((text for text in versions if len(text) <= GITHUB_LIMIT), None) or Document(findings, 1).text()


@dataclass(frozen=True)
class Document:
    findings: Findings
    most_rows: int | None = None
    plots: Mapping[str, str] = field(default_factory=dict)
    """The description of each plot that is to be shown, by its name, which is also its address."""

    def text(self) -> str:
        findings = self.findings
        blocks = [
            *self._opening(),
            f"## {_ADVICE_HEADINGS[findings.advice.kind]}",
            *_advice(findings.advice),
            *(_second_fault(findings.second_fault) if findings.second_fault else ()),
            *self._evidence(),
            "## Ruled out",
            bullets(findings.ruled_out or ["Nothing."]),
            "## Not tested" if findings.not_tested else "",
            bullets(findings.not_tested),
            "## To repeat it",
            fenced(findings.command, "sh"),
        ]
        text = "\n\n".join(filter(None, blocks))
        words = re.sub(r"(?m)^!\[.*", "", text)
        used = [meaning for term, meaning in _TERMS.items() if re.search(rf"(?i)\b{term}s?\b", words)]
        used += [f"`{name}`: {meaning}." for name, meaning in _MEANINGS.items() if f"`{name}`" in words]
        return f"{text}\n\n## Terms\n\n{bullets(used)}\n"

    def _opening(self) -> Iterator[str]:
        if replay := self.findings.replay:
            yield from self._replay(replay)
        yield f"{'##' if replay else '#'} {self.findings.headline}"
        yield f"**{prose(self.findings.first_line)}**"
        yield from map(prose, self.findings.summary())
        if self.findings.scripted:
            yield f"> {SCRIPTED_NOTICE}"

    def _replay(self, replay: ReplayFindings) -> Iterator[str]:
        yield from (f"# {replay.headline}", *map(prose, replay.sentences), *map(self._table, replay.tables))
        for change in replay.changes[: self.most_rows]:
            # The page's style sets the two blocks after such a heading side by side.
            yield f"#### {prose(change['title'])}"
            yield from (fenced(f"The baseline:\n{change['before']}"), fenced(f"The endpoint:\n{change['after']}"))
            yield fenced(change["command"], "sh") if change["command"] else ""
        if self.most_rows and len(replay.changes) > self.most_rows:
            yield f"{len(replay.changes) - self.most_rows:,} more changes are in findings.html."
        if any(USUAL_ADDRESS in change["command"] for change in replay.changes):
            yield f"If your server is elsewhere, put its address in place of `{USUAL_ADDRESS}`."

    def _evidence(self) -> Iterator[str]:
        findings = self.findings
        yield "## Evidence"
        yield prose(_provenance(findings))
        yield bullets([*findings.repairs, *findings.caveats])
        for name in _weighed_outcomes(findings):
            yield from self._outcome(name)
        yield self._table(_chances(findings))
        yield "### Causes"
        yield self._table(_causes(findings))
        yield self._plot("causes")
        yield self._table(_suspicions(findings.arms))
        yield bullets(findings.also_found)
        if findings.example:
            yield from _example(findings.example)
        yield "### Other outcomes"
        yield self._table(_secondary(findings))
        if findings.kind == "experiment":
            yield "These are secondary, and each column is corrected only for its own contrasts."
            yield self._table(_costs(findings.arms))
        yield "### What really ran"
        facts: list[Row] = [list(fact) for fact in findings.circumstances.items()]
        yield self._table(Table("How the record was made", ["What", "Value"], facts))
        yield self._table(_conditions(findings.arms, findings.kind == "experiment"))
        yield from map(self._plot, ("concurrency", "timeline"))
        failures: list[Row] = [[run.block, run.arm, run.reason] for run in findings.infrastructure_failures]
        yield self._table(Table("Infrastructure failures, in no rate", ["Block", "Arm", "Reason"], failures))
        yield from map(self._table, findings.tables)

    def _outcome(self, name: str) -> Iterator[str]:
        comparison, outcome = self.findings.outcomes[name], OUTCOMES[name]
        deciding = name == self.findings.deciding_outcome
        yield f"### {outcome.label.capitalize()}"
        if name != THINK_ONLY_STOPS.name:
            yield "Many failures were not think-only stops, so all faulty replies are weighed too."
        whose = "delivered to agents" if self.findings.kind == "experiment" else "sent by the server"
        yield self._table(wording.rates_table(f"{outcome.title}, as {whose}", comparison))
        yield self._plot("rates") if deciding else ""
        yield from map(self._table, wording.contrast_tables(comparison))
        yield bullets(wording.contrast_notes(comparison)[: self.most_rows])
        if deciding and comparison.contrasts:
            yield self._plot("effects")
            yield wording.method(comparison)

    def _table(self, table: Table) -> str:
        """A table may be quoted alone, so each says that the model was scripted."""
        title = f"{table.title} (scripted model)" if self.findings.scripted else table.title
        start = 1 if table.columns[:1] == ["Arm"] and self.findings.kind != "experiment" else 0
        shown = Table(title, table.columns[start:], [row[start:] for row in table.rows])
        return markup.table(shown, self.most_rows or len(shown.rows)) if shown.rows else ""

    def _plot(self, name: str) -> str:
        return f"![{self.plots[name]}]({name})" if name in self.plots else ""


def _advice(advice: Advice) -> Iterator[str]:
    yield prose(advice.text)
    if advice.commands:
        yield fenced("\n".join(advice.commands), "sh")
    if advice.does_not_cure:
        yield "Think-only stops have other causes too, which the proxy treats and this fix alone does not:"
        yield bullets(advice.does_not_cure)


def _second_fault(fault: Fault) -> list[str]:
    return [f"## A second fault: {fault.verdict}", *map(prose, fault.explanation), *_advice(fault.advice)]


def _weighed_outcomes(findings: Findings) -> list[str]:
    second = [findings.second_fault.deciding_outcome] if findings.second_fault else []
    return list(dict.fromkeys([THINK_ONLY_STOPS.name, findings.deciding_outcome, *second]))


def _provenance(findings: Findings) -> str:
    attempts = sum(diagnosis.attempts for arm in findings.arms for diagnosis in arm.diagnoses)
    models = wording.listed([inline_code(model) for model in sorted({arm.model for arm in findings.arms} - {""})])
    source = f"From {inline_code(findings.name)} ({findings.kind}): {attempts:,} attempts"
    return source + (f", answered by {models}." if models else ".")


def _causes(findings: Findings) -> Table:
    """What a proxy made of the replies has columns only where it did anything."""
    totals: dict[tuple[Symptom, Cause], Counter[str]] = defaultdict(Counter)
    for found in (found for arm in findings.arms for found in arm.diagnoses):
        reached = found.attempts - found.cured - found.hidden
        counts = {"Attempts": found.attempts, "Cured": found.cured, "Proxy's tries": found.hidden}
        totals[found.symptom, found.cause].update(counts | {"Reached clients": reached})
    columns = list(next(iter(totals.values()), ()))[: None if findings.repairs else 1]
    rows: list[Row] = [
        [inline_code(symptom), inline_code(cause), *(counts[name] for name in columns)]
        for (symptom, cause), counts in sorted(totals.items(), key=lambda item: -item[1]["Attempts"])
    ]
    title = "What agents were delivered" if findings.kind == "experiment" else "What the server sent"
    return Table(f"{title}, retries included", ["Symptom", "Cause", *columns], rows)


def _chances(findings: Findings) -> Table:
    ratios = {contrast.arm: wording.ratio_cells(contrast) for contrast in findings.stop_chance}
    measured = (arm for arm in findings.arms if arm.stop_chance is not None)
    rows: list[Row] = [[arm.name, f"{arm.stop_chance:.2g}", *ratios.get(arm.name, ["-"] * 4)] for arm in measured]
    columns = ["Arm", "Mean chance", "Times the baseline's", "Interval", "Holm p", "Verdict"]
    return Table("The exact chance that the model ends its turn right after its thinking", columns, rows)


def _suspicions(arms: list[ArmSummary]) -> Table:
    rows: list[Row] = [[arm.name, inline_code(name), count] for arm in arms for name, count in arm.suspicions.items()]
    return Table("Likely faults without proof, counted as healthy", ["Arm", "Suspicion", "Attempts"], rows)


def _example(example: Example) -> Iterator[str]:
    yield "### One failure"
    yield prose(f"Agent {inline_code(example.agent)}, step {example.step + 1}. {example.evidence}")
    for title, text in example.panels.items():
        yield from (f"{prose(title)}:", fenced(text))


def _secondary(findings: Findings) -> Table:
    names = [name for name in OUTCOMES if name not in _weighed_outcomes(findings)]

    def cell(name: str, arm: str) -> str:
        comparison = findings.outcomes[name]
        rate = next((rate for rate in comparison.rates if rate.arm == arm), None)
        differs = any(contrast.arm == arm and contrast.verdict == "differs" for contrast in comparison.contrasts)
        return f"{rate.failures:,} of {rate.requests:,}{' (differs)' if differs else ''}" if rate else "-"

    columns = [f"{OUTCOMES[name].label.capitalize()}, of {OUTCOMES[name].among}" for name in names]
    rows: list[Row] = [[arm.name, *(cell(name, arm.name) for name in names)] for arm in findings.arms]
    return Table("Counts", ["Arm", *columns], rows)


def _costs(arms: list[ArmSummary]) -> Table:
    rows: list[Row] = [
        [arm.name, f"{arm.tokens_per_step:,.1f}", f"{arm.seconds_per_step:.2f}"]
        for arm in arms
        if arm.tokens_per_step is not None and arm.seconds_per_step is not None
    ]
    return Table("What one step of an agent cost, retries included", ["Arm", "Generated tokens", "Seconds"], rows)


def _conditions(arms: list[ArmSummary], is_experiment: bool) -> Table:
    """Columns that nobody recorded are left out."""
    answers = {True: "yes", False: "no", None: "-"}

    def number(value: float | None) -> str:
        return "-" if value is None else f"{round(value, 1):g}"

    columns = {
        "Engine": [", ".join(arm.engine_versions) or "-" for arm in arms],
        "Request changed": [answers[arm.request_changed] for arm in arms],
        "Prompt changed": [answers[arm.prompt_changed] for arm in arms],
        "Peak in flight": [number(arm.peak_in_flight) for arm in arms],
        "Mean running": [number(arm.mean_running) for arm in arms],
        "Peak running": [number(arm.peak_running) for arm in arms],
        "Peak waiting": [number(arm.peak_waiting) for arm in arms],
    }
    if not is_experiment:
        del columns["Engine"]  # The table above has it.
    known = {name: cells for name, cells in columns.items() if set(cells) != {"-"}}
    rows: list[Row] = [[arm.name, *cells] for arm, *cells in zip(arms, *known.values(), strict=True) if cells]
    title = "Changes from the baseline on one fixed history, and the load reached" if is_experiment else "Load reached"
    return Table(title, ["Arm", *known], rows)
