"""Soak `swarm proxy` with faults, hang-ups and kills: python -m benchmarks.soak [--requests 100000]

A scripted server answers small requests on all three APIs, streamed and not. The proxy runs with its cures and a
recording. It is stopped four times in the first fifth, by SIGKILL and SIGTERM in turn, and its memory is measured
over the rest. At the end, each request's record is held against what its client got and what the server was sent.
"""

import asyncio
import json
import logging
import random
import re
import signal
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import aiohttp
import click
import psutil

from swarm import eventloop
from swarm.record.reader import read_history
from swarm.wire import Exchange, assemble
from tests.proxy.operating import counts_by, proxy_process, state_of
from tests.support.bad_replies import ARGUMENTS, BAD, SOUND, THOUGHT
from tests.support.model_turns import APIS, ROUTES, Turn, request_for
from tests.support.server import MODEL, Answer, ScriptedServer, chat_answer, error_answer

CLIENTS = 32
MOST_GROWTH = 1.1
# A killed proxy loses the requests that it had not yet written.
SECONDS_LOST_TO_A_KILL = 2
KINDS = {"healthy": 70, "fault": 18, "dropped call": 3, "incurable": 2, "refused": 2, "hang-up": 5}
FAULTS = [case.turn for case in BAD.values() if not case.asked and case.turn.finish != "length"]
DROPPED_CALL = (
    f"{THOUGHT}</think><|tool_calls_section_begin|><|tool_call_begin|>functions_read_file_0"
    f"<|tool_call_argument_begin|>{json.dumps(ARGUMENTS)}<|tool_call_end|><|tool_calls_section_end|><|im_end|>"
)
NUMBER = re.compile(r"Task (\d+)\.")


@dataclass
class Request:
    kind: str
    api: str
    stream: bool
    fault: Turn
    server_saw: int = 0
    client_got: str = ""
    """`the call`, `a failure`, or nothing."""
    ended: float = 0.0
    met_a_kill: bool = False


def planned(count):
    chance = random.Random(0)
    for kind in chance.choices(list(KINDS), KINDS.values(), k=count):
        api, stream = ("chat", True) if kind == "dropped call" else (chance.choice(APIS), chance.random() < 0.7)
        yield Request(kind, api, stream, chance.choice(FAULTS))


def respond(requests, api, body):
    request = requests[int(NUMBER.search(json.dumps(body))[1])]
    request.server_saw += 1
    if request.kind == "refused":
        return error_answer(404, "No such model.")
    if request.kind == "dropped call":
        return chat_answer(THOUGHT, raw=DROPPED_CALL)
    turn = {"incurable": Turn(THOUGHT), "fault": request.fault if request.server_saw == 1 else SOUND}
    answer = turn.get(request.kind, SOUND).answer(api, body.get("stream"))
    if request.kind == "hang-up":
        return Answer(answer.chunks[:3] if request.stream else [], headers=answer.headers, ending="stall")
    return Answer([b"".join(answer.chunks)], headers=answer.headers, ending=answer.ending)


class Soak:
    def __init__(self, requests, upstream, folder, stack):
        self.requests, self._stack = requests, stack
        self._flags = ("--upstream", upstream, "--out", folder)
        self.memory, self._running, self._done = [], set(), 0
        self._is_up = asyncio.Event()

    async def run(self):
        await self._start()
        async with aiohttp.ClientSession() as self._http:
            numbers = iter(range(len(self.requests)))
            await asyncio.gather(self._watch(), *(self._client(numbers) for _ in range(CLIENTS)))
            await asyncio.sleep(SECONDS_LOST_TO_A_KILL)
            self.page = await state_of(self._http, self._proxy, span="day")
            self.metrics = await counts_by(self._http, self._proxy, "delivered", "outcome")
        self._proxy.stop()

    async def _start(self):
        self.last_start = time.time()
        self._proxy = await asyncio.to_thread(self._stack.enter_context, proxy_process(*self._flags))
        self._is_up.set()

    async def _watch(self):
        for twentieth in range(1, 21):
            while self._done < len(self.requests) * twentieth // 20:
                await asyncio.sleep(0.05)
            self.memory.append(psutil.Process(self._proxy.process.pid).memory_info().rss / 2**20)
            click.echo(f"{self._done:>9,} requests, {self.memory[-1]:.0f} MB", err=True)
            if twentieth <= 4:
                await self._restart(signal.SIGKILL if twentieth % 2 else signal.SIGTERM)

    async def _restart(self, how):
        self._is_up.clear()
        self._proxy.process.send_signal(how)
        if how == signal.SIGKILL:
            since = time.time() - SECONDS_LOST_TO_A_KILL
            for number, request in enumerate(self.requests):
                request.met_a_kill |= number in self._running or request.ended > since
        await asyncio.to_thread(self._proxy.process.wait)
        assert "Traceback" not in self._proxy.output, self._proxy.output
        await self._start()

    async def _client(self, numbers):
        for number in numbers:
            request = self.requests[number]
            while not request.ended:
                await self._is_up.wait()
                self._running.add(number)
                try:
                    await self._send(number, request)
                except aiohttp.ClientError:
                    # A request that never got to the server is sent again, as a load balancer would.
                    request.client_got = "a failure" if request.server_saw else ""
                self._running.discard(number)
                request.ended = time.time() if request.server_saw else 0
            self._done += 1

    async def _send(self, number, request):
        body = request_for(request.api, f"Task {number}.", stream=request.stream)
        body |= {"model": MODEL} if request.kind == "dropped call" else {}
        url = self._proxy.url.removesuffix("/v1") + ROUTES[request.api]
        reading = asyncio.create_task(self._read(url, body, request.api))
        if request.kind == "hang-up":
            while not (request.server_saw or reading.done()):
                await asyncio.sleep(0.01)
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)
            return
        reply = await reading
        calls = [(call.name, call.arguments) for call in reply.calls]
        is_right = len(calls) == 1 and calls[0][0] == "read_file" and json.loads(calls[0][1]) == ARGUMENTS
        request.client_got = "the call" if is_right and not reply.cut else "a failure"

    async def _read(self, url, body, api):
        async with self._http.post(url, json=body) as response:
            return assemble(Exchange(api=api, request=b"", response=await response.read(), status=response.status))


def problems_in(soak, folder):
    """Counts what is wrong, and says what it found."""
    problems, firsts, hidden_tries = Counter(), {}, 0
    for past in read_history(folder):
        if past.attempt.asked_by:
            hidden_tries += 1
            continue
        number = int(NUMBER.search(past.load().exchange().request.decode())[1])
        if number in firsts and not soak.requests[number].met_a_kill:
            problems["recorded twice"] += 1
        firsts[number] = past.attempt
    lost = 0
    for number, request in enumerate(soak.requests):
        if (first := firsts.get(number)) is None and request.met_a_kill:
            lost += 1
        elif fault := _fault_of(request, first):
            problems[f"{fault}: {request.kind}, {request.api}, stream={request.stream}"] += 1
    since_start = len([first for first in firsts.values() if first.started >= soak.last_start])
    for what, found, wanted in (
        ("the page's requests", soak.page["total"]["requests"], len(firsts)),
        ("the last proxy's metrics", sum(soak.metrics.values()), since_start),
    ):
        if found != wanted:
            problems[f"{what} are {found:,.0f}, and the folder has {wanted:,}"] += 1
    click.echo(soak.page["first_line"])
    click.echo(
        f"{len(firsts):,} requests are recorded, with {hidden_tries:,} further tries. Kills lost {lost} records."
    )
    return problems


def _fault_of(request, first):
    if first is None:
        return "not recorded"
    if request.met_a_kill:
        return None
    wanted = {"hang-up": "", "incurable": "a failure", "refused": "a failure"}.get(request.kind, "the call")
    if request.client_got != wanted:
        return f"the client got {request.client_got}"
    if (first.delivery.symptom != "ok") != (wanted == "a failure"):
        return f"recorded as delivered {first.delivery.symptom}"
    if request.server_saw != 1 + first.delivery.tries or (request.kind == "healthy" and request.server_saw > 1):
        return f"sent {request.server_saw} times"
    return None


@click.command(help=__doc__)
@click.option("--requests", "count", type=click.IntRange(1000), default=100_000, show_default=True)
def main(count):
    # The scripted server would log each hang-up.
    logging.getLogger("aiohttp.server").disabled = True
    requests, server = list(planned(count)), ScriptedServer()
    server.routes |= {route: partial(respond, requests, api) for api, route in ROUTES.items()}
    server.routes["/v1/models"] = lambda body: error_answer(404, "This server has no list.")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        stack.callback(server.stop)
        eventloop.run((soak := Soak(requests, server.url, folder, stack)).run())
        problems = problems_in(soak, Path(folder))
    halfway, end = soak.memory[9], soak.memory[-1]
    click.echo(f"Memory: {halfway:.0f} MB halfway, and {end:.0f} MB at the end.")
    if end > halfway * MOST_GROWTH:
        problems["memory grows"] += 1
    for problem, times in problems.most_common():
        click.echo(f"{times:>7,}  {problem}")
    raise SystemExit(1 if problems else 0)


if __name__ == "__main__":
    main()
