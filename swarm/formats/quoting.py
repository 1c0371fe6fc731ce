"""Text in backticks or in a fence is an example, and neither a leak nor a call."""

import re

_DELIMITER = re.compile(r"`+|^ {0,3}~{3,}|\n[ \t]*(?=\n)", re.MULTILINE)
_FENCE = 3
MASK = "`"


def without_quotes(text: str, mask: str = MASK) -> str:
    """The text, with `mask` for each character of a code span or a fence. All else keeps its place.

    A fence that is never closed quotes nothing: a model that breaks off in one must not hide what follows.
    """
    if "`" not in text and "~~~" not in text:
        return text
    delimiters = list(_DELIMITER.finditer(text))
    closers = _closers([delimiter[0].strip() for delimiter in delimiters])
    pieces: list[str] = []
    done = 0
    for opener, closer in zip(delimiters, closers, strict=True):
        if closer is not None and opener.start() >= done:
            end = delimiters[closer].end()
            pieces += text[done : opener.start()], mask * (end - opener.start())
            done = end
    return "".join([*pieces, text[done:]])


def _closers(runs: list[str]) -> list[int | None]:
    """For each run, the next equal one. A blank line, which is an empty run, ends a span but not a fence."""
    closers: list[int | None] = [None] * len(runs)
    spans: dict[str, int] = {}
    fences: dict[str, int] = {}
    for index, run in reversed(list(enumerate(runs))):
        if run:
            later = fences if len(run) >= _FENCE else spans
            closers[index], later[run] = later.get(run), index
        else:
            spans.clear()
    return closers
