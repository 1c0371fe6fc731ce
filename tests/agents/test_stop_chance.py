import math

import pytest

from swarm.agents.stop_chance import stop_chance
from swarm.formats import FORMATS
from swarm.wire import Endpoint
from swarm.wire.client import Client
from tests.support.server import MODEL, json_answer

CLOSE, END, LINE, BLANK_LINE = 1, 2, 3, 4


@pytest.mark.parametrize("blank_line", [[BLANK_LINE], [LINE, LINE]])
async def test_a_stop_after_a_blank_line_counts_however_that_is_tokenised(server, blank_line):
    """SmolLM3 nearly always writes one after its thinking, so a stop at once is the smallest part of its chance."""
    tokens = {"<|im_end|>": [END], "\n": [LINE], "\n\n": blank_line}
    chances = {(END,): 0.01, (LINE,): 0.5, (BLANK_LINE,): 0.25, (LINE, LINE): 0.5}
    chances |= {(LINE, END): 0.04, (*blank_line, END): 0.4}

    def respond(body):
        chance = chances[(*body["prompt"][1:], *body["allowed_token_ids"])]
        return json_answer({"choices": [{"logprobs": {"token_logprobs": [math.log(chance)]}}]})

    server.respond, server.routes["/tokenize"] = respond, lambda body: json_answer({"tokens": tokens[body["prompt"]]})
    async with Client(Endpoint(server.url, None)) as client:
        assert await stop_chance(client, MODEL, FORMATS["qwen3"], [CLOSE]) == pytest.approx(0.01 + 0.02 + 0.1)
