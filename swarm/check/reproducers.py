"""Save a failing request so that curl can send it again.

A failed line's folder holds `request.json`, the reply, `repro.sh`, and `reply.md`, which shows what the model generated
beside what arrived. Where the failure is a difference between two requests, the other one is in `control/`.
"""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from swarm.check.probe import SentProbe
from swarm.importers.capture import REQUEST_FILE
from swarm.isolate.handover import SCRIPT_FILE, Reproduction, repro_script
from swarm.isolate.request import RawRequest
from swarm.record.private import private_folder, write_private
from swarm.render.attempt import as_markdown
from swarm.wire.documents import parse
from swarm.wire.redaction import redact_exchange, redact_text

CONTROL_FOLDER = "control"
# A fault that needs the model's help does not show every time.
_TIMES = 12


def save_reproducer(folder: Path, shown_by: Sequence[SentProbe], at_once: int, secrets: tuple[str, ...]) -> None:
    """The folder is a capture, which `inspect` and `isolate` read. A request to compare it with goes in a subfolder."""
    private_folder(folder.parent)
    for place, sent in zip((folder, folder / CONTROL_FOLDER), shown_by, strict=False):
        request = RawRequest(sent.api.name, parse(sent.exchange.request))
        case = Reproduction(request=request, example=sent.judged, times=_TIMES, at_once=at_once, lab=None)
        exchange, _ = redact_exchange(sent.exchange, sent.reply, secrets)
        # Nothing is cut short, since half a key would not be recognised.
        panels = "\n\n".join(as_markdown(sent.judged.attempt, sys.maxsize))
        private_folder(place)
        write_private(place / REQUEST_FILE, json.dumps(request.body, indent=2) + "\n")
        write_private(place / ("response.sse" if sent.reply.streamed else "response.json"), exchange.response)
        write_private(place / "reply.md", redact_text(panels, secrets, is_error=bool(sent.reply.error)) + "\n")
        write_private(place / SCRIPT_FILE, repro_script(case))
        (place / SCRIPT_FILE).chmod(0o700)
