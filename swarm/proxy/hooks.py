"""How a program that runs the proxy takes part."""

from collections.abc import Callable
from dataclasses import dataclass

from swarm.diagnose import JudgedAttempt
from swarm.formats.tokenizer import Decoder
from swarm.repairs.flow import Flow
from swarm.wire.documents import Json


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """The functions run on the proxy's event loop, so they must be quick."""

    name_agent: Callable[[Json], str | None] = lambda request: None
    """Names the agent that sent a request body. With None, the proxy works it out."""
    on_attempt: Callable[[JudgedAttempt], None] = lambda judged: None
    """Gets each attempt once it is recorded."""
    on_flow: Callable[[Flow], None] = lambda flow: None
    """Gets each client's request once its replies are judged, with or without a record."""
    decoder: Decoder | None = None
    """Decodes raw tokens, in place of the server's `/detokenize`."""
