"""Take the raw tokens that the proxy asked for out of a reply. A client gets only what it asked for itself."""

import re
from functools import lru_cache

from swarm.wire.documents import Json, encode, encode_event, member, objects, parse, parse_event
from swarm.wire.token_sources.base import AddedKeys

_LONGEST_HEAD = 2000
_AFTER_A_LIST = (b"}]}\n\n", b"}\n\n", b',"prompt_text":null}\n\n')
_SAYS_NOTHING = b'"delta":{},"logprobs":null,"finish_reason":null}]}\n\n'


class TokenRemover:
    def __init__(self, keys: AddedKeys) -> None:
        self._keys = keys
        names = [key.encode() for key in (*keys.choice, *keys.top)]
        self._lists = [b',"%s":[' % name for name in names]
        self._filled = re.compile(rb'"(?:%s)"\s*:\s*[\[{]' % b"|".join(names))

    def from_event(self, event: bytes) -> bytes:
        """Empty if the event held nothing else."""
        # Cutting a list out where vLLM puts it saves parsing the event.
        for opening in self._lists:
            start = event.find(opening, 0, _LONGEST_HEAD)
            if start > 0 and (after := event[event.find(b"]", start) + 1 :]) in _AFTER_A_LIST:
                rest = event[:start] + after
                if rest.endswith(_SAYS_NOTHING):
                    return b""
                return self.from_event(rest) if b'_ids":[' in rest else rest
        if not self._filled.search(event):
            return event
        document = parse_event(event)
        if not self.remove(member(document, "response") or document):
            return event
        return b"" if document.get("choices") == [] and not document.get("usage") else encode_event(document)

    def from_body(self, body: bytes) -> bytes:
        document = parse(body) if self._filled.search(body) else {}
        return encode(document) if self.remove(document) else body

    def remove(self, document: Json) -> bool:
        places = [(document, key) for key in self._keys.top]
        places += [(choice, key) for choice in objects(document.get("choices")) for key in self._keys.choice]
        return bool([holder.pop(key) for holder, key in places if holder.get(key) is not None])


remover_of = lru_cache(TokenRemover)
