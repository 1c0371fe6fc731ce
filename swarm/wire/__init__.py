"""HTTP, SSE framing, and assembling a reply.

`Client` is in `swarm.wire.client`, so that reading records does not load the HTTP library.
"""

from swarm.wire.assembly import assemble as assemble
from swarm.wire.assembly import read_terms as read_terms
from swarm.wire.endpoint import Endpoint as Endpoint
from swarm.wire.exchange import Api as Api
from swarm.wire.exchange import Exchange as Exchange
from swarm.wire.reply import ReceivedCall as ReceivedCall
from swarm.wire.reply import Reply as Reply
from swarm.wire.reply import Usage as Usage
from swarm.wire.reply import parse_arguments as parse_arguments
from swarm.wire.terms import RequestTerms as RequestTerms
