"""Read a run folder, finished or not."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from swarm.errors import SwarmError
from swarm.record import layout
from swarm.record.agent_tracking import track_agents
from swarm.record.gaps import Gaps
from swarm.record.parts import PartReader
from swarm.record.terms import TermsReader
from swarm.record.types import AgentOutcome, Attempt, ClientLoad, Recording, RunInfo, TracedAttempt
from swarm.wire import Exchange, Reply, Usage, assemble
from swarm.wire.documents import member

T = TypeVar("T")

_CURES_UNKNOWN = "This proxy did not record what it cured, so fewer failures may have reached its clients."


class _Versioned(msgspec.Struct):
    format: int


def is_run_folder(path: Path) -> bool:
    return (path / layout.HEADER_FILE).is_file() and (path / layout.ATTEMPTS_FILE).is_file()


def open_run(folder: Path) -> Recording:
    """Open a run folder, with all its segments. Damaged lines are left out and counted in the notes."""
    if not is_run_folder(folder):
        raise SwarmError(f"{folder} is not a run folder: it needs {layout.HEADER_FILE} and {layout.ATTEMPTS_FILE}.")
    header, notes = read_header(folder), list[str]()
    load = next(_read_lines(folder / layout.LOAD_FILE, ClientLoad, notes), None)
    if load is None and header.run.kind == "run":
        notes.append("The run did not reach its end. These are the attempts that it had finished.")
    for gaps in _read_lines(folder / layout.GAPS_FILE, Gaps, notes):
        notes += gaps.notes()
    segments = {folder: header.run} | dict(_later_segments(folder, notes))
    recording = Recording(
        source=str(folder),
        info=list(segments.values())[-1],
        attempts=partial(_read_segments, segments, notes),
        outcomes=list(_read_lines(folder / layout.AGENTS_FILE, AgentOutcome, notes)),
        load=load,
        notes=notes,
    )
    if header.run.kind == "proxy":
        recording.traces = partial(_read_traces, list(segments))
        if next(_read_traces([folder]), None) is None:
            recording.untraced_outcomes = recording.outcomes
        if header.format == layout.SEGMENTED_FORMAT:
            track_agents([recording])
    return recording


class PastAttempt(NamedTuple):
    """An attempt of a proxy's folder, read as cheaply as it can be."""

    attempt: Attempt
    """A stub with `counted_as`, or the whole attempt where its line holds no verdict."""
    load: Callable[[], Attempt | None] | None
    """Reads the whole attempt, which may have been deleted since. None where only its verdict was kept."""


def read_history(folder: Path, since: float = 0.0) -> Iterator[PastAttempt]:
    """The attempts that ended after `since`, the oldest first. No body is read where the line holds a verdict."""
    for segment in segments_of(folder):
        with suppress(FileNotFoundError):  # The proxy deletes segments, and a new folder has none.
            if (segment / layout.ATTEMPTS_FILE).stat().st_mtime >= since:
                yield from _past_attempts(segment, since)


def _past_attempts(segment: Path, since: float) -> Iterator[PastAttempt]:
    for line in _read_lines(segment / layout.ATTEMPTS_FILE, layout.AttemptLine, []):
        if line.ended >= since:
            load, verdict = partial(_load_whole, segment, line), line.counted or line.judged
            if attempt := _stub(line, verdict) if verdict else load():
                yield PastAttempt(attempt, None if line.counted else load)


def read_header(folder: Path) -> layout.Header:
    path, newest = folder / layout.HEADER_FILE, layout.SEGMENTED_FORMAT
    try:
        text = path.read_text(encoding="utf-8-sig")
        if (found := msgspec.json.decode(text, type=_Versioned).format) > newest:
            raise SwarmError(f"{folder} has format {found}, and this swarm reads up to {newest}. Upgrade it.")
        return msgspec.json.decode(text, type=layout.Header)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise SwarmError(f"{path} is damaged: {error}") from None


def read_gaps(folder: Path) -> Gaps:
    return next(_read_lines(folder / layout.GAPS_FILE, Gaps, []), Gaps(closed=True))


def segments_of(folder: Path) -> list[Path]:
    """The folder itself, and then the run folders in which a proxy went on."""
    later = [path for path in (folder / layout.SEGMENTS_FOLDER).glob("*") if path.name.isdecimal()]
    return [folder, *sorted(later, key=lambda path: int(path.name))]


def _later_segments(folder: Path, notes: list[str]) -> Iterator[tuple[Path, RunInfo]]:
    for segment in segments_of(folder)[1:]:
        try:
            yield segment, read_header(segment).run
        except FileNotFoundError:
            continue  # The proxy is making it, or has just deleted it.
        except SwarmError as error:
            notes.append(f"Left out: {error}")


def _read_traces(segments: list[Path]) -> Iterator[TracedAttempt]:
    for segment in segments:
        yield from _read_lines(segment / layout.ATTEMPTS_FILE, TracedAttempt, [])


def _read_segments(segments: dict[Path, RunInfo], notes: list[str]) -> Iterator[Attempt]:
    counted = 0
    for segment, info in segments.items():
        if len(segments) > 1 and not segment.exists():
            continue  # The proxy has deleted it since.
        could_cure = any(member(info.settings, "proxy").get(repair) for repair in ("recover", "rescue"))
        for attempt in _read_attempts(segment, notes):
            if could_cure and not (attempt.delivery or attempt.asked_by or _CURES_UNKNOWN in notes):
                notes.append(_CURES_UNKNOWN)
            attempt.segment = info if len(segments) > 1 else None
            if attempt.counted_as:
                counted += 1
            yield attempt
    note = f"Of {counted:,} attempt(s) the proxy kept only the verdict. All counts and rates include them."
    if counted and note not in notes:
        notes.append(note)


def _read_lines(path: Path, kind: type[T], notes: list[str]) -> Iterator[T]:
    if not path.exists():
        return
    decoder, damaged = msgspec.json.Decoder(kind), 0
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        for line in filter(str.strip, lines):
            try:
                yield decoder.decode(line)
            except (msgspec.DecodeError, RecursionError):
                damaged += 1
    _note_damage(notes, damaged, f"torn or damaged line(s) of {path.name}")


def _read_attempts(folder: Path, notes: list[str]) -> Iterator[Attempt]:
    damaged = 0
    with (folder / layout.PARTS_FILE).open("rb") as file:
        parts = PartReader(file)
        terms = TermsReader(parts)
        for line in _read_lines(folder / layout.ATTEMPTS_FILE, layout.AttemptLine, notes):
            if attempt := _stub(line, line.counted) if line.counted else _whole(folder, line, parts, terms):
                yield attempt
            else:
                damaged += 1
    _note_damage(notes, damaged, f"attempt(s) whose reply is damaged in {layout.PARTS_FILE}")


def _whole(folder: Path, line: layout.AttemptLine, parts: PartReader, terms: TermsReader) -> Attempt | None:
    without_prompt = [ref for index, ref in enumerate(line.response) if index not in line.prompt_parts]
    try:
        attempt = line.attempt(assemble(line.exchange(b"", parts.join(without_prompt))))
    except (ValueError, KeyError):
        return None
    attempt.trace, attempt.exchange = line.trace, partial(_load_exchange, folder, line)
    with suppress(ValueError, KeyError):
        attempt.terms, request = terms.read(line.api, line.request)
        attempt.abridged = partial(_load_exchange, folder, replace(line, response=without_prompt), request)
    return attempt


def _load_whole(folder: Path, line: layout.AttemptLine) -> Attempt | None:
    with suppress(OSError), (folder / layout.PARTS_FILE).open("rb") as file:
        return _whole(folder, line, parts := PartReader(file), TermsReader(parts))
    return None


def _stub(line: layout.AttemptLine, counted: layout.Counted) -> Attempt:
    reply = Reply(
        status=line.status,
        finish_reason=counted.finish_reason,
        chat_finish_reason=counted.chat_finish_reason,
        usage=Usage(counted.prompt_tokens, counted.completion_tokens),
        model=counted.model,
    )
    attempt = line.attempt(reply)
    attempt.trace = line.trace
    attempt.counted_as, attempt.counted_suspicions = (counted.symptom, counted.cause), counted.suspicions
    return attempt


def _load_exchange(folder: Path, line: layout.AttemptLine, request: bytes = b"") -> Exchange:
    try:
        with (folder / layout.PARTS_FILE).open("rb") as file:
            parts = PartReader(file)
            return line.exchange(request or parts.join(line.request), parts.join(line.response))
    except FileNotFoundError:
        raise SwarmError(f"{folder} was deleted while it was being read.") from None
    except ValueError as error:
        raise SwarmError(f"{folder / layout.PARTS_FILE}: {error}.") from None


def _note_damage(notes: list[str], count: int, what: str) -> None:
    if count and (note := f"Left out: {count} {what}.") not in notes:
        notes.append(note)
