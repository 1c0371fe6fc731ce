"""Put together the calls of a Chat Completions reply, and note where they break the API's rules."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import msgspec

from swarm.wire.events import as_text
from swarm.wire.reply import FreeformCall, Quirk, ReceivedCall, Reply, ShapeFault, parse_arguments


class Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _CustomCall(msgspec.Struct, gc=False):
    name: str | None = None
    input: str | None = None


class CallDelta(msgspec.Struct, gc=False):
    index: int | None = None
    id: str | int | None = None
    type: Any = None
    function: Function | None = None
    custom: _CustomCall | None = None


@dataclass(slots=True)
class _OpenCall:
    call: ReceivedCall
    pieces: list[str] = field(default_factory=list)
    has_type: bool = False

    @property
    def is_whole(self) -> bool:
        ends_an_object = bool(self.pieces) and self.pieces[-1].rstrip().endswith("}")
        return ends_an_object and parse_arguments("".join(self.pieces)) is not None

    def is_followed_by(self, call_id: str, name: str, arguments: str) -> bool:
        """Whether a delta that has a name and this call's index starts another call."""
        own = self.call
        if not own.name:
            return False
        if call_id and own.id not in ("", call_id):
            return name != own.name or not self.pieces or self.is_whole or arguments.startswith('{"')
        if name != own.name:
            return self.is_whole
        return (
            arguments.startswith("{")
            and self.is_whole
            and parse_arguments(arguments) != parse_arguments("".join(self.pieces))
        )


class CallCollector:
    """Feed it each delta, or each whole call of a unary reply, and then `close` it."""

    def __init__(self, reply: Reply, *, in_deltas: bool) -> None:
        self._reply, self._in_deltas = reply, in_deltas
        self._calls: list[_OpenCall] = []
        self._by_index: dict[int | None, _OpenCall] = {}

    def add(self, delta: CallDelta) -> None:
        function = Function(delta.custom.name, delta.custom.input) if delta.custom else delta.function
        if function is None:
            self._reply.note(ShapeFault.NO_FUNCTION)
            function = Function()
        call_id, name, arguments = str(delta.id or ""), function.name or "", as_text(function.arguments)
        entry = self._by_index.get(delta.index) if self._in_deltas else None
        is_complete = isinstance(function.arguments, dict)
        if entry is None or (name and (is_complete or entry.is_followed_by(call_id, name, arguments))):
            entry = self._open(delta, call_id, name)
        elif call_id or name:
            self._amend(entry.call, call_id, name)
        entry.has_type |= delta.type in ("function", "custom")
        if arguments:
            entry.pieces.append(arguments)
        if not isinstance(function.arguments, str) and (arguments or not self._in_deltas):
            self._reply.note(ShapeFault.ARGUMENTS_NOT_A_STRING)

    def close(self) -> None:
        reply = self._reply
        for entry in self._without_strays():
            call = entry.call
            call.arguments = "".join(entry.pieces)
            if _ends_by_repeating(entry.pieces):
                reply.note(ShapeFault.REPEATED_ARGUMENTS)
                call.arguments = entry.pieces[-1]
            if call.name and not call.id:
                reply.note(ShapeFault.NO_ID)
            if call.name and not entry.has_type:
                reply.note(ShapeFault.NO_TYPE)
            if call.id or call.name or call.arguments:
                reply.calls.append(call)

    def _open(self, delta: CallDelta, call_id: str, name: str) -> _OpenCall:
        reply = self._reply
        if self._in_deltas and name:
            if delta.index is None:
                reply.note(ShapeFault.NO_INDEX)
            elif delta.index in self._by_index:
                reply.note(ShapeFault.SHARED_INDEX)
            elif delta.index > len(self._calls):
                reply.note(ShapeFault.INDEX_GAP)
        entry = _OpenCall((FreeformCall if delta.custom else ReceivedCall)(call_id, name))
        self._by_index[delta.index] = entry
        self._calls.append(entry)
        return entry

    def _amend(self, call: ReceivedCall, call_id: str, name: str) -> None:
        if call_id and call.id not in ("", call_id):
            self._reply.note(ShapeFault.CHANGED_ID)
        call.id = call.id or call_id
        if name and name == call.name:
            self._reply.note(ShapeFault.REPEATED_NAME)
        elif name:
            self._reply.note(Quirk.LATE_NAME)
            call.name += name

    def _without_strays(self) -> list[_OpenCall]:
        """Arguments with no name and no id belong to the call before, if they are just what it lacks."""
        kept: list[_OpenCall] = []
        for entry in self._calls:
            is_stray = kept and entry.pieces and not (entry.call.id or entry.call.name) and not kept[-1].pieces
            if is_stray and (entry.is_whole or _ends_by_repeating(entry.pieces)):
                self._reply.note(ShapeFault.WRONG_BLOCK)
                kept[-1].pieces = entry.pieces
            else:
                kept.append(entry)
        return kept


def _ends_by_repeating(pieces: list[str]) -> bool:
    """Whether the last delta is the whole arguments, of which the earlier ones had sent some or all."""
    if len(pieces) < 2 or not pieces[-1].lstrip().startswith("{") or (whole := parse_arguments(pieces[-1])) is None:
        return False
    last, before = pieces[-1], "".join(pieces[:-1]).strip()
    is_cumulative = all(later.startswith(piece) and later != piece for piece, later in pairwise(pieces))
    is_its_start = "".join(last.split()).startswith("".join(before.split()))
    return bool(before) and (is_cumulative or is_its_start or parse_arguments(before) in ({}, whole))
