"""From grades to the lines of the result, each failure with its remedy and its reproducer.

A failed line's folder holds `request.json`, the reply, `repro.sh`, and `reply.md`, which shows what the model generated
beside what arrived. Where the failure is a difference between two requests, the other one is in `control/`.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from swarm.check.probe import Grade, SentProbe
from swarm.check.result import BURST_SIZE, CHECK_CAUSES, LINES, CheckLine
from swarm.diagnose import CAUSES, Culprit, Deployment, Remedy, remedy_for
from swarm.diagnose.remedies import filled_in
from swarm.diagnose.vocabulary import ISOLATE_COMMAND
from swarm.engines.parser_advice import ParserAdvice
from swarm.importers.capture import REQUEST_FILE
from swarm.isolate.handover import Reproduction, write_reproduction
from swarm.isolate.request import RawRequest
from swarm.record.private import private_folder, write_private
from swarm.render.attempt import as_markdown
from swarm.wire import Endpoint
from swarm.wire.documents import parse
from swarm.wire.redaction import redact_exchange, redact_text

# A fault that needs the model's help does not show every time.
_TIMES = 12
_ORDINARY_LINES = ("answer", "call", "two_calls", "long_arguments", "non_ascii_arguments", "native_ids")
_MAY_PROVOKE = Remedy("No ordinary history failed, so this one may provoke the stop.", (ISOLATE_COMMAND,))


@dataclass(frozen=True)
class Findings:
    """The grade of each line, and what is known of the server."""

    grades: dict[str, Grade]
    endpoint: Endpoint
    engine: str | None
    advice: ParserAdvice | None

    def line(self, name: str, out: Path) -> CheckLine:
        """A failed line gets a remedy, and a reproducer in `out`."""
        found, secrets = self.grades[name], self.endpoint.secrets
        line = CheckLine(
            name=name,
            result=found.result,
            cause=found.cause,
            title=LINES[name].title,
            detail=found.detail,
            evidence=redact_text(found.evidence, secrets, is_error=True),
            warning=found.warning,
            proxy_would_cure=found.curable,
        )
        if found.result == "fail":
            _save_reproducer(out / name, found.shown_by, BURST_SIZE if name == "burst" else 1, secrets)
            line.api, line.reproducer = found.shown_by[0].api.name, str(out / name)
            line.remedy = self._remedy(name, out / name / REQUEST_FILE)
        return line

    def _remedy(self, name: str, request: Path) -> Remedy:
        cause, if_provoked = self.grades[name].cause, LINES[name].if_provoked
        deployment = Deployment(engine=self.engine, endpoint=str(self.endpoint), record=str(request))
        # `proxy_cures` keeps the proxy out of a remedy, which is also right where it would not help.
        deployment = replace(deployment, proxy_cures=not self.grades[name].curable)
        if self.advice and may_be_parsers(cause):
            # The exact flags take the place of the engine's general advice.
            return _usual_remedy(cause, replace(deployment, engine=None)) + Remedy(self.advice.text)
        is_stop = CHECK_CAUSES[cause].culprit in (Culprit.MODEL, Culprit.UNPROVEN)
        if is_stop and if_provoked and all(self.grades[each].result != "fail" for each in _ORDINARY_LINES):
            return filled_in(if_provoked + _MAY_PROVOKE, deployment)
        return _usual_remedy(cause, deployment)


def _usual_remedy(cause: str, deployment: Deployment) -> Remedy:
    return remedy_for(cause, deployment) if cause in CAUSES else filled_in(CHECK_CAUSES[cause].remedy, deployment)


def may_be_parsers(cause: str) -> bool:
    return CHECK_CAUSES[cause].culprit in (Culprit.PARSER, Culprit.UNPROVEN)


def _save_reproducer(folder: Path, shown_by: Sequence[SentProbe], at_once: int, secrets: tuple[str, ...]) -> None:
    """The folder is a capture, which `inspect` and `isolate` read."""
    private_folder(folder.parent)
    for place, sent in zip((folder, folder / "control"), shown_by, strict=False):
        request = RawRequest(sent.api.name, parse(sent.exchange.request))
        case = Reproduction(request=request, example=sent.judged, times=_TIMES, at_once=at_once, lab=None)
        exchange, _ = redact_exchange(sent.exchange, sent.reply, secrets)
        # Nothing is cut short, since half a key would not be recognised.
        panels = "\n\n".join(as_markdown(sent.judged.attempt, sys.maxsize))
        write_reproduction(private_folder(place), case)
        write_private(place / ("response.sse" if sent.reply.streamed else "response.json"), exchange.response)
        write_private(place / "reply.md", redact_text(panels, secrets, is_error=bool(sent.reply.error)) + "\n")
