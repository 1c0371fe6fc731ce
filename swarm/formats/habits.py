"""What a server's parser makes of output that its format leaves open. None of this is part of a `Format`."""

from dataclasses import dataclass

from swarm.formats.format import Format


@dataclass(frozen=True, kw_only=True)
class ParserHabits:
    """The defaults read only what the format says."""

    readable_id: str = ""
    """A regular expression for the ids that the parser accepts, if it is particular."""
    section_ends_thinking: bool = False
    """A section of calls inside the thinking is never a draft."""
    drops_text_after_call: bool = False
    forgives_open_argument: bool = False
    """The next argument or the call's end also ends an argument."""
    reads_think_tags: bool = False
    """Thinking in plain `<think>` tags counts too, as the family's first models wrote it."""


NO_HABITS = ParserHabits()
# vLLM's, by a tag that its parser looks for, so that a learned format gets its family's habits. The first one counts.
_HABITS = {
    "<|tool_call_begin|>": ParserHabits(
        readable_id=r"[^:].*:\d+", section_ends_thinking=True, drops_text_after_call=True
    ),
    "<|open|>": ParserHabits(section_ends_thinking=True, drops_text_after_call=True),
    "</parameter>": ParserHabits(drops_text_after_call=True, forgives_open_argument=True),
    "</arg_value>": ParserHabits(drops_text_after_call=True, forgives_open_argument=True),
    "<|tool_call>": ParserHabits(drops_text_after_call=True),
    "[THINK]": ParserHabits(reads_think_tags=True),
    "<tool_call>": ParserHabits(drops_text_after_call=True),
}


def habits_for(format: Format) -> ParserHabits:
    return next((habits for tag, habits in _HABITS.items() if tag in format.tags), NO_HABITS)
