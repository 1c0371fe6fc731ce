"""Save a failing request so that curl can send it again.

A failed line's folder holds `request.json`, the reply and `repro.sh`. Where the failure is a difference between two
requests, the other one is in `control/`.
"""

import json
from collections.abc import Sequence
from pathlib import Path

from swarm.check.probe import SentProbe
from swarm.isolate.handover import SCRIPT_FILE, Reproduction, repro_script
from swarm.isolate.request import RawRequest
from swarm.record.capture import REQUEST_FILE
from swarm.wire.documents import parse

CONTROL_FOLDER = "control"
# A fault that needs the model's help does not show every time.
_TIMES = 12


def save_reproducer(folder: Path, shown_by: Sequence[SentProbe], at_once: int) -> None:
    """The folder is a capture, which `inspect` and `isolate` read. A request to compare it with goes in a subfolder."""
    for place, sent in zip((folder, folder / CONTROL_FOLDER), shown_by, strict=False):
        request = RawRequest(sent.api.name, parse(sent.exchange.request))
        case = Reproduction(request=request, example=sent.judged, times=_TIMES, at_once=at_once, lab=None)
        place.mkdir(parents=True)
        (place / REQUEST_FILE).write_text(json.dumps(request.body, indent=2) + "\n", encoding="utf-8")
        (place / ("response.sse" if sent.reply.streamed else "response.json")).write_bytes(sent.exchange.response)
        (place / SCRIPT_FILE).write_text(repro_script(case), encoding="utf-8", newline="\n")
        (place / SCRIPT_FILE).chmod(0o755)
