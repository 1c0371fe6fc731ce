"""Likely faults that a healthy reply cannot prove. Each starts with a test that parses nothing of the request."""

import re

from replay_formats import AssistantTurn, ToolResult
from swarm.diagnose.calls import same_calls
from swarm.diagnose.history import RECENT_ITEMS, recent_turns, words_of_the_prompt
from swarm.diagnose.vocabulary import Suspicion
from swarm.wire import ReceivedCall, Reply, RequestTerms

_EARLIER_REPEATS = 3
_DIFFERENCE_OF_IDS = 32
# English has 4 to 5 characters to a token, and code and other languages fewer.
_MOST_CHARACTERS_PER_TOKEN = 7
_SHORTEST_CUT_PROMPT = 6000
_LONGEST_ANNOUNCEMENT = 400

# A word that JSON spells in one way only, and that is not the end of an escape.
_WORD = re.compile(r"(?<![\w\\])\w+", re.ASCII)
_SENTENCE_END = re.compile(r"(?<=[.!])\s+|[\n\u3002]")
_ANNOUNCEMENT = re.compile(
    r"(?i)(?:\A|[,;\u2014] ?)(?:(?:now|next|first|then|so|ok|okay|and),? )*"
    r"(?:I['\u2019]ll|I will|I['\u2019]m going to|I am going to|I (?:now )?need to|let me|let['\u2019]s) "
    r"(?!know|wait|be |not |never|keep|stop|leave|remember|need|have to|hold|stand|stay|await|end |hope)"
    r"|\A(?:now|next),? \w+ing\b|\A\w+ing\b.*(?:\.\.\.|\u2026| now\.)\Z"
    "|\u8ba9\u6211(?!\u77e5\u9053)|\u6211\u5c06|\u6211\u6765|\u63a5\u4e0b\u6765\u6211"
)
_WAITS_FOR_THE_USER = re.compile(
    r"(?i)[?\uff1f]|\b(?:if|once|when|unless|until|after|as soon as) you|next time|later|in (?:the )?future|from now on"
)


def suspicions_of(reply: Reply, terms: RequestTerms) -> tuple[Suspicion, ...]:
    if not terms.history:
        return ()
    signs: dict[Suspicion, bool] = {
        "announced_only": _only_announces(reply, terms),
        "looping": _repeats_a_turn(reply, terms),
        "prompt_cut": _lost_some_prompt(reply, terms),
    }
    return tuple(suspicion for suspicion, is_present in signs.items() if is_present)


def _only_announces(reply: Reply, terms: RequestTerms) -> bool:
    if reply.calls or not terms.tools or terms.tool_choice == "none" or not reply.ended_normally:
        return False
    paragraph = reply.text.rstrip()[-_LONGEST_ANNOUNCEMENT:].rpartition("\n\n")[2]
    sentence = _SENTENCE_END.split(paragraph.rstrip("\u3002"))[-1].strip("*_ ")
    announces = sentence.endswith((":", "\uff1a")) or _ANNOUNCEMENT.search(sentence)
    if not announces or _WAITS_FOR_THE_USER.search(paragraph):
        return False
    return any(isinstance(turn, ToolResult) for turn in recent_turns(terms))


def _repeats_a_turn(reply: Reply, terms: RequestTerms) -> bool:
    if not reply.calls:
        return False
    sizes = [len(item) for item in terms.history[-RECENT_ITEMS:]]
    # A quick test first: repeated results are about equally long, since only their ids differ.
    if len([size for size in sizes if abs(size - sizes[-1]) <= _DIFFERENCE_OF_IDS]) < _EARLIER_REPEATS:
        return False
    word = max(_WORD.findall(reply.calls[0].arguments), key=len, default="").encode()
    if len([item for item in terms.history[-RECENT_ITEMS:] if word in bytes(item)]) < _EARLIER_REPEATS:
        return False
    results: list[list[object]] = [[]]
    for turn in reversed(recent_turns(terms)):
        if isinstance(turn, ToolResult):
            results[-1].append(turn.content)
        elif isinstance(turn, AssistantTurn) and turn.calls:
            calls = [ReceivedCall(name=call.name, arguments=call.arguments) for call in turn.calls]
            if results[-1] != results[0] or not results[0] or not same_calls(calls, reply.calls):
                break
            results.append([])
        elif not isinstance(turn, AssistantTurn):
            break
    return len(results) > _EARLIER_REPEATS


def _lost_some_prompt(reply: Reply, terms: RequestTerms) -> bool:
    counted = reply.usage.prompt_tokens
    most = max(_SHORTEST_CUT_PROMPT, (counted or 0) * _MOST_CHARACTERS_PER_TOKEN)
    if not counted or terms.history_size + len(terms.instructions) <= most:
        return False
    texts = words_of_the_prompt(terms)
    # Indentation takes few tokens.
    return sum(map(len, texts)) > most and sum(len(" ".join(text.split())) for text in texts) > most
