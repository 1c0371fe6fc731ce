"""Read `block,arm,failures,requests` from a file as a spreadsheet saves it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from analysis.comparison import Counts
from analysis.design import Arm, Check, Design
from analysis.wording import listed
from swarm.errors import SwarmError
from swarm.stats.rates import Count

COLUMNS = ("block", "arm", "failures", "requests")
MOST_BYTES = 5_000_000
MOST_BLOCKS = 2_000
MOST_ARMS = 200
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 30
_MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
_TOTALS = {"total", "totals", "sum", "grand total"}
_PLAIN = re.compile(r"\+?(\d{1,12})(?:[.,]0{1,2}|[.,]0{4,})?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:([,.\s'\u2019])\d{3})(?:\1\d{3}){0,2}(?:(?!\1)[.,]0{1,2})?")


@dataclass(frozen=True)
class CountsTable:
    """All that a comparison needs."""

    design: Design
    counts: Counts
    notes: list[str]
    """What was left out, and why."""
    title: str = "Failure rates"
    checks: dict[str, Check] = field(default_factory=dict)
    scripted: bool = False


class _Row(NamedTuple):
    line: int
    block: str
    arm: str
    failures: str
    requests: str


def read_counts(path: Path) -> CountsTable:
    """The first arm is the baseline."""
    try:
        return _collect(_rows(_text(path)))
    except (ValueError, csv.Error) as error:
        raise SwarmError(f"{path}: {error}") from None


def _text(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise ValueError(f"it is over the limit of {MOST_BYTES // 1_000_000} MB. Give one row for each block and arm.")
    try:
        return unicodedata.normalize("NFKC", content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError('it is not UTF-8 text. Save it as "CSV UTF-8".') from None


def _rows(text: str) -> Iterator[_Row]:
    """The header shows the delimiter, and may have a title above it."""
    closest: list[str] = []
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        for _, cells in zip(range(_HEADER_WITHIN_ROWS), reader, strict=False):
            header = [cell.strip().lower() for cell in cells]
            closest = max(closest, [name for name in COLUMNS if name in header], key=len)
            if len(closest) == len(COLUMNS):
                return _body(((reader.line_num, cells) for cells in reader), header)
    missing = ", ".join(name for name in COLUMNS if name not in closest)
    raise ValueError(f"no header row has the columns {','.join(COLUMNS)}. Missing: {missing}.")


def _body(lines: Iterator[tuple[int, list[str]]], header: list[str]) -> Iterator[_Row]:
    if twice := [name for name in COLUMNS if header.count(name) > 1]:
        raise ValueError(f"the header has two columns named {twice[0]}.")
    for line, cells in lines:
        if any(cell.strip() for cell in cells[len(header) :]):
            raise ValueError(f"line {line} has more cells than the header. Quote any value that holds the delimiter.")
        padded = cells + [""] * len(header)
        values = [" ".join(padded[header.index(name)].split()) for name in COLUMNS]
        if any(values) and tuple(value.lower() for value in values) != COLUMNS:
            yield _Row(line, *values)


def _collect(rows: Iterator[_Row]) -> CountsTable:
    blocks: dict[str, int] = {}
    arms: dict[str, str] = {}
    lines: dict[tuple[int, str], int] = {}
    counts: dict[tuple[int, str], Count] = {}
    notes = []
    for row in rows:
        is_remark = not (row.failures or row.requests) and not (row.block and row.arm)
        if is_remark or {row.block.lower(), row.arm.lower()} & _TOTALS:
            notes.append(f"Line {row.line} was left out: it is a total or a remark.")
            continue
        if not row.arm or row.block.lower() in _MISSING:
            raise ValueError(f"line {row.line} has no {'block' if row.arm else 'arm'}. Fill it in on every row.")
        if (spelling := arms.setdefault(row.arm.casefold(), row.arm)) != row.arm:
            raise ValueError(
                f"line {row.line} has the arm {row.arm!r}, and an earlier one {spelling!r}. Spell it one way."
            )
        key = blocks.setdefault(row.block.casefold(), len(blocks)), row.arm
        if lines.setdefault(key, row.line) != row.line:
            raise ValueError(
                f"lines {lines[key]} and {row.line} are both block {row.block!r}, arm {row.arm!r}. "
                "Remove one, or give it a block of its own."
            )
        if len(blocks) > MOST_BLOCKS or len(arms) > MOST_ARMS:
            raise ValueError(f"it is over the limit of {MOST_BLOCKS} blocks and {MOST_ARMS} arms.")
        if count := _count(row):
            counts[key] = count
    notes += _gaps(list(blocks), list(arms.values()), counts)
    return CountsTable(Design(arms=[Arm(name=name) for name in arms.values()], blocks=len(blocks)), counts, notes)


def _gaps(blocks: list[str], arms: list[str], counts: Counts) -> list[str]:
    if len(arms) < 2:
        raise ValueError(f"it has {'one arm' if arms else 'no rows'}. A comparison needs a baseline and another arm.")
    notes = []
    for arm in arms:
        if not any((block, arm) in counts and (block, arms[0]) in counts for block in range(len(blocks))):
            raise ValueError(
                f"no block has counts for both {arm!r} and the baseline, {arms[0]!r}. Arms are compared within blocks."
            )
        if lacking := [name for block, name in enumerate(blocks) if (block, arm) not in counts]:
            notes.append(f"{arm} has no counts in block {listed(lacking)}. Its comparisons use the other blocks.")
    return notes


def _count(row: _Row) -> Count | None:
    """None for a run that was not made."""
    if row.failures.lower() in _MISSING and row.requests.lower() in _MISSING:
        return None
    failures, requests = _number(row.failures, "failures", row.line), _number(row.requests, "requests", row.line)
    if failures > requests:
        raise ValueError(f"line {row.line} has more failures ({failures}) than requests ({requests}).")
    return Count(failures, requests) if requests else None


def _number(cell: str, column: str, line: int) -> int:
    if plain := _PLAIN.fullmatch(cell):
        return int(plain[1])
    if grouped := _THOUSANDS.fullmatch(cell):
        if re.fullmatch(r"\d+\.\d{3}", cell):
            raise ValueError(f"line {line}: the point in {column} {cell!r} is ambiguous. Write digits only.")
        return int(re.split("[.,]", cell.replace(grouped[1], ""))[0])
    if cell.lower() in _MISSING:
        raise ValueError(f"line {line} has no {column}. Write the count, or leave both counts empty to skip the run.")
    raise ValueError(f"line {line}: {column} must be a whole number, 0 or more, not {cell[:40]!r}.")
