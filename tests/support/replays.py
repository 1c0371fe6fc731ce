"""Requests to isolate, and a server that is only a function, for tests of `swarm isolate`."""

import random

from swarm import Endpoint, Target
from swarm.diagnose import JudgedAttempt, Verdict
from swarm.isolate.isolation import IsolateSettings, Job, isolate
from swarm.isolate.request import RawRequest
from swarm.isolate.sources import Source
from swarm.isolate.trials import Trials
from swarm.record import Attempt
from swarm.wire import Reply
from tests.support.server import MODEL

OK = JudgedAttempt(Attempt(reply=Reply()), Verdict("ok", "none"))
STOP = JudgedAttempt(Attempt(reply=Reply()), Verdict("think_only", "eos_after_think"))
BAD_ID = JudgedAttempt(Attempt(reply=Reply()), Verdict("think_only", "bad_call_id"))
OUTAGE = JudgedAttempt(Attempt(reply=Reply(status=503)), Verdict("http_error", "transport", "HTTP 503"))
REFUSED = JudgedAttempt(Attempt(reply=Reply(status=400)), Verdict("http_error", "request_refused", "HTTP 400"))


class Simulation:
    """`answer` is a function from an arm and a uniform draw to a sample."""

    def __init__(self, answer, seed):
        self.answer, self.rng, self.seen = answer, random.Random(seed), []

    def width(self, arm):
        return 4 if arm.loaded else 1

    async def sample(self, arms):
        self.seen += arms
        return [self.answer(arm, self.rng.random()) for arm in arms]


def simulated(answer, seed=0, budget=200):
    return Trials(Simulation(answer, seed), budget, random.Random(-seed))


def step(number, call_id="functions_Read_{}", result="pass"):
    function = {"name": "Read", "arguments": f'{{"path": "{number}.py"}}'}
    call = {"id": call_id.format(number), "type": "function", "function": function}
    return [
        {"role": "assistant", "reasoning": "Next.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": result},
    ]


def agent_request(steps=2, call_id="functions_Read_{}", **fields):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Review it."}]
    messages += [message for number in range(steps) for message in step(number, call_id)]
    tools = [{"type": "function", "function": {"name": name}} for name in ("Read", "Grep", "Write")]
    return RawRequest("chat", {"model": MODEL, "messages": messages, "tools": tools, "stream": True} | fields)


async def isolated(url, out, request=None, model=None, tell=str, **settings):
    """Run an isolation in this process, by default with no load and no shrinking."""
    job = Job(
        source=Source([request or agent_request()]),
        target=Target(Endpoint(url, None), model),
        out=out,
        tell=tell,
        settings=IsolateSettings(**{"load": 0, "shrink_budget": 0} | settings),
    )
    return (await isolate(job))[0]
