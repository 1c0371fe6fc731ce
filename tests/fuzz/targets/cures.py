"""What must hold of the proxy's cures, for any request and any reply. They run here without sockets."""

import asyncio

from swarm.diagnose import judge
from swarm.diagnose.calls import same_calls
from swarm.diagnose.schema import fits
from swarm.proxy.gate import ClientStream, Gate
from swarm.repairs import REPAIRS, ladder
from swarm.repairs.flow import Flow, ServerFacts, Try
from swarm.repairs.rescue import differs_from_its_tokens
from swarm.repairs.settings import ProxySettings
from swarm.session.examiner import Examiner, new_attempt
from swarm.session.model_format import ModelFormats
from swarm.wire import Endpoint, Exchange, assemble, parse_arguments
from swarm.wire.client import Client
from swarm.wire.documents import encode, parse
from swarm.wire.sse import EventSplitter

_SETTINGS = ProxySettings(continues=False, recover_tries=1)
_STEPS = [repair for repair in REPAIRS if repair.is_on(_SETTINGS)]


class _KnownFormats(ModelFormats):
    """There is no server to learn from."""

    def ask(self, model, source):
        pass


class _SameReply:
    """A carrier whose server gives one reply to every request."""

    def __init__(self, flow, body, generated, rng):
        self.flow, self.body, self.generated, self.rng = flow, body, generated, rng
        self.stream, self.gates, self.delivered = ClientStream(flow), {}, b""

    async def send(self, request, asked_by):
        exchange = Exchange(api=self.flow.api.name, request=encode(request), response=self.body, status=200)
        attempt = new_attempt(exchange)
        attempt.generated, attempt.asked_by = self.generated, asked_by
        sent = Try(attempt=attempt, exchange=exchange, answer=attempt.reply)
        if attempt.reply.streamed:
            self.gates[sent] = gate = Gate(self.stream)
            splitter, at = EventSplitter(), 0
            while at < len(self.body):
                start, at = at, at + self.rng.choice((7, 150, 4000))
                self.delivered += gate.feed(splitter.feed(self.body[start:at]))
            self.delivered += gate.feed([bytes(splitter.pending)], is_torn=True) if splitter.pending else b""
            sent.passed_text, sent.passed_calls = gate.screen.text.is_begun, gate.passed_calls
        self.flow.tries.append(sent)
        return sent


def check_cures(api, request, body, generated, rng):
    request = encode(parse(request) | {"store": False, "stream": True})
    examiner = Examiner(Client(Endpoint("http://127.0.0.1", None)))
    flow = Flow(
        route=api, body=request, settings=_SETTINGS, server=ServerFacts(formats=_KnownFormats()), examiner=examiner
    )
    ladder.mend_request(flow, [step for step in _STEPS if step.name != "rescue"])
    flow.steps |= (
        {"rescue"} if not assemble(Exchange(api=api.name, request=b"", response=body, status=200)).token_ids else set()
    )
    if not ladder.acts_on_replies(flow):
        return
    carrier = _SameReply(flow, body, generated, rng)

    async def climbed():
        await carrier.send(flow.request, "")
        return await ladder.climb(flow, carrier)

    delivered, first = asyncio.run(climbed()), flow.tries[0]
    reply = first.attempt.reply
    if gate := carrier.gates.get(delivered):
        carrier.delivered += gate.finish(delivered, 0, b"")
    elif delivered.is_mended and api.is_whole(document := parse(body)):
        carrier.delivered = encode(api.with_answer(document, reply, delivered.answer))
    else:
        carrier.delivered = body
    if first.verdict.symptom == "ok" and not first.repairs and not differs_from_its_tokens(flow, first):
        assert (carrier.delivered, len(flow.tries)) == (body, 1)
    got = assemble(Exchange(api=api.name, request=request, response=carrier.delivered, status=200))
    judge(got, terms=flow.terms)
    for call in delivered.answer.calls:
        if not any(same_calls([call], [own]) for own in reply.calls) and not reply.other_accounts:
            schema = next(flow.terms.tools[name] for name in call.names if name in flow.terms.tools)
            assert "arguments" in delivered.repairs or fits(parse_arguments(call.arguments), schema)
