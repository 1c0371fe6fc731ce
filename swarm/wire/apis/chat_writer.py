"""Carry on a Chat Completions stream."""

from uuid import uuid4

from swarm.wire.apis.writing import Channel, StreamWriter
from swarm.wire.documents import Json, encode, member, objects
from swarm.wire.reply import ReceivedCall, Reply

ENVELOPE = ("id", "created", "model", "system_fingerprint", "service_tier")
_REASONING_KEYS = ("reasoning", "reasoning_content")


class ChatWriter(StreamWriter):
    def __init__(self) -> None:
        self._envelope: Json = {}
        self._has_role = False
        self._reasoning_keys: tuple[str, ...] = _REASONING_KEYS
        self._call_ids: list[str] = []
        self._latest_call: dict[object, tuple[int, str, str]] = {}
        """By the server's index: the index that the client knows, and the id and the name that the server gave."""

    def note(self, event: Json) -> None:
        self.forward(event)

    def forward(self, event: Json) -> list[Json]:
        if not (choices := objects(event.get("choices"))):
            return []
        self._keep_envelope(event)
        delta = {key: value for key, value in member(choices[0], "delta").items() if key != "role"}
        if any(map(delta.get, _REASONING_KEYS)):
            self._reasoning_keys = reasoning_keys(delta)
        if calls := objects(delta.get("tool_calls")):
            delta["tool_calls"] = list(map(self._call_delta, calls))
        chunks = self._chunk(delta) if any(delta.values()) or not self._has_role else []
        if chunks and (logprobs := choices[0].get("logprobs")):
            chunks[0]["choices"][0]["logprobs"] = logprobs
        return chunks

    def begin_reply(self) -> None:
        self._latest_call.clear()

    def say(self, channel: Channel, words: str) -> list[Json]:
        return self._chunk(dict.fromkeys(self._reasoning_keys if channel == "reasoning" else ["content"], words))

    def call(self, call: ReceivedCall, original: Json) -> list[Json]:
        self._call_ids.append(call.id)
        return self._chunk({"tool_calls": [written_call(call, original) | {"index": len(self._call_ids) - 1}]})

    def end(self, answer: Reply, unsent: list[Json]) -> list[Json]:
        with_choices = [event for event in unsent if objects(event.get("choices"))]
        self._keep_envelope(next(iter(with_choices), {}))
        own = next((event for event in reversed(with_choices) if event["choices"][0].get("finish_reason")), {})
        (ending,) = self._chunk({})
        extras = {key: own["choices"][0].get(key) for key in ("stop_reason", "matched_stop") if own}
        ending["choices"][0] |= {key: value for key, value in extras.items() if value is not None}
        ending["choices"][0]["finish_reason"] = answer.finish_reason or answer.chat_finish_reason
        billing = next((event for event in reversed(unsent) if event.get("usage")), None)
        if billing is own:
            return [ending | {"usage": own["usage"]}]
        return [ending, billing | self._envelope | {"choices": []}] if billing else [ending]

    def sign_of_life(self) -> list[Json]:
        return self._chunk({}) if self._envelope else []

    def _keep_envelope(self, event: Json) -> None:
        self._envelope = self._envelope or {key: event[key] for key in ENVELOPE if key in event}

    def _chunk(self, delta: Json) -> list[Json]:
        # The openai SDK would join a second role to the first.
        role, self._has_role = {} if self._has_role else {"role": "assistant"}, True
        choice = {"index": 0, "delta": role | delta, "finish_reason": None}
        return [self._envelope | {"object": "chat.completion.chunk", "choices": [choice]}]

    def _call_delta(self, delta: Json) -> Json:
        """A call's first delta gets an id and a type, and the later ones repeat neither these nor the name."""
        kind, slot = "custom" if "custom" in delta else "function", str(delta.get("index"))
        function, call_id = dict(member(delta, kind)), str(delta.get("id") or "")
        if isinstance(function.get("arguments"), dict):
            function["arguments"] = encode(function["arguments"]).decode()
        name, latest = str(function.get("name") or ""), self._latest_call.get(slot)
        if latest and not (name and call_id and latest[1] not in ("", call_id)):
            if name == latest[2]:
                function.pop("name", None)
            return {"index": latest[0], kind: function}
        self._latest_call[slot] = len(self._call_ids), call_id, name
        self._call_ids.append(call_id if call_id and call_id not in self._call_ids else uuid4().hex[:9])
        return delta | {"index": len(self._call_ids) - 1, "id": self._call_ids[-1], "type": kind, kind: function}


def reasoning_keys(message: Json) -> tuple[str, ...]:
    """The keys under which the server gives reasoning. Where it gives none, both, since clients differ."""
    return tuple(filter(message.get, _REASONING_KEYS)) or _REASONING_KEYS


def written_call(call: ReceivedCall, original: Json) -> Json:
    kind, key = ("custom", "input") if call.freeform else ("function", "arguments")
    return original | {"id": call.id, "type": kind, kind: {"name": call.name, key: call.arguments}}
