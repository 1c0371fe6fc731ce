"""Deliver thinking that came in the text, between its tags or before a closing one, as reasoning."""

import re
from functools import lru_cache

from swarm.diagnose.history import words_of_the_prompt
from swarm.diagnose.markers import PLAIN_THINKING_TAGS
from swarm.formats import FORMATS, Format
from swarm.repairs.base import Repair
from swarm.repairs.flow import Flow, Try, changed
from swarm.repairs.stray_markup import is_quoted
from swarm.wire import Reply

_OTHER_TAGS = {"<think>": "</think>", "<seed:think>": "</seed:think>", "\u25c1think\u25b7": "\u25c1/think\u25b7"}
# These are common words, so they count only as a pair that begins the text.
_PLAIN_TAGS = {tag: tag.replace("<", "</") for tag in PLAIN_THINKING_TAGS}
# After one of these, a closing tag is a word that the answer speaks of.
_BEFORE_A_MENTION = (" ", '"', "'", "(", "\u201c", "\u2018")


class SplitThinkTags(Repair):
    name, flag = "think_tags", "think-tags"
    description = "deliver thinking that came in the text as reasoning"
    cures = ("parser_leak",)
    cost = "Without an opening tag, what has already been streamed stays text."
    counter = "think_tags_split", "Replies whose thinking was moved from the text to the reasoning"
    on_by_default = True

    def mend_reply(self, flow: Flow, sent: Try) -> Reply | None:
        reply = sent.answer
        if opening := opening_tag(flow, reply.text):
            thinking, _, text = reply.text[opening[0] :].partition(opening[1])
        elif closing := lone_closing_tag(flow, reply.text, has_reasoning=bool(reply.reasoning.strip())):
            thinking, text = reply.text[: closing.start()], reply.text[closing.end() :]
        else:
            return None
        return changed(reply, reasoning=reply.reasoning + thinking.strip(), text=text.lstrip("\n"))


def opening_tag(flow: Flow, text: str) -> tuple[int, str] | None:
    """If the text begins by opening its thinking: where that tag ends, and the tag that will close it."""
    tags, bare = _tags(flow.format) | _PLAIN_TAGS, text.lstrip()
    tag = next(filter(bare.startswith, tags), None)
    return (len(text) - len(bare) + len(tag), tags[tag]) if tag and not _is_taught(flow, tag) else None


def may_open(flow: Flow, text: str) -> bool:
    """Whether the text so far is the beginning of an opening tag."""
    return any(tag.startswith(text.lstrip()) for tag in _tags(flow.format) | _PLAIN_TAGS)


def lone_closing_tag(flow: Flow, text: str, *, has_reasoning: bool) -> re.Match[str] | None:
    """The end of thinking that the prompt had opened."""
    if not (found := closing_tags(flow.format).search(text)):
        return None
    before = text[: found.start()]
    is_mention = (
        before.endswith(_BEFORE_A_MENTION) or is_quoted(before) or any(tag in before for tag in _tags(flow.format))
    )
    is_in_the_answer = has_reasoning or (flow.terms.wants_json and before.lstrip().startswith(("{", "[")))
    return None if (before.strip() and (is_mention or is_in_the_answer)) or _is_taught(flow, found[0]) else found


@lru_cache(maxsize=64)
def closing_tags(format: Format | None) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, dict.fromkeys(_tags(format).values()))))


@lru_cache(maxsize=64)
def _tags(own: Format | None) -> dict[str, str]:
    """Each opening tag with its closing one. Thinking that ends as every other message does is no tag's."""
    thinkings = [format.thinking for format in (*FORMATS.values(), own) if format and format.thinking]
    pairs = {thinking.open.strip(): thinking.close.strip() for thinking in thinkings}
    return _OTHER_TAGS | {tag: close for tag, close in pairs.items() if tag and re.search("(?i)think|channel", close)}


def _is_taught(flow: Flow, tag: str) -> bool:
    """A client whose prompt asks for the tag reads it from the text itself."""
    return any(tag in words for words in words_of_the_prompt(flow.terms))
