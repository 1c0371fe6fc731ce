"""Cases that the user brings: from a file, or from the failed attempts of a run."""

import fnmatch
import tomllib
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from experiments.parity.cases import Case, built_in_cases
from swarm.diagnose import INFRASTRUCTURE, JudgedAttempt, judge_recording
from swarm.errors import SwarmError, UsageError
from swarm.formats import format_named
from swarm.formats.detection import detect_format
from swarm.formats.tokenizer import load_decoder
from swarm.importers.detect import open_recordings
from swarm.lab.family import Family
from swarm.lab.templates import IN_MAKERS_SHAPE
from swarm.validation import convert, suggest

_MAX_FILE_BYTES = 16 * 2**20
_ATTEMPTS_PER_VERDICT = 2


class CaseFile(msgspec.Struct, forbid_unknown_fields=True):
    """The content of a file of cases."""

    case: list[Case]


def read_document(path: Path) -> object:
    """The content of a TOML file, or of a JSON file by that suffix."""
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise UsageError(f"{path} is larger than {_MAX_FILE_BYTES >> 20} MB, the limit for cases or a baseline.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        return msgspec.json.decode(text) if path.suffix.lower() == ".json" else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} cannot be read as UTF-8 TOML or JSON: {error}") from None


def read_cases(path: Path) -> list[Case]:
    """Read `[[case]]` tables from TOML, or the same from JSON."""
    if not (cases := convert(read_document(path), CaseFile, str(path)).case):
        raise UsageError(f"{path} holds no case.")
    return cases


def failed_attempts(paths: Sequence[Path], tokenizer: Path | None) -> list[Case]:
    """The first few failures of each symptom and cause, with the grouping in which each arrived."""
    decoder = load_decoder(tokenizer) if tokenizer else None
    seen: Counter[str] = Counter()
    cases = []
    for recording in (recording for path in paths for recording in open_recordings(path)):
        for judged in judge_recording(recording, decoder):
            if not judged.attempt.generated or judged.verdict.symptom in ("ok", *INFRASTRUCTURE):
                continue
            seen[kind := f"{judged.verdict.symptom}-{judged.verdict.cause}".replace("_", "-")] += 1
            if seen[kind] <= _ATTEMPTS_PER_VERDICT:
                cases.append(_case_of(judged, f"{kind}-{seen[kind]}", recording.source))
    if paths and not cases:
        raise SwarmError(
            f"There is no failed attempt with decoded raw tokens in {', '.join(map(str, paths))}. "
            "For a saved reply that has `token_ids`, give the model's --tokenizer."
        )
    return cases


def _case_of(judged: JudgedAttempt, name: str, where: str) -> Case:
    reply, generated = judged.attempt.reply, judged.attempt.generated or ""
    format = detect_format(reply.model, generated)
    fields = {
        "name": name,
        "output": generated,
        "dialect": format and format.name,
        "truncated": reply.truncated,
        "sizes": reply.delta_sizes,
    }
    return convert(fields, Case, where)


def choose_cases(
    own: Sequence[Case], dialects: Sequence[str], patterns: Sequence[str], learned: Family | None = None
) -> list[Case]:
    """The user's own cases, or else the built-in ones, narrowed to dialects and to patterns of names."""
    families: Iterable[str | Family] = [learned] if learned else dialects or IN_MAKERS_SHAPE
    cases = [_settled(case, dialects, learned) for case in own]
    cases = cases or [case for family in families for case in built_in_cases(family)]
    if not (cases := [case for case in cases if not dialects or case.dialect in dialects]):
        raise UsageError(f"None of the cases is in the dialect {' or '.join(dialects)}.")
    for (_, name), count in Counter((case.dialect, case.name) for case in cases).items():
        if count > 1:
            raise UsageError(f"{count} cases are named `{name}`. Give each a name of its own.")
    return _matching(cases, patterns)


def _matching(cases: list[Case], patterns: Sequence[str]) -> list[Case]:
    names = [case.name for case in cases]
    for pattern in patterns:
        if not fnmatch.filter(names, pattern):
            raise UsageError(f"There is no case `{pattern}`. {suggest(pattern, names)}")
    return [case for case in cases if any(fnmatch.fnmatch(case.name, pattern) for pattern in patterns or ["*"])]


def _settled(case: Case, chosen: Sequence[str], learned: Family | None) -> Case:
    """Give a case its dialect: its own, the one that was chosen, or what its markers show. The lab ends the turn."""
    shown = "kimi-k3" if "<|sep|>" in case.output else "qwen3" if "<tool_call>" in case.output else "kimi-k2"
    format = learned.format if learned else format_named(case.dialect or (chosen[0] if len(chosen) == 1 else shown))
    end_token = format.end_token_of(case.output)
    output = case.output.rstrip().removesuffix(end_token) if end_token else case.output
    return msgspec.structs.replace(case, dialect=format.name, output=output)
