"""What a model family writes, as data, with one reader and one writer that work from it.

The lab imports these names inside vLLM's environment, so they need only msgspec. Learning a format is in
`swarm.formats.sources` and `swarm.formats.server`.
"""

from swarm.formats.format import CallForm, Format, FormatRefused, Thinking
from swarm.formats.generation import Generation, RawCall
from swarm.formats.reader import OutputReader, reader_of
from swarm.formats.search import call_start, calls_in
from swarm.formats.shipped import FORMATS, family_of, format_named
from swarm.formats.writer import write_answer, write_turn

__all__ = [
    "FORMATS",
    "CallForm",
    "Format",
    "FormatRefused",
    "Generation",
    "OutputReader",
    "RawCall",
    "Thinking",
    "call_start",
    "calls_in",
    "family_of",
    "format_named",
    "reader_of",
    "write_answer",
    "write_turn",
]
