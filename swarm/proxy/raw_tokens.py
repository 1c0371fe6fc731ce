"""Take the raw tokens that the proxy asked for out of a reply. A client gets only what it asked for itself."""

import re
from functools import lru_cache

from swarm.wire.documents import Json, encode, encode_event, member, objects, parse, parse_event
from swarm.wire.token_sources.base import AddedKeys

_SAYS_NOTHING = b'"delta":{},"logprobs":null,"finish_reason":null}]}\n\n'


class TokenRemover:
    def __init__(self, keys: AddedKeys) -> None:
        self._keys = keys
        names = b"|".join(key.encode() for key in (*keys.top, *keys.choice))
        # Where vLLM puts them. Cutting them out there saves parsing the event.
        self._usual = re.compile(rb',"(?:%s)":\[[^\]"{]*+\](?=\}\]\}\n|\}\n|,"prompt_text")' % names)
        self._filled = re.compile(rb'"(?:%s)"\s*:\s*[\[{]' % names)

    def from_event(self, event: bytes) -> bytes:
        """Empty if the event held nothing else."""
        if not (found := self._filled.search(event)):
            return event
        if usual := self._usual.match(event, found.start() - 1):
            rest = event[: usual.start()] + event[usual.end() :]
            return b"" if rest.endswith(_SAYS_NOTHING) else rest
        document = parse_event(event)
        if not self._remove(member(document, "response") or document):
            return event
        return b"" if document.get("choices") == [] and not document.get("usage") else encode_event(document)

    def from_body(self, body: bytes) -> bytes:
        document = parse(body) if self._filled.search(body) else {}
        return encode(document) if self._remove(document) else body

    def _remove(self, document: Json) -> bool:
        places = [(document, key) for key in self._keys.top]
        places += [(choice, key) for choice in objects(document.get("choices")) for key in self._keys.choice]
        return bool([holder.pop(key) for holder, key in places if holder.get(key) is not None])


remover_of = lru_cache(TokenRemover)
