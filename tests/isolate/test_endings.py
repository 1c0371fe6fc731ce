"""Short samples of what follows the thinking prove a rare fault, and mislead no verdict."""

import json
import random
import re
from collections import Counter

import pytest

from swarm.isolate.endings import ENDINGS
from swarm.isolate.handover import evidence
from swarm.isolate.reproduce import reproduce
from swarm.isolate.search import Candidate, Search
from swarm.isolate.trials import ReplayArm, Tally
from tests.support import replays
from tests.support.replays import OK, STOP, agent_request, simulated
from tests.support.server import MODEL, Answer, chat_events, event, json_answer

END = "§"
VARIANTS = ("ids", "failed", "inline", "removed")


async def named(seed, whole, endings, budget=200):
    """`whole` is each variant's failure rate, and `endings` draws that of one thinking's endings."""
    rng = random.Random(f"endings {seed}")
    trials = simulated(lambda arm, luck: STOP if luck < whole(arm.request.body.get("user")) else OK, seed, budget)
    baseline = await reproduce(trials, [agent_request()], with_load=False)
    if baseline is None:
        return None, trials

    async def sample_endings(request, reply):
        rate = endings(request.body.get("user"), rng)
        return None if rate is None else Tally(sum(rng.random() < rate for _ in range(ENDINGS)), ENDINGS)

    trials.sample_endings = sample_endings
    arms = [ReplayArm(name, agent_request(user=name), with_placebos=True) for name in VARIANTS]
    test = await Search(trials, baseline, [Candidate(arm, 0.3) for arm in arms]).find_cure()
    return test and test.variant, trials


async def answers(whole, endings, runs=40):
    return Counter([(await named(seed, whole, endings))[0] for seed in range(runs)])


async def test_a_cause_at_10_percent_is_named_among_equal_suspects():
    def rate(name, rng=None):
        return 0 if name == "inline" else 0.1

    assert await answers(rate, rate) == {"inline": 40}


async def test_endings_that_fail_together_raise_no_false_alarm():
    found = await answers(lambda name: 0.1, lambda name, rng: 0.5 * (rng.random() < 0.2), runs=100)
    assert found[None] >= 95


async def test_a_variant_that_moves_the_fault_out_of_the_endings_is_not_named():
    found = await answers(lambda name: 0.1, lambda name, rng: 0 if name == "ids" else 0.1, runs=100)
    assert found[None] >= 95


async def test_a_variant_that_gives_no_endings_wins_nothing_by_that():
    found = await answers(lambda name: 0.1, lambda name, rng: None if name == "ids" else 0.1)
    assert found[None] >= 38


@pytest.mark.parametrize("budget", [20, 21, 45])
async def test_a_request_for_endings_costs_one_of_the_budget(budget):
    _, trials = await named(0, lambda name: 0.3, lambda name, rng: 0.3, budget)
    requests = len(trials.sampler.seen) + sum(tally.replies for tally in trials.endings.values()) // ENDINGS
    assert len(trials.sampler.seen) < requests == trials.spent <= budget


def stop_on_reasoning(server, *, thinking_decides=False, obeys_n=True):
    """Replayed reasoning makes every fifth reply stop. The first two stop too, so it surely fails without load."""
    seen = Counter()

    def respond(body):
        prompt = "".join(map(chr, body["prompt"])) if "prompt" in body else f"{json.dumps(body['messages'])}<think>"

        def stops():
            kind = (re.sub(r"Reference \d+", "Reference", prompt), body.get("stream"))
            seen[kind] += 1
            return "Next." in prompt and (seen[kind] % 5 == 0 or seen.total() <= 2)

        if "n" in body:
            assert prompt.endswith("<think>Hm.</think>")
            texts = ["" if stops() and not thinking_decides else "Done." for _ in range(body["n"] if obeys_n else 1)]
            return json_answer({"choices": [{"text": text, "finish_reason": "stop"} for text in texts]})
        if "prompt" in body:
            return json_answer(
                {"choices": [{"text": "Hm.</think>" + "Done." * (not stops()), "finish_reason": "stop"}]}
            )
        events = chat_events("Hm.", raw="Hm.</think>" + END) if stops() else chat_events("Hm.", "Done.")
        return Answer([event({"model": MODEL, "choices": [], "prompt_token_ids": list(map(ord, prompt))}), *events])

    server.respond = respond
    server.routes["/tokenize"] = lambda body: json_answer({"tokens": list(map(ord, body["prompt"]))})
    server.routes["/detokenize"] = lambda body: json_answer(
        {"prompt": "".join(map(chr, body["tokens"])).replace(END, "<|im_end|>")}
    )


async def test_the_result_keeps_endings_apart_from_whole_replies(server, tmp_path):
    stop_on_reasoning(server)
    result = await replays.isolated(server.url, tmp_path, load=1, cure_budget=0)
    test, cure = result.confirmation, next(row for row in result.variants if row.status == "cures")
    assert (cure.name, cure.failures, cure.endings.failures) == ("reasoning-removed", 0, 0)
    assert cure.replies > test.pairs == 6, "whole replies check the variant afterwards"
    assert test.baseline_endings.samples == test.cure_endings.samples == 6 * ENDINGS
    assert f"their endings in {test.baseline_endings.failures} of 192 and 0 of 192 samples" in evidence(result)[0]
    assert result.requests.replays + result.requests.probes + result.requests.background >= len(server.requests)


@pytest.mark.parametrize(
    ("server_kind", "load", "most_asked"), [({}, 0, 0), ({"thinking_decides": True}, 1, 1), ({"obeys_n": False}, 1, 1)]
)
async def test_whole_replies_give_the_proof_where_endings_cannot(server, tmp_path, server_kind, load, most_asked):
    stop_on_reasoning(server, **server_kind)
    result = await replays.isolated(server.url, tmp_path, load=load, cure_budget=0, budget=300)
    assert (result.conclusion.cure, result.confirmation.cure_endings) == ("reasoning-removed", None)
    assert sum("n" in body for body in server.bodies) == most_asked
