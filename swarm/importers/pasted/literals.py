"""Find printed values in text: JSON, Python's and pydantic's forms, and Node's. Nothing is evaluated.

The text is read once from left to right. A value that breaks off is never read again from its middle.
"""

import html
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

MAX_DEPTH = 100
CODE = object()
"""Stands for a name or another piece of a program, where a value should be."""

_STRING = r"""(?:"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+')"""
REMARK = r"(?<=\s)(?:# |//|<-|[←⬅👈])(?![^\n]{0,300}(?:\.\.\.|…))[^\n]*+"
_SPACE = rf"(?:\s++|{REMARK}|/\*[^*.…]{{0,200}}+\*/)*+"
_TOKEN = re.compile(
    rf"""{_SPACE}(?:
        (?P<string>{_STRING}) | (?P<keyword>[A-Za-z_]\w*+)= | (?P<call>[A-Za-z_][\w.]*+(?:\[\w++\])?)\(
        | (?P<elision>\.{{3,}}|…++|(?<=\s)(?:\#\ |//|<-|[←⬅👈])[^\n]*+|/\*[^*]{{0,200}}+\*/)
        | (?P<number>-?\d++(?:\.\d++)?(?:[eE][-+]?\d++)?)
        | (?P<name>-?[A-Za-z_]\w*+(?:\.\w++)*+) | (?P<angle><[^<>\n]{{1,200}}+>) | (?P<mark>.|\Z)
    )""".replace(_SPACE, f"(?-x:{_SPACE})"),
    re.VERBOSE,
)
_START = re.compile(
    r"""[{\[] | \b[A-Z]\w{0,80}+(?:\[\w{1,40}+\])?\( | (?P<pairs>"\w{1,40}+":)
    | \b(?P<fields>id|model|choices|message|delta|role|content|content_block|finish_reason|index|audio|type|item
        |response|arguments|content_index|item_id)=""",
    re.VERBOSE,
)
_NEXT_FIELD = re.compile(r",? (?:(\w++)=|\.\.\.|…)")
_LINE_END = re.compile(r"[ \t`]*+(?:\n|\Z)")
_NEXT_PAIR = re.compile(r'\s*+,\s*+"(\w++)":')
_NEXT_STRING = re.compile(rf"\s++(?:\+\s++)?({_STRING})")
# People paste a text with its line breaks, and Markdown eats the backslashes of arguments.
_TEXT_OF_LINES = re.compile(r'\s*+("(?:[^"\\]++|\\.)*+")(?=\s*+[,}])')
_LOOSE_VALUES = dict.fromkeys(("content", "reasoning", "reasoning_content", "thinking"), _TEXT_OF_LINES) | {
    "arguments": re.compile(r'\s*+("\{"[\w-]++":.{0,5000}?\}")(?=\s*+[,}])')
}
_ENUM = re.compile(r"<[\w.]+: '(\w*)'>")
_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U(00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4})|(.))")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "\\": "\\", "'": "'", '"': '"', "/": "/"}
_CONSTANTS = {"True": True, "true": True, "False": False, "false": False} | dict.fromkeys(
    ("None", "null", "undefined", "NaN", "nan", "inf", "-inf", "Infinity", "-Infinity")
)
_ENDINGS = ("finish_reason", "done_reason")
_CLOSERS = {"[": "]", "(": ")"}
# A printed body: bytes anywhere after a log's prefix, or a string that holds the start of an event or of JSON.
_PRINTED_BODY = re.compile(
    rf"""^(?:(?P<prefix>[^'"{{\n]*?)\b(?=b['"])|[ \t\[]*+(?=['"](?:data:|event:))|\A\s*+(?=['"]\{{))"""
    rf"""(?P<strings>b?{_STRING}(?:[\s,]*+b?{_STRING})*+)\]?""",
    re.MULTILINE,
)
_ESCAPED_LINE = re.compile(r'^[^"\n]*\{\\"\w++\\":.*', re.MULTILINE)
_HTML_ESCAPED = re.compile(r"\b(?:role|content)(?:&quot;:|=&(?:apos|#39|#x27);)")
_BODY_STRING = re.compile(rf"(b?)({_STRING})")


class PrintedObject(dict[Any, Any]):
    """The fields of an object, with its class's name where that was printed."""

    name = ""


class Literal(NamedTuple):
    """A value in a text. `...` stands for each part that was left out."""

    start: int
    end: int
    value: Any
    """None where it is damaged."""
    is_json: bool = False


def scan(text: str) -> Iterator[Literal]:
    """The outermost values in a text, in order."""
    position = line_end = 0
    while start := _START.search(text, position):
        found = None
        if start[0] == "{" and start.start() >= line_end:
            # Most pastes have one JSON object a line, which needs no loop in Python.
            line_end = text.find("\n", start.start()) % (len(text) + 1)
            with suppress(ValueError, RecursionError):
                found = Literal(start.start(), line_end, msgspec.json.decode(text[start.start() : line_end]), True)
        found = found or _Parser(text).read(start)
        position = max(found.end, start.end())
        yield found


def unquote_bodies(text: str) -> str:
    """Replace printed bytes and strings, such as `b'data: {}\\n\\n'`, and what a log escaped, by what they hold."""
    text = _PRINTED_BODY.sub(_unquoted, html.unescape(text) if _HTML_ESCAPED.search(text) else text)
    return _ESCAPED_LINE.sub(lambda line: _unescape(f'"{line[0]}"'), text)


def _unquoted(run: re.Match[str]) -> str:
    pieces = [
        _unescape(string).encode("latin-1" if is_bytes else "utf-8", errors="replace")
        for is_bytes, string in _BODY_STRING.findall(run["strings"])
    ]
    # `iter_lines` drops the line ends. `iter_content` keeps them, and splits anywhere.
    separator = b"" if any(b"\n" in piece for piece in pieces) else b"\n"
    return (run["prefix"] or "") + separator.join(pieces).decode(errors="replace").replace("\r\n", "\n")


def _unescape(string: str) -> str:
    if "\\" not in string:
        return string[1:-1]
    # JSON writes a character past U+FFFF as two escapes.
    halves = _ESCAPE.sub(_character, string[1:-1]).encode("utf-16", errors="surrogatepass")
    return halves.decode("utf-16", errors="replace")


def _character(escape: re.Match[str]) -> str:
    digits = escape[1] or escape[2] or escape[3]
    return chr(int(digits, 16)) if digits else _ESCAPED.get(escape[4], escape[0])


class _Parser:
    """Raises ValueError at damage, with `position` at the token that does not fit."""

    def __init__(self, text: str) -> None:
        self.text, self.position = text, 0
        self._objects: list[dict[Any, Any]] = []
        """Each that was begun, with the members that were read to their end."""

    def read(self, start: re.Match[str]) -> Literal:
        value: Any
        try:
            if start["fields"] or start["pairs"]:
                self.position = start.end()
                value = self._fields(start["fields"]) if start["fields"] else self._pairs(start["pairs"][1:-2])
            else:
                self.position = start.start()
                value = self._value(self._token(), 0)
        except ValueError:
            value = self._whole_enough()
        return Literal(start.start(), self.position, value)

    def _whole_enough(self) -> dict[Any, Any] | None:
        """A choice or a message that has all that a verdict needs, though the text breaks off after it."""
        ended = [each for each in self._objects if "message" in each and any(map(each.get, _ENDINGS))]
        # Within a log's row, such a message may hold only one block of its reply.
        ended += [each for each in self._objects[:1] if "content" in each and each.get("stop_reason")]
        return ended[0] if ended else None

    def _fields(self, first: str) -> PrintedObject:
        """Pydantic's `str`: `id='a' choices=[]`."""
        fields = PrintedObject({first: self._value(self._token(), 1)})
        while field := _NEXT_FIELD.match(self.text, self.position):
            self.position = field.end()
            fields[field[1] or ...] = self._value(self._token(), 1) if field[1] else ...
        if not _LINE_END.match(self.text, self.position):
            fields[...] = ...
        return fields

    def _pairs(self, first: str) -> dict[Any, Any]:
        """Lines copied from the middle of a JSON object, whose other members are not known."""
        pairs: dict[Any, Any] = {...: ..., first: self._member(first, 1)}
        while pair := _NEXT_PAIR.match(self.text, self.position):
            self.position = pair.end()
            pairs[pair[1]] = self._member(pair[1], 1)
        return pairs

    def _token(self) -> tuple[str, str]:
        token = _TOKEN.match(self.text, self.position)
        assert token
        assert token.lastgroup
        self.position, self._token_start = token.end(), token.start(token.lastgroup)
        return token.lastgroup, token[token.lastgroup]

    def _damaged(self) -> ValueError:
        self.position = self._token_start
        return ValueError()

    def _value(self, token: tuple[str, str], depth: int) -> Any:
        kind, word = token
        if depth > MAX_DEPTH:
            raise self._damaged()
        match kind:
            case "string":
                return self._string(word)
            case "number":
                return int(word) if word.lstrip("-").isdigit() else float(word)
            case "name":
                return _CONSTANTS.get(word, CODE)
            case "elision":
                return ...
            case "angle":
                return enum[1] if (enum := _ENUM.fullmatch(word)) else ...
            case "call":
                return self._call(word, depth + 1)
            case "mark" if word == "{":
                return self._dict(depth + 1)
            case "mark" if word in _CLOSERS:
                items = [self._value(item, depth + 1) for item in self._members(_CLOSERS[word])]
                # pprint puts a long string in brackets.
                return items[0] if word == "(" and len(items) == 1 else items
        raise self._damaged()

    def _string(self, first: str) -> str:
        pieces = [_unescape(first)]
        while following := _NEXT_STRING.match(self.text, self.position):
            self.position = following.end()
            pieces.append(_unescape(following[1]))
        return "".join(pieces)

    def _members(self, closer: str) -> Iterator[tuple[str, str]]:
        """The first token of each member. The caller reads the rest."""
        token = self._token()
        while token != ("mark", closer):
            yield token
            was_elision, token = token[0] == "elision", self._token()
            if token == ("mark", ","):
                token = self._token()
            elif not (was_elision or token[0] == "elision" or token == ("mark", closer)):
                raise self._damaged()

    def _dict(self, depth: int) -> dict[Any, Any]:
        members: dict[Any, Any] = {}
        self._objects.append(members)
        for kind, word in self._members("}"):
            if kind == "elision":
                members[...] = ...
            elif kind in ("string", "name", "number") and self._token() == ("mark", ":"):
                key = _unescape(word) if kind == "string" else word
                members[key] = self._member(key, depth)
            else:
                raise self._damaged()
        return members

    def _member(self, key: str, depth: int) -> Any:
        if key in _LOOSE_VALUES and (loose := _LOOSE_VALUES[key].match(self.text, self.position)):
            self.position = loose.end()
            return loose[1][1:-1] if key == "arguments" else _unescape(loose[1])
        return self._value(self._token(), depth)

    def _call(self, name: str, depth: int) -> PrintedObject:
        fields = PrintedObject()
        fields.name = name
        self._objects.append(fields)
        for token in self._members(")"):
            if token[0] == "keyword":
                fields[token[1]] = self._value(self._token(), depth)
            else:
                self._value(token, depth)
                fields[...] = ...
        return fields
