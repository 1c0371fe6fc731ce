"""Billed tokens that a reply does not show, estimated without a tokenizer.

On 1,000 passages each of English, Python, JSON and Chinese, the true count over the estimate had a median of 0.62 to
0.93 and a 99th percentile of at most 1.15, with the vocabularies of Kimi K2.6 and Mistral's Tekken. None of the 8,000
raised a false alarm. A short call that is lost after long thinking goes unmentioned, unless the server counts reasoning
tokens apart.
"""

import re

from swarm.wire import Reply

ESTIMATE_ERROR = 0.25
"""The share by which a text's tokens may exceed the estimate. `benchmarks/token_estimate.py` measures it."""
# The markers around the thinking and the end token, and those around each call, are billed and never shown.
_TURN_FRAMING = 6
_CALL_FRAMING = 30

# Each match is about one token in today's vocabularies. Some of them spell a number digit by digit.
_PIECE = re.compile(r" ?(?:[A-Z]?[a-z]{1,7}|[A-Z]{1,3}|[!-/:-@\[-`{-~]{1,2}\n*)|\s{1,16}|.", re.DOTALL)


def estimate_tokens(text: str) -> int:
    return _PIECE.subn("", text)[1]


def unaccounted_tokens(reply: Reply) -> int | None:
    """None unless more are missing than the estimate's error and the reply's own markers can explain."""
    if (billed := reply.usage.completion_tokens) is None:
        return None
    counted = reply.usage.reasoning_tokens or 0
    shown = [reply.text, *(call.name + call.arguments for call in reply.calls), "" if counted else reply.reasoning]
    estimate = sum(map(estimate_tokens, shown))
    missing = billed - counted - estimate
    return missing if missing > ESTIMATE_ERROR * estimate + _TURN_FRAMING + _CALL_FRAMING * len(reply.calls) else None
