"""A check as a block for a public issue. It holds no address, key or path, and no word of the server or the model."""

import json
import re
from pathlib import Path

from msgspec.structs import replace

from swarm.check import wording
from swarm.check.result import CHECK_CAUSES, CheckLine, ServerCheck
from swarm.importers.capture import REQUEST_FILE
from swarm.record import Table
from swarm.render.markdown import bullets, prose, table
from swarm.text import fenced
from swarm.wire.apis import APIS
from swarm.wire.documents import parse


def as_markdown(check: ServerCheck) -> str:
    """It reads the reproducers' requests, which `check_server` saved."""
    known = check.server
    server = replace(known, model=_public(known.model), format=known.format and _public(known.format))
    rows: list[list[str | int | float]] = [
        [line.title, wording.result(line), wording.outcome(line)] for line in check.checks
    ]
    parts = [
        "### `swarm check`",
        bullets([*wording.server_facts(server), *check.notes, *filter(None, [wording.cures(check)])]),
        table(Table(wording.headline(check), ["Check", "Result", "Detail"], rows), len(rows)),
        prose(wording.reach(check)),
        *(part for lines in wording.by_remedy(check) for part in _failure(lines[0], server.model)),
    ]
    return "\n\n".join(parts) + "\n"


def _failure(line: CheckLine, model: str) -> list[str]:
    assert line.remedy and line.reproducer and line.api
    api = APIS[line.api]
    request = parse(Path(line.reproducer, REQUEST_FILE).read_bytes()) | {"model": model}
    headers = "".join(f" -H '{name}: {value}'" for name, value in api.headers(None).items())
    curl = f"""curl -N "$URL/v1{api.route}" -H 'Content-Type: application/json'{headers} -d @{REQUEST_FILE}"""
    return [
        f"**`{line.cause}`**: {prose(f'{CHECK_CAUSES[line.cause].meaning}. {line.remedy.text}')}",
        f"<details><summary>The request of “{line.title}”</summary>",
        fenced(curl, "sh"),
        fenced(json.dumps(request), "json"),
        "</details>",
    ]


def _public(name: str) -> str:
    """A model is often served under the path of its folder."""
    parts = re.split(r"[/\\]+", name.rstrip("/\\"))
    return parts[-1] if len(parts) > 2 or parts[0] in ("", ".", "..", "~") else name
