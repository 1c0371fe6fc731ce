"""Find replies in whatever people saved or pasted, and turn each into the body that its API would have sent."""

from swarm.importers.pasted.curl import CurlTransfer, keys_in
from swarm.importers.pasted.replies import MAX_PASTE_BYTES, FoundReplies, find_replies, read_transfer

__all__ = ["MAX_PASTE_BYTES", "CurlTransfer", "FoundReplies", "find_replies", "keys_in", "read_transfer"]
