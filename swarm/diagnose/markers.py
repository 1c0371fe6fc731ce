"""Control markers: those of the shipped families, and the spellings that any family's have."""

import re
from functools import lru_cache

from swarm.formats import FORMATS

PLAIN_THINKING_TAGS = ("<reasoning>", "<thought>")
"""Some hosts put the thinking in these. They count only at the start of a text, since prompts use them too."""

_BAR = "[|\uff5c\u2016]"
_SPELLINGS = (
    rf"<{_BAR}[\w\u2581]{{2,40}}{_BAR}>",
    # With a stop string set, vLLM holds text back, and can pass on half of a marker.
    r"<\|\w{4,40}\|?\Z",
    rf"</?{_BAR}{{1,2}}DSML{_BAR}{{1,2}}\w{{0,40}}>?",
    r"</?\w{2,20}:(?:think|tool_calls?|function_calls)>|</?longcat_\w{1,20}>|\u25c1/?think\u25b7",
    r"</?(?:tool_calls|tool_response|function_calls)>",
    r"<(?:function|parameter)=[\w.-]{1,200}+>|</parameter>\s*+</(?:function|invoke)>",
    r'<invoke name="[^"\n]{1,200}+">(?=\s*+(?:<parameter name=|</invoke>))',
    r"<(?:pad|unk|bos|eos|unused\d{1,4}|start_of_turn|end_of_turn)>|<\|(?:turn|tool_response)>|<(?:turn|tool_response)\|>",
    # Elsewhere these are a usage line and a strikethrough.
    r"\[ARGS\](?=\s*+\{)|\[/?INST\]|\A(?!.*<s>).*(?P<last></s>)\s*+\Z",
    r"\[e~\[|\]~!?b[\[\]]|\]<\]minimax\[>\[",
    # What is left of a channel's header when the server removes special tokens.
    r"\Athought(?=\n)|assistant(?:final|analysis|commentary)(?![a-z])",
)
# A marker holds one of these, and looking for them is much faster than the search.
_SIGNS = ("<", "[", "]", "\uff5c", "\u25c1", "assistant")


def leaked_marker(text: str, more: tuple[str, ...] = ()) -> str | None:
    """The first control marker in a text, quoted or not. Any family's counts, since a model's name proves little."""
    if not (text.startswith("thought") or any(sign in text for sign in (*_SIGNS, *more))):
        return None
    if text.lstrip().startswith(PLAIN_THINKING_TAGS):
        return text[text.index("<") : text.index(">") + 1]
    match = marker_pattern(more).search(text)
    return match["last"] or match[0] if match else None


@lru_cache(maxsize=64)
def marker_pattern(more: tuple[str, ...] = ()) -> re.Pattern[str]:
    """`more` are the markers of a format that is not shipped."""
    markers = {marker for format in FORMATS.values() for marker in format.control_markers}.union(more)
    starts = re.escape("".join({start[0] for start in (*markers, *_SIGNS)}))
    alternatives = "|".join([*map(re.escape, sorted(markers, reverse=True)), *_SPELLINGS])
    return re.compile(rf"(?:\A|(?=[{starts}]))(?:{alternatives})", re.DOTALL)
