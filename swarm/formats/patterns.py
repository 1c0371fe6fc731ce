"""Fill a format's patterns, and turn them into regular expressions whose every match takes bounded work."""

import re
from collections.abc import Iterable

SLOT = re.compile(r"\{(name|id|index|arguments|key|value|type|is_string|calls)\}")
_TAG = r"<[^<>\s{}]{1,64}>"
MARKER = re.compile(rf"\]<\]\w{{1,20}}\[>\[(?:{_TAG})?|{_TAG}|\[/?[A-Z][A-Z_ ]{{2,40}}\]")
"""A tag without slots, such as `<think>`, `<|sep|>` or `[ARGS]`. MiniMax puts `]<]minimax[>[` before its own."""

_ATTRIBUTES = r'(?: \w+="[^"]*")+'
_PIECE = re.compile(rf"{_ATTRIBUTES}|{SLOT.pattern}|{MARKER.pattern}|\s+|.")
_ATTRIBUTE = re.compile(r"""(\w++)=(?:"([^"]*+)"|'([^']*+)')""")
_ANY_ATTRIBUTES = r"""(?:\s*+\w{1,32}+=(?:"[^"]{0,1024}+"|'[^']{0,1024}+')){0,8}+/?"""
_NOT_IN_SLOT = {"id": "<", "key": r"<>\n"}
_NOT_IN_A_WORD = r"""\s<>\[\]{}()"'`,="""
_PUNCTUATION = frozenset("{}[](),:")


def fill(pattern: str, **slots: str) -> str:
    """Put values into slots. A value that looks like a slot stays as it is."""
    return SLOT.sub(lambda slot: slots.get(slot[1], slot[0]), pattern)


def has_markup(pattern: str) -> bool:
    """Whether it holds something that ordinary text does not."""
    return bool(MARKER.search(pattern) or re.search(r"<\S", pattern))


def expression(pattern: str, *, capture: bool = False) -> str:
    """Match a pattern, less the white space at its ends.

    Slow tokenizers put spaces beside markers and models vary their line breaks, so white space may differ.
    """
    pieces = [match[0] for match in _PIECE.finditer(pattern.strip())]
    parts, was_loose = [], False
    for number, piece in enumerate(pieces):
        if piece.isspace():
            was_loose = True
            continue
        is_plain = len(piece) == 1 and piece not in _PUNCTUATION
        if number and (was_loose or not is_plain):
            parts.append(r"\s*+")
        was_loose = not is_plain
        group = f"?P<at{number}>" if capture else "?:"
        if slot := SLOT.fullmatch(piece):
            stop = re.escape("".join(pieces[number + 1 : number + 2])[:1].replace(" ", "\n"))
            group = f"?P<{slot[1]}_{number}>" if capture else group
            if not number:
                # Else a search would try every letter of every word.
                parts.append(r"(?<![\w.-])")
            least = 1 if slot[1] == "name" else 0
            parts.append(rf"({group}[^{_NOT_IN_SLOT.get(slot[1], _NOT_IN_A_WORD)}{stop}]{{{least},256}}+)")
        elif re.fullmatch(_ATTRIBUTES, piece):
            parts.append(f"({group}{_ANY_ATTRIBUTES})")
        else:
            parts.append(re.escape(piece))
    return "".join(parts)


def any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    """Find the first of these patterns, and of two in one place the longer. Blank ones are never found."""
    longest_first = sorted(dict.fromkeys(filter(None, map(str.strip, patterns))), key=len, reverse=True)
    return re.compile("|".join(map(expression, longest_first)) or "(?!)")


class SlotPattern:
    """A pattern whose slots are read. A tag's attributes may come in any order, or be missing."""

    def __init__(self, pattern: str, before: str = "", after: str = "") -> None:
        """`before` and `after` are regular expressions."""
        self.match = re.compile(before + expression(pattern, capture=True) + after).match
        self._slot_of = dict(re.findall(rf' (\w+)="{SLOT.pattern}"', pattern))

    def slots(self, match: re.Match[str]) -> dict[str, str]:
        found = {}
        for group, text in match.groupdict("").items():
            if "_" in group:
                found[group.rpartition("_")[0]] = text.strip()
                continue
            for attribute, double_quoted, single_quoted in _ATTRIBUTE.findall(text):
                if attribute in self._slot_of:
                    found[self._slot_of[attribute]] = double_quoted or single_quoted
        return found
