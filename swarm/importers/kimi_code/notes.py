"""What a reader should know of a session: its gaps, the suspects, and how to settle them."""

import shlex
from collections import Counter
from collections.abc import Iterator

from swarm.importers.kimi_code.survey import Survey
from swarm.record import Table
from swarm.text import one_line


def session_tables(survey: Survey) -> list[Table]:
    """Failed requests in the CLI's own words, as a report on its tracker would count them."""
    counts = Counter(
        (one_line(failure.name), failure.finish_reason or "-") if failure else ("not recorded", "-")
        for failure in survey.failures.values()
    )
    rows: list[list[str | int | float]] = [[*key, count] for key, count in counts.most_common()]
    return [Table("Failing retries by finishReason", ["error", "finishReason", "attempts"], rows)] if rows else []


def session_notes(survey: Survey, source: str) -> list[str]:
    return [_overview(survey, source), *_gaps(survey), *_suspects(survey, source)]


def _overview(survey: Survey, source: str) -> str:
    if not survey.thinking_keep:
        return f"{source} records no request. It is empty, or from a kimi-code outside 0.39 to 2.1."
    keep = ", ".join(f"{one_line(value)} in {count}" for value, count in survey.thinking_keep.most_common())
    version = one_line(survey.version) if survey.version else "(only an export names the version)"
    return f"kimi-code {version}. thinkingKeep was {keep} of {survey.thinking_keep.total()} requests."


def _gaps(survey: Survey) -> Iterator[str]:
    if torn := survey.skipped.torn:
        yield f"Left out: {torn} torn or damaged line(s)."
    if in_doubt := survey.counts["in_doubt"]:
        yield f"Left out: {in_doubt} request(s) whose outcome may have been in a torn line."
    if unknown := survey.skipped.unknown:
        yield f"Left out: {unknown.total()} record(s) of unknown type: {one_line(', '.join(unknown))}."
    if unfinished := survey.counts["unfinished"]:
        yield f"Left out: {unfinished} request(s) that were cancelled, or still running when the records end."
    if running := len(survey.wires) - len(survey.outcomes):
        yield f"{running} agent(s) had not ended, and count as neither completed nor lost."
    if unexplained := list(survey.failures.values()).count(None):
        yield (
            f"The reason for {unexplained} failure(s) is only in logs/kimi-code.log, which is missing or lacks them. "
            "Those that left only thinking count as think_only, though a cut stream looks the same. "
            "Give the whole record folder, or the zip from `kimi export`."
        )
    if (doubtful := survey.counts["empty_calls"] - len(survey.broken_arguments)) > 0:
        yield f"{doubtful} call(s) were refused with {{}} for arguments, which is also how broken JSON is recorded."
    if survey.counts["forked"]:
        yield "This session was forked. Its attempts before the fork are also in the records that it came from."


def _suspects(survey: Survey, source: str) -> Iterator[str]:
    stops = {key for key, failure in survey.failures.items() if failure is None or failure.had_thinking}
    if not stops:
        return
    yield "These records hold no raw tokens, so the cause of a think-only stop stays unknown."
    if rewritten := len(stops & survey.after_rewritten_id):
        yield (
            f"Suspect: rewritten call ids. {rewritten} of {len(stops)} stops came after a call whose id the CLI sends "
            "back changed (functions.Read:0 as functions_Read_0). vLLM drops a call that copies that shape."
        )
    if kept := survey.counts["kept_thinking"]:
        yield f"Suspect: failed thinking. 0.39 to 0.41 keep it in the history, as happened {kept} time(s) here."
    if len(survey.wires) > 1:
        yield "Suspect, if the server is vLLM 0.19.1: under load it merges tokens into one delta, and can lose a call."
    yield "Suspect: the model itself ends its turn after thinking."
    if "off" in survey.thinking_keep:
        yield "thinkingKeep=off clears none of these: the CLI still sends all earlier reasoning."
    yield f"To settle it, replay the failed requests: swarm isolate {shlex.quote(source)} --endpoint URL"
