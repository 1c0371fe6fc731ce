import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarm.lab.scoring import ScoredReply

END, FILLER, CLOSE = 0, 1, 2
HEALTHY, STOP = [10, 11, CLOSE, 12, 13, 14, END], [10, 11, CLOSE, END]


def greedy(replies, forbidden=lambda chosen: ()):
    """What a sampler at temperature 0 makes of them."""
    ended, chosen = [], []
    reply = ScoredReply(replies, FILLER, CLOSE, ended.append)
    while not ended:
        scores = {token: score for token, score in reply.scores().items() if token not in forbidden(chosen)}
        chosen.append(max(scores, key=scores.get))
        reply.accept(chosen[-1])
    assert ended == [chosen]
    return chosen


@given(st.floats(0.001, 0.999))
def test_a_reply_is_drawn_with_its_chance(rate):
    reply, logprob = ScoredReply([(HEALTHY, 1 - rate), (STOP, rate)], FILLER, CLOSE, list), 0
    for token in STOP:
        logprob += reply.scores()[token]
        reply.accept(token)
    assert math.exp(logprob) == pytest.approx(rate)


def test_a_certain_stop_that_is_forbidden_gives_way_to_the_answer():
    replies = [(HEALTHY, 0), (STOP, 1)]
    assert greedy(replies) == STOP
    assert greedy(replies, lambda chosen: [END] * (chosen[-1:] == [CLOSE])) == HEALTHY


def test_a_forbidden_word_is_left_out_and_a_forbidden_end_is_padded():
    assert greedy([(HEALTHY, 1)], lambda chosen: [13]) == [10, 11, CLOSE, 12, 14, END]
    assert greedy([(STOP, 1)], lambda chosen: [END] * (len(chosen) < 5)) == [10, 11, CLOSE, FILLER, FILLER, END]


def test_a_forced_close_skips_the_rest_of_the_thinking_and_a_stray_token_skips_nothing():
    reply = ScoredReply([([*range(20, 40), CLOSE, 12, END], 1)], FILLER, CLOSE, list)
    for token, wanted in [(99, 20), (CLOSE, 12)]:
        reply.accept(token)
        scores = reply.scores()
        assert max(scores, key=scores.get) == wanted
