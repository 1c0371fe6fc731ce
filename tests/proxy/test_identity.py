"""The proxy asks for raw tokens as the server's engine wants, once it knows which that is."""

import asyncio

import pytest

from swarm.repairs.settings import NO_REPAIRS
from swarm.wire.documents import json_object
from swarm.wire.token_sources import TOKEN_SOURCES, TokenSource
from tests.support.server import MODEL, Answer, error_answer, json_answer

REQUEST = {"model": MODEL, "messages": [{"role": "user", "content": "Look."}], "stream": True}


class ToyTokens(TokenSource):
    engine = "Toy"

    async def version(self):
        return json_object(await self.client.fetch("/toy")).get("release")

    @classmethod
    def asking(cls, api):
        return {"toy_tokens": True}

    async def decode(self, token_ids, model):
        return None


@pytest.fixture(autouse=True)
def toy(server):
    del server.routes["/version"]
    server.routes["/toy"] = lambda body: json_answer({"release": "1.0"})
    TOKEN_SOURCES.append(ToyTokens)
    yield
    TOKEN_SOURCES.remove(ToyTokens)


async def until_asked_as_toy(server, send):
    async with asyncio.timeout(10):
        while "toy_tokens" not in server.bodies[-1]:
            await send(REQUEST)


async def test_a_server_that_was_loading_is_identified_later(server, proxied, tmp_path):
    models, server.routes["/v1/models"] = server.routes["/v1/models"], lambda body: error_answer(503, "Loading")
    async with proxied(None, tmp_path) as (_, send):
        await send(REQUEST)
        assert "return_token_ids" in server.bodies[-1]
        server.routes["/v1/models"] = models
        await until_asked_as_toy(server, send)
    assert "return_token_ids" not in server.bodies[-1]


async def test_a_request_does_not_wait_for_a_server_that_is_slow_to_say_what_it_is(server, proxied, tmp_path):
    told = []

    async def late(body):
        while not server.requests:
            await asyncio.sleep(0.01)
        told.append(True)
        return json_answer({"release": "1.0"})

    server.routes["/toy"] = late
    async with proxied(None, tmp_path) as (_, send):
        assert (await send(REQUEST)).status == 200
        await until_asked_as_toy(server, send)
    assert told == [True]


async def test_a_proxy_that_needs_no_tokens_does_not_ask(server, proxied):
    asked = []
    server.routes["/v1/models"] = lambda body: asked.append(True) or Answer()
    async with proxied(NO_REPAIRS) as (_, send):
        await send(REQUEST)
    assert not asked
