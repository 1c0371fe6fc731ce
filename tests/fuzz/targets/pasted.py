"""A saved or pasted reply in any form, or a HAR file."""

import json
import random

from swarm.diagnose import INFRASTRUCTURE, judge
from swarm.importers import claude_code, codex
from swarm.importers.pasted.literals import MAX_DEPTH, scan
from swarm.importers.pasted.replies import find_replies
from swarm.importers.session_log import has_mark
from swarm.wire.documents import parse
from tests.fuzz import samples
from tests.fuzz.targets.recordings import folder_with, judged_at, symptoms_at
from tests.importers import test_har, test_pasted

SOURCES = ["swarm/importers/pasted/*.py", "swarm/importers/capture.py", "swarm/importers/har.py"]
CURL_OUTPUT = [
    "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n",
    "HTTP/2 500\n\n",
    "* Connected to server\n> POST /v1/chat/completions HTTP/1.1\n> Authorization: Bearer sk-abcdefghijklmnopqrst\n>\n",
    "12:00:00.000000 < HTTP/1.1 100 Continue\n<\n{ [5 bytes data]\n",
    "  % Total    % Received\n100   512    0   400  100   112   4000   1120 --:--:-- --:--:-- --:--:--  5120\n",
    "curl: (18) transfer closed with outstanding read data remaining\n",
]
WORDS = [*CURL_OUTPUT, "```", "```json\n", "\n...\n", "> ", "\x1b[0m", "Choice(", "b'", " # note\n", "<Role.A: 'a'>"]


def seeds():
    forms = test_pasted.FORMS | test_pasted.TYPED_FORMS
    texts = [form(*test_pasted.CASES[symptom]) for form in forms.values() for symptom in ("think_only", "ok")]
    texts += [text for text, *_ in test_pasted.EXCERPTS.values()]
    stream = test_har.THINK_ONLY
    texts += [output + stream.decode() for output in CURL_OUTPUT] + [stream.decode()[:300] + CURL_OUTPUT[-1]]
    entries = [
        test_har.entry(stream),
        test_har.entry(test_har.ANSWER, encoded=True),
        test_har.entry(b'{"error": "wrong key %s"}' % test_har.KEY.encode(), 401),
        test_har.entry(b"", 0, _error="net::ERR_CONNECTION_REFUSED"),
    ]
    texts += [json.dumps({"log": {"entries": chosen}}) for chosen in (entries[:1], entries[1:2], entries[2:])]
    return [*map(str.encode, texts), *(sample.reply for sample in samples.traffic()[::4])]


def check(data):
    with folder_with({"pasted": data}) as folder:
        path = folder / "pasted"
        found = judged_at(path)
        symptoms = [judged.verdict.symptom for judged in found]
        # A mutation can make a session log of it, and those hold no bytes.
        is_log = any(has_mark(path, client.MARK) for client in (claude_code, codex))
        assert is_log or all(judged.attempt.exchange() for judged in found)
        if found and b"\r" not in data and not data.startswith(b"\xef\xbb\xbf"):
            path.write_bytes(b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"))
            assert symptoms_at(path) == symptoms, "saved on Windows, it reads otherwise"
    if document := parse(data):
        _check_printing(document, data)
        if len(symptoms) == 1 and symptoms[0] not in INFRASTRUCTURE and data.startswith(b"{"):
            _check_breaking_off(data, symptoms[0])


def _check_printing(document, data):
    """What Python prints reads back."""
    is_plain = data.count(b"[") + data.count(b"{") < MAX_DEPTH and b"\\ud" not in data.lower()
    printed = repr(document)
    if is_plain and not any(word in printed for word in ("nan", "inf", "\\ud")):
        assert [literal.value for literal in scan(printed)] == [document]


def _check_breaking_off(data, symptom):
    """The start of a reply gets no verdict that the whole of it does not get."""
    start = data[: random.Random(data).randrange(len(data))].decode(errors="replace")
    assert {judge(reply).symptom for _, reply in find_replies(start).replies} <= {symptom, *INFRASTRUCTURE}
