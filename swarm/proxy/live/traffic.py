"""What the page knows of the traffic: that of this process, and what its folder holds from before."""

import asyncio
import logging
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from pathlib import Path

from swarm.diagnose import Deployment, JudgedAttempt, Verdict, judge_attempt
from swarm.errors import SwarmError
from swarm.formats import Format
from swarm.proxy.live.failure import MOST_FAILURES, Failure, RecentFailures, describe_failure
from swarm.proxy.live.timeline import SPANS, Timeline
from swarm.proxy.router import Router
from swarm.proxy.tally import FailureKind, failure_kind
from swarm.proxy.transfer import LARGE_BYTES
from swarm.proxy.upstream import Upstream
from swarm.record.reader import PastAttempt, read_history
from swarm.record.types import LAB_MODEL_PREFIX
from swarm.repairs.flow import Flow
from swarm.wire.redaction import redact_text

_log = logging.getLogger(__name__)

_READ_BETWEEN_PAUSES = 20


class Traffic:
    """Its memory is bounded, and it writes nothing."""

    def __init__(self, router: Router, page_token: str) -> None:
        self._router, self._secrets = router, (*router.secrets, page_token)
        self.timelines, self.failures = {span: Timeline(*shape) for span, shape in SPANS.items()}, RecentFailures()
        self.started = time.time()
        self.is_scripted = False

    def address_of(self, upstream: Upstream) -> str:
        return redact_text(repr(upstream.endpoint), self._secrets)

    def add(self, flow: Flow) -> None:
        if not self._count(attempts := flow.attempts, flow.model):
            return
        arguments = attempts, flow.model, self._router.upstream_of(flow), flow.secrets
        if len(flow.body) > LARGE_BYTES:
            describing = asyncio.get_running_loop().run_in_executor(None, self._describe, *arguments)
            describing.add_done_callback(lambda done: self.failures.add(done.result()))
        else:
            self.failures.add(self._describe(*arguments))

    async def read_folder(self, folder: Path, format: Format | None) -> None:
        """Take in what was recorded before this start, while the traffic goes on."""
        latest = defaultdict[FailureKind, deque[list[PastAttempt]]](lambda: deque(maxlen=MOST_FAILURES))
        try:
            for number, past in enumerate(self._past_requests(folder)):
                attempts = [JudgedAttempt(each.attempt, judge_attempt(each.attempt, format)) for each in past]
                if kind := self._count(attempts, ""):
                    latest[kind].appendleft(past)
                if number % _READ_BETWEEN_PAUSES == 0:
                    await asyncio.sleep(0)
            if latest and self._router.has_several:
                await self._router.check()
            kinds_in_turn = filter(None, chain.from_iterable(zip_longest(*latest.values())))
            for past in islice(kinds_in_turn, MOST_FAILURES):
                self.failures.add(await asyncio.to_thread(self._describe_past, past, format))
        except (SwarmError, OSError) as error:
            _log.warning("The live page lacks some of the history in %s. %s", folder, error)

    def _past_requests(self, folder: Path) -> Iterator[list[PastAttempt]]:
        """Each first attempt, with the further tries that follow it."""
        longest_span = max(each.seconds * each.length for each in self.timelines.values())
        request: list[PastAttempt] = []
        for past in read_history(folder, since=self.started - longest_span):
            if past.attempt.ended >= self.started:
                continue
            if not past.attempt.asked_by:
                yield from [request] if request else []
                request = [past]
            elif request:
                request.append(past)
        yield from [request] if request else []

    def _count(self, attempts: list[JudgedAttempt], model: str) -> FailureKind | None:
        for timeline in self.timelines.values():
            timeline.add(attempts)
        reply = attempts[0].attempt.reply
        # Any client can ask for the lab's model. Only the lab answers to that name.
        if reply.status == 200 and (reply.model or model).startswith(LAB_MODEL_PREFIX):
            self.is_scripted = True
        return failure_kind(attempts[0])

    def _describe(
        self, attempts: list[JudgedAttempt], model: str, upstream: Upstream, secrets: tuple[str, ...] = ()
    ) -> Failure:
        engine = upstream.identity.source.engine if upstream.identity.version else attempts[0].engine()
        deployment = Deployment(engine=engine, endpoint=self.address_of(upstream), proxy_cures=True)
        return describe_failure(attempts, model, deployment, (*self._secrets, *secrets))

    def _describe_past(self, past: list[PastAttempt], format: Format | None) -> Failure:
        model = past[0].attempt.reply.model or ""
        upstream = self._router.serving(model) or self._router.upstreams[0]
        return self._describe([_loaded(each, format) for each in past], model, upstream)


def _loaded(past: PastAttempt, format: Format | None) -> JudgedAttempt:
    """With its bodies, if they were kept. The verdict stays the one that was counted."""
    counted = judge_attempt(past.attempt, format)
    if not (whole := past.load and past.load()):
        return JudgedAttempt(past.attempt, counted)
    verdict = judge_attempt(whole, format)
    is_same = (verdict.symptom, verdict.cause) == (counted.symptom, counted.cause)
    return JudgedAttempt(whole, verdict if is_same else Verdict(counted.symptom, counted.cause))
