"""What a model family writes, as data, with one reader and one writer that work from it.

The lab imports these names inside vLLM's environment, so they need only msgspec. Learning a format is in
`swarm.formats.sources` and `swarm.formats.server`.
"""

from swarm.formats.format import CallForm as CallForm
from swarm.formats.format import Format as Format
from swarm.formats.format import FormatRefused as FormatRefused
from swarm.formats.format import Thinking as Thinking
from swarm.formats.generation import Generation as Generation
from swarm.formats.generation import RawCall as RawCall
from swarm.formats.reader import OutputReader as OutputReader
from swarm.formats.reader import reader_of as reader_of
from swarm.formats.search import call_start as call_start
from swarm.formats.search import calls_in as calls_in
from swarm.formats.shipped import FORMATS as FORMATS
from swarm.formats.shipped import family_of as family_of
from swarm.formats.shipped import format_named as format_named
from swarm.formats.writer import write_answer as write_answer
from swarm.formats.writer import write_turn as write_turn
