"""GitHub-flavoured Markdown in which no text can become a tag, a link, a mention or a new table cell."""

import re
from collections.abc import Iterable

from swarm.record import Table
from swarm.text import inline_code, one_line

# A code span with the punctuation around it, or else one word.
_TOKEN = re.compile(r"(?P<code>\(?`[^`]+`[.,;:)]*(?!\S))|\S+")
_PLAIN_WORD = re.compile(r"(?!.*(?://|www\.|GH-\d|:\w+:))(?:[^\W_]|(?<=[^\W_])_(?=[^\W_])|[-+=.,;:()%'\"/?…])+")
_LONGEST_SENTENCE = 2000
_NUMBER = re.compile(r"(?:[-+<\d.,%/ ]|to|of|\(differs\))*")


def prose(text: str) -> str:
    """One line. Code spans stay, and any word that Markdown could act on becomes one."""
    return " ".join(
        token[0] if token["code"] or _is_plain(token[0]) else inline_code(token[0])
        for token in _TOKEN.finditer(one_line(text, _LONGEST_SENTENCE))
    )


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {prose(line)}" for line in lines)


def table(content: Table, most_rows: int) -> str:
    """A table under its title. Rows past `most_rows` are only counted."""
    rows = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in content.rows[:most_rows]]
    numeric = [all(_NUMBER.fullmatch(row[index]) for row in rows) for index in range(len(content.columns))]
    lines = [
        f"**{prose(content.title)}**\n",
        _row(content.columns),
        "|" + "|".join("--:" if is_numeric else "---" for is_numeric in numeric) + "|",
        *map(_row, rows),
    ]
    if left := len(content.rows) - len(rows):
        lines.append(f"\n{left:,} more rows are in findings.html.")
    return "\n".join(lines)


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(prose(one_line(cell)).replace("|", "\\|") for cell in cells) + " |"


def _is_plain(word: str) -> bool:
    """A `<` is harmless only before a digit, as in a small p."""
    return bool(_PLAIN_WORD.fullmatch(re.sub(r"^<(?=\d)", "", word)))
