"""Keep untrusted text inert in the terminal and in Markdown."""

import re

# Control characters, and the marks that reorder text on screen.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, limit: int | None = None) -> str:
    """Spell out control characters. Past `limit` characters, leave out the middle."""
    if limit is not None and len(text) > limit:
        half = limit // 2
        text = f"{text[:half]} [… {len(text) - 2 * half:,} characters …] {text[len(text) - half :]}"
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str, limit: int = 300) -> str:
    """Fit text into a message or a table cell."""
    return printable(" ".join(text.split()), limit)


def fenced(text: str, language: str = "text") -> str:
    """A Markdown code block that the text cannot close."""
    fence = "`" * max(3, _longest_backtick_run(text) + 1)
    return f"{fence}{language}\n{printable(text)}\n{fence}"


def inline_code(text: str) -> str:
    """A Markdown code span on one line. In a table, also escape `|`."""
    text = one_line(text)
    ticks = "`" * (_longest_backtick_run(text) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def short_code(text: str) -> str:
    """A code span that is short enough to stand in a sentence."""
    return inline_code(one_line(text, 80))


def _longest_backtick_run(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
