"""The records of kimi-code, Claude Code, Codex and mini-swe-agent. A second part is kimi-code's log."""

import io
import random
import zipfile

from swarm.wire.documents import parse
from tests.fuzz.targets import NEXT_PART, ROOT, parts_of
from tests.fuzz.targets.recordings import folder_with, judged_at, symptoms_at

SOURCES = ["swarm/importers/**/*.py"]
WORDS = ["0001-01-01T00:00:00", "9999-12-31T23:59:59-23:59", "context.undo", "context.clear", "full_compaction.begin"]
FIXTURES = ROOT / "tests/importers/fixtures"
WIRE, LOG = "session/agents/main/wire.jsonl", "session/logs/kimi-code.log"
_BLANK = ("think_only", "empty")


def seeds():
    files = [path.read_bytes() for path in sorted(FIXTURES.rglob("*")) if path.name.endswith((".jsonl", ".traj.json"))]
    session = FIXTURES / "kimi-code-0.39.0"
    wire, log = ((session / name).read_bytes() for name in ("agents/agent-1/wire.jsonl", "logs/kimi-code.log"))
    providers = [wire.replace(b'"openai"', name) for name in (b'"anthropic"', b'"openai_responses"')]
    with zipfile.ZipFile(export := io.BytesIO(), "w") as archive:
        for name, content in (WIRE, wire), (LOG, log), ("session/state.json", b'{"id": "s"}'):
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return [*files, *providers, wire + NEXT_PART + log, export.getvalue()]


def check(data):
    record, log = parts_of(data, 2)
    name = WIRE if log else "record"
    with folder_with({name: record} | ({LOG: log} if log else {})) as folder:
        found = judged_at(folder / name)
        for judged in found[-2:]:
            if (exchange := judged.attempt.exchange()) and exchange.request:
                assert parse(exchange.request) or b"9" * 400 in record or b"[" * 300 in record
        lines = record.split(b"\n")
        at = random.Random(data).randrange(len(lines))
        if found and len(lines) > 2 and parse(lines[at]) and all(map(parse, filter(None, lines[:3]))):
            # What a torn line held is not known, so no reply may look blank for the lack of it.
            (folder / name).write_bytes(b"\n".join([*lines[:at], lines[at][:-9], *lines[at + 1 :]]))
            blank = sum(judged.verdict.symptom in _BLANK for judged in found)
            assert sum(symptom in _BLANK for symptom in symptoms_at(folder / name)) <= blank
