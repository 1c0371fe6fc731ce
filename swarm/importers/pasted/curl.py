"""Take curl's own output out of a text, and keep what it says of each transfer."""

import re
from dataclasses import dataclass

from swarm.wire.secrets import secrets_in

# Indentation, a Markdown quote, and the time that --trace-time adds.
_MARGIN = r"^[ \t>]*+(?:\d\d:\d\d:\d\d\.\d{6} (?:\[[\dx-]++\] )?(?:> ?)?)?"
_MARKS = ("% Total", "bytes data]", "HTTP/", "curl: (", "* Connect", "\r#")
# With 2>&1, the meter and the last messages land wherever the body's buffer was flushed: often inside a line.
_METER = re.compile(
    r"(?:\r[ \d]{2}\d [ \d.:kMGTPdh-]{74}|\r#[# ]{9,200}[\d.]{3,5}%"
    r"|^[ \t>]*+\d{1,3}(?: ++[\d.]++[kMGTP]?){7} ++(?:(?:--:--:--|\d++:\d\d:\d\d) ++){3}[\d.]++[kMGTP]?"
    r"|^[ \t>]*+(?:% Total  |Dload  Upload ).*+)\n?",
    re.MULTILINE,
)
# These end their line with no closing quote, unlike the same words in a model's text.
_TO_LINE_END = r"""(?:(?!'[,)}\]\n])[^\n"\\]){0,200}+(?:\n|\Z)"""
_FAILURES = r"transfer closed with|end of response with|Recv failure|Empty reply from|Operation timed out"
# curl's codes for a connection that could not be made, broke or timed out.
_FAULT = re.compile(rf"curl: \((?:[567]|1[68]|28|35|5[256]|92)\) {_TO_LINE_END}|\* (?:{_FAILURES}){_TO_LINE_END}")
_FAULT_LINE = re.compile(f"{_MARGIN}(?:{_FAULT.pattern})", re.MULTILINE)
_IN_MID_BODY = re.compile(r"curl: \((?:18|28|56|92)\)")
_INSIDE_LINES = re.compile(
    r"(?:\d\d:\d\d:\d\d\.\d{6} )?"
    r"(?:[{}] \[\d++ bytes data\]\n|"
    rf"(?:curl: \(\d++\) |\* (?:Connection #|[Cc]losing con|TLSv1|Leftovers)){_TO_LINE_END})"
)
_REMARK = re.compile(rf"{_MARGIN}(?:\* (?!{_FAILURES})[^{{\n]*+|Note: Unnecessary use.*+)(?:\n|\Z)", re.MULTILINE)
_HEADERS = rf"(?:{_MARGIN}(?:< )?(?!data:|event:|error:)[\w-]++:.*+(?:\n|\Z))*+(?:{_MARGIN}<? ?\n)?"
_REQUEST_HEAD = re.compile(rf"{_MARGIN}[A-Z]{{3,7}} \S++ HTTP/[\d.]++\n{_HEADERS}", re.MULTILINE)
_RESPONSE_HEAD = re.compile(rf"{_MARGIN}(?:< )?HTTP/[\d.]++ (\d{{3}})\b.*+\n?{_HEADERS}", re.MULTILINE)
_SENT = re.compile(r"""(?:^[ \t>]*+|> |(?:-H|--header) ?['"])[\w-]++: .*""", re.MULTILINE)
_HEADER = re.compile(r"""(?<![\w-])([\w-]{3,40}+): *+([^\r\n'"]++)""")


@dataclass
class CurlTransfer:
    """A stretch of text that may hold a reply's body."""

    body: str
    status: int | None = None
    """Where a status line was saved."""
    fault: str | None = None
    """The client's own report that the connection failed."""


def split_transfers(text: str) -> list[CurlTransfer]:
    """What stands before the first status line, and what follows each."""
    text = text.replace("\r\n", "\n")
    if not any(mark in text for mark in _MARKS):
        return [CurlTransfer(text.replace("\r", "\n"))]
    text = _METER.sub("", text).replace("\r", "\n")
    before, *parts = _RESPONSE_HEAD.split(_REQUEST_HEAD.sub("", _REMARK.sub("", _INSIDE_LINES.sub(_if_fault, text))))
    transfers = [_transfer(before, None)]
    for status, body in zip(map(int, parts[::2]), parts[1::2], strict=True):
        last, transfer = transfers[-1], _transfer(body, status)
        # curl reports a break before it flushes the head and the body that `-i` prints.
        if last.fault and not (last.body.strip() or transfer.fault) and _IN_MID_BODY.match(last.fault):
            transfer.fault, last.fault = last.fault, None
        # `100 Continue`, a proxy's greeting and a redirect come first. `-v -i` prints a head twice.
        if last.status and not (last.body.strip() or last.fault) and (last.status < 400 or last.status == status):
            transfers.pop()
        transfers.append(transfer)
    return transfers


def keys_in(text: str) -> tuple[str, ...]:
    """The API keys in a text's headers, which an error reply may quote."""
    return secrets_in(header for line in _SENT.findall(text) for header in _HEADER.findall(line))


def _if_fault(message: re.Match[str]) -> str:
    return message[0] if _FAULT.match(message[0]) else ""


def _transfer(text: str, status: int | None) -> CurlTransfer:
    # Where nothing else shows that curl wrote the text, the words inside a line may be a model's.
    faults = (_FAULT if status else _FAULT_LINE).findall(text)
    return CurlTransfer(_FAULT.sub("", text), status, faults[-1].strip(">* \t\n") if faults else None)
