"""Find where a value ends in raw output. Each function reads no further than the value can reach."""

import json
import re

_JSON_STEP = re.compile(r'(?:[-+.,:\s\deE]++|true|false|null|"(?:[^"\\]++|\\.)*+")*+([{}\[\]])', re.DOTALL)
_STRING = r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'"""
_ESCAPE = re.compile(r"""\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[nrtbf\\/"'])""")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_WORDS = {"True": "true", "False": "false", "None": "null"}
_NESTING = {"{": 1, "[": 1, "}": -1, "]": -1}
_SPACE = re.compile(r"\s++")
_COLON = re.compile(r"\s*+:")
PROGRAM_QUOTES = ('"', "'")
"""Inside these a backslash escapes. A quote that is a token needs no escapes."""


def skip_space(text: str, start: int) -> int:
    return space.end() if (space := _SPACE.match(text, start)) else start


def json_reach(text: str, start: int) -> tuple[int, bool]:
    """How far the text at `start` looks like JSON, and whether it is a whole object or array. Strings pass whole."""
    depth = 0
    while step := _JSON_STEP.match(text, start):
        depth += _NESTING[step[1]]
        start = step.end()
        if depth <= 0:
            return start, not depth
    return start, False


class LiteralReader:
    """Reads values that are written as in a program, with a family's own quote and perhaps with bare keys."""

    def __init__(self, quote: str) -> None:
        self._quote, mark = quote, re.escape(quote)
        string = _STRING if quote in PROGRAM_QUOTES else rf"{mark}.*?(?:{mark}|\Z)"
        word = r"""[^\s<>{}\[\](),:"']++(?: ++[^\s<>{}\[\](),:"']++)*+"""
        self._token = re.compile(rf"\s*+(?:(?P<string>{string})|(?P<word>{word})|(?P<sign>[{{}}\[\],:]))", re.DOTALL)

    def read(self, text: str, start: int) -> tuple[str, int, bool]:
        """The value at `start` as JSON, where reading stopped, and whether the value was whole."""
        parts, depth = [], 0
        while token := self._token.match(text, start):
            if sign := token["sign"]:
                if not depth and sign not in "{[":
                    break
                depth += _NESTING.get(sign, 0)
                parts.append(sign)
            elif word := token["word"]:
                is_key = depth and _COLON.match(text, token.end())
                parts.append(json.dumps(word) if is_key else _WORDS.get(word, word))
            elif token["string"][len(self._quote) :].endswith(self._quote) or self._quote in PROGRAM_QUOTES:
                parts.append(json.dumps(self._unquoted(token["string"])))
            else:
                return "".join(parts) + '"', token.end(), False
            start = token.end()
            if not depth:
                return "".join(parts), start, True
        return "".join(parts), start, False

    def _unquoted(self, string: str) -> str:
        inside = string[len(self._quote) : -len(self._quote)]
        return _ESCAPE.sub(_unescaped, inside) if self._quote in PROGRAM_QUOTES else inside


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[1][1:], 16)) if len(escape[1]) > 1 else _ESCAPED.get(escape[1], escape[1])
