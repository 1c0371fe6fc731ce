"""What is known of a reply besides its own fields and its raw tokens."""

from dataclasses import dataclass

from swarm.diagnose.markers import leaked_marker
from swarm.diagnose.repetition import Loop
from swarm.diagnose.stray_calls import stray_call
from swarm.formats import Format
from swarm.formats.quoting import without_quotes
from swarm.wire import Reply, RequestTerms, parse_arguments

NO_TERMS = RequestTerms()


@dataclass(frozen=True, slots=True, kw_only=True)
class Circumstances:
    """The defaults stand for a reply that came with nothing else."""

    terms: RequestTerms = NO_TERMS
    dialect: Format | None = None
    prompt_tail: str | None = None
    at_the_limit: bool = False
    """Every allowed token was used, and no end of the turn is known to be among them."""
    loop: Loop | None = None

    def expects_call(self, reply: Reply) -> bool:
        """Whether the server announced a call, or the request demanded one."""
        return reply.promises_call or (self.terms.tool_choice == "required" and reply.ended_normally)

    def marker_in_text(self, reply: Reply) -> str | None:
        """A control marker that is neither quoted as code nor inside the JSON that was asked for."""
        own = self.dialect.control_markers if self.dialect else ()
        if not leaked_marker(reply.text, own) or self._is_requested_json(reply.text):
            return None
        return leaked_marker(without_quotes(reply.text), own)

    def call_in(self, reply: Reply, part: str) -> str | None:
        """The name of a whole call in `part`, which is the reply's text or its reasoning."""
        format = self.dialect
        if not reply.calls and self.expects_call(reply):
            # Nothing else can be the call, so even one in a fence counts.
            unfenced = part.strip().removeprefix("```json").removeprefix("```xml").strip("`")
            return stray_call(part, self.terms.tools, format) or stray_call(unfenced, self.terms.tools, format)
        if self._is_requested_json(part):
            return None
        may_call = self.terms.tool_choice != "none" and not reply.calls
        return stray_call(part, (self.terms.tools or ()) if may_call else (), format)

    def _is_requested_json(self, text: str) -> bool:
        return self.terms.wants_json and parse_arguments(text) is not None


NO_CONTEXT = Circumstances()
