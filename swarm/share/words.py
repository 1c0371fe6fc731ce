"""Replace each word by a random one of the same length, so that deltas can be cut where they were."""

import json
import re
from random import Random

from swarm.diagnose.repetition import endless_loop
from swarm.share.allowed import COUNTED_CALL_ID, MARKUP_PHRASES, MARKUP_WORDS

LETTERS = "cdghjklmpqsvwxz"
"""Without a vowel no stand-in is a real word, and without `bfnrt` none makes a bad JSON escape a good one."""

_DIGITS = "0123456789"
_WIDE_LETTERS = "".join(map(chr, range(0x3400, 0x3500)))
_WIDEST_LETTERS = "".join(map(chr, range(0x20000, 0x20100)))
_SIGNS = "".join(map(chr, range(0x25A0, 0x25B0)))
_WIDEST_SIGNS = "".join(map(chr, range(0x1F7E0, 0x1F7EC)))
_MOST_DRAWS = 30

# White space, ASCII's punctuation, and what markers, sentences and rules are written with beyond ASCII.
_BETWEEN_WORDS = (
    r"\s\x00-/:-@\[-`{-\x7f\u2581\uff5c\u2016\u25c1\u25b7\u3001\u3002\uff01\uff0c\uff1a\uff1f"
    r"\u2013\u2014\u2018\u2019\u201c\u201d\u2026\u2500-\u257f\ud800-\udfff\ufffd"
)
_WORD = re.compile(rf"[^{_BETWEEN_WORDS}]++")
_NAMED_CALL_ID = r"functions(?P<name>\.[\w.-]{1,200}+(?=:)|_[\w-]{1,200}?(?=_))(?P<counter>[:_]\d{1,4}(?:__\d)?)(?!\w)"
# Any number of backslashes counts alike, so that a text gets the same words however often it was escaped.
_PIECE = re.compile(
    rf"\\++[nrtbf]?|{MARKUP_PHRASES}|{COUNTED_CALL_ID}|{_NAMED_CALL_ID}|(?P<word>{_WORD.pattern})",
)
_ESCAPE = re.compile(r"(?<!\\)(\\++)u((?i:d[89ab][0-9a-f]{2})\1u(?i:d[c-f][0-9a-f]{2})|[0-9a-fA-F]{4})")
_BEFORE_EXPONENT = re.compile(r"[0-9]++(?=[eE][0-9]{0,2}\Z)")


class Veil:
    """One table of stand-ins. They are drawn, not computed from the words, and the table is never stored."""

    def __init__(self, random: Random, kept: frozenset[str] = MARKUP_WORDS) -> None:
        self._random, self._kept = random, kept
        self._stand_ins: dict[str, str] = {}
        self._taken: set[str] = set()

    def apart(self) -> "Veil":
        """A veil with a table of its own. Who knows a text under one learns nothing of the other."""
        return Veil(self._random, self._kept)

    def text(self, text: str) -> str:
        """As many characters, with the same punctuation and markup. JSON stays as valid or as broken as it was."""
        plain = unescaped(text)
        replaced = _with_its_loop(plain, _PIECE.sub(self._piece, plain))
        return replaced if plain == text else _escaped_like(text, replaced)

    def _piece(self, piece: re.Match[str]) -> str:
        if piece["word"]:
            return self._word(piece["word"])
        if piece["name"]:
            return f"functions{_PIECE.sub(self._piece, piece['name'])}{piece['counter']}"
        return piece[0]

    def _word(self, word: str) -> str:
        if word in self._stand_ins:
            return self._stand_ins[word]
        if word.lower() in self._kept or not word.strip("0"):
            return word
        if mantissa := _BEFORE_EXPONENT.match(word):
            return self._word(mantissa[0]) + word[mantissa.end() :]
        # There are few short stand-ins. When they run out, two words share one.
        for _ in range(_MOST_DRAWS):
            if (stand_in := self._draw(word)) not in self._taken:
                break
        self._taken.add(stand_in)
        self._stand_ins[word] = stand_in
        return stand_in

    def _draw(self, word: str) -> str:
        chance = self._random.randbytes(len(word))
        if word.isascii() and word.isdigit():
            # JSON allows no zero before a number.
            first = "0" if word[0] == "0" else _DIGITS[1 + chance[0] % 9]
            return first + "".join(_DIGITS[byte % 10] for byte in chance[1:])
        alphabets = map(_alphabet, word)
        drawn = "".join(letters[byte % len(letters)] for letters, byte in zip(alphabets, chance, strict=True))
        return drawn.upper() if word.isupper() else drawn.capitalize() if word[0].isupper() else drawn


def words_in(text: str) -> list[str]:
    return _WORD.findall(text)


def hidden(word: str, text: str) -> str:
    """The text with a stand-in for that one word."""
    stand_in = ("7" if word.isdigit() else LETTERS[-1]) * len(word)
    return _WORD.sub(lambda found: stand_in if found[0] == word else found[0], text)


def unescaped(text: str) -> str:
    r"""With each `\uXXXX` as the character that it stands for."""
    return _ESCAPE.sub(lambda escape: json.loads(f'"{escape[0].replace(escape[1], chr(92))}"'), text)


def _escaped_like(original: str, replaced: str) -> str:
    pieces, done, saved = [], 0, 0
    for escape in _ESCAPE.finditer(original):
        place = escape.start() - saved
        units = replaced[place].encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
        pieces += [replaced[done:place], *(f"{escape[1]}u{unit}" for unit in units)]
        done, saved = place + 1, saved + len(escape[0]) - 1
    return "".join([*pieces, replaced[done:]])


def _alphabet(character: str) -> str:
    """Wide characters stay wide, since servers have bugs of their own with those."""
    if character > "\uffff":
        return _WIDEST_LETTERS if character.isalnum() else _WIDEST_SIGNS
    if not character.isalnum():
        return _SIGNS
    return _WIDE_LETTERS if character > "\u07ff" else LETTERS


def _with_its_loop(original: str, replaced: str) -> str:
    """A loop may lie inside one long word, or end in half a word. Stand-ins alone would break it."""
    loops = (endless_loop(original, at_the_limit=at_the_limit, answered=False) for at_the_limit in (True, False))
    if (loop := next(filter(None, loops), None)) is None or loop.unit.isspace():
        return replaced
    size = len(loop.unit)
    start = original.rfind(loop.unit * loop.repeats)
    return (
        replaced[:start]
        + replaced[start + size : start + 2 * size] * loop.repeats
        + replaced[start + size * loop.repeats :]
    )
