"""Ways to spoil a sound reply so that a real client fails or misreads it, and ways to vary one that harm nobody.

Each changes a unary body, or a list of events, in place. `test_clients.py` holds them against the real SDKs.
"""

import json
from collections.abc import Callable
from typing import NamedTuple


class Shape(NamedTuple):
    api: str
    streamed: bool
    name: str
    change: Callable
    misread_by: str | None
    """`python` is the SDK of the API's maker, and `vercel` the AI SDK. One that stumbles is enough."""

    def __str__(self):
        return f"{self.api}-{'streamed' if self.streamed else 'unary'}-{self.name}"


def nodes(value):
    if isinstance(value, dict):
        yield value
    for child in list(value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()):
        yield from nodes(child)


def having(*keys):
    return lambda reply: [node for node in nodes(reply) if all(node.get(key) is not None for key in keys)]


def typed(*kinds):
    return lambda reply: [node for node in nodes(reply) if node.get("type") in kinds]


def drop(key, find):
    return lambda reply: [node.pop(key, None) for node in find(reply)]


def put(key, value, find):
    """`value` may be a function of the node."""
    return lambda reply: [node.update({key: value(node) if callable(value) else value}) for node in find(reply)]


def swap(key, old, new):
    return put(key, new, lambda reply: [node for node in nodes(reply) if node.get(key) == old])


def leave_out(find):
    def change(events):
        unwanted = [id(event) for event in find(events)]
        events[:] = [event for event in events if id(event) not in unwanted]

    return change


def repeat_in_each_delta(*keys):
    def change(events):
        openings = {part["index"]: part for part in CHAT_OPENINGS(events)}
        for part in CHAT_CALLS(events):
            opening = openings[part["index"]]
            part |= {key: opening[key] for key in keys if key != "name"}
            part["function"] |= {"name": opening["function"]["name"]} if "name" in keys else {}

    return change


def chat_arguments_as_object(events):
    parts = CHAT_CALLS(events)
    for opening, first, second in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        opening["function"]["arguments"] = json.loads(first["function"]["arguments"] + second["function"]["arguments"])
        first["function"]["arguments"] = second["function"]["arguments"] = ""


def chat_name_comes_late(events):
    parts = CHAT_CALLS(events)
    for opening, first in zip(parts[::3], parts[1::3], strict=True):
        first["function"]["name"] = opening["function"].pop("name")


def chat_id_changes(events):
    for number, part in enumerate(CHAT_CALLS(events)):
        part["id"] = f"call_{number}"


def chat_delta_without_function(events):
    for delta in having("tool_calls")(events):
        delta["tool_calls"].append({"index": delta["tool_calls"][0]["index"]})


def messages_input_as_object(events):
    deltas = typed("input_json_delta")(events)
    for first, second in zip(deltas[::2], deltas[1::2], strict=True):
        first["partial_json"], second["partial_json"] = json.loads(first["partial_json"] + second["partial_json"]), ""


def call_events(kind, key):
    """The events of this type whose item or block is a call."""

    def find(events):
        places = {event.get(key) for event in events if typed("function_call", "tool_use")(event)}
        return [event for event in events if event["type"] == kind and event.get(key) in places]

    return find


def as_object(node):
    return json.loads(node["arguments"] or "{}")


CHAT_CALLS, CHAT_OPENINGS = having("function"), having("function", "id")
ITEMS, USES = typed("function_call"), typed("tool_use")
ADDED, DONE = (call_events(f"response.output_item.{stage}", "output_index") for stage in ("added", "done"))
ARGUMENT_DELTAS = typed("response.function_call_arguments.delta")
STARTED, DELTAS, STOPPED = (call_events(f"content_block_{stage}", "index") for stage in ("start", "delta", "stop"))

# A row has the change, and who misreads it in a unary reply and in a stream. With None, the form has no such fault.
_FAULTS = {
    "chat": {
        "no_id": (drop("id", CHAT_CALLS), "python", "python"),
        "no_type": (drop("type", CHAT_CALLS), "python", "python"),
        "shared_id": (put("id", "call_0", CHAT_OPENINGS), "python", "python"),
        "stop_after_call": (swap("finish_reason", "tool_calls", "stop"), "python", "python"),
        "unknown_finish": (swap("finish_reason", "tool_calls", "tool_use"), "vercel", "vercel"),
        "wrong_role": (swap("role", "assistant", "model"), "vercel", "vercel"),
        "object_arguments": (put("arguments", as_object, having("arguments")), "python", None),
        "object_in_delta": (chat_arguments_as_object, None, "python"),
        "no_index": (drop("index", CHAT_CALLS), None, "python"),
        "shared_index": (put("index", 0, CHAT_CALLS), None, "python"),
        "index_from_one": (put("index", lambda part: part["index"] + 1, CHAT_CALLS), None, "python"),
        "repeated_name": (repeat_in_each_delta("name"), None, "python"),
        "changing_id": (chat_id_changes, None, "python"),
        "no_function": (chat_delta_without_function, None, "python"),
    },
    "responses": {
        "no_id": (drop("call_id", ITEMS), "python", "python"),
        "no_item_id": (drop("id", ITEMS), "vercel", "vercel"),
        "no_type": (drop("type", ITEMS), "python", "python"),
        "shared_id": (put("call_id", "call_0", ITEMS), "python", "python"),
        "object_arguments": (put("arguments", as_object, ITEMS), "python", "python"),
        "no_start": (leave_out(typed("response.created")), None, "python"),
        "no_index": (drop("output_index", having("output_index")), None, "python"),
        "shared_index": (put("output_index", 0, having("output_index")), None, "python"),
        "no_block_start": (leave_out(ADDED), None, "python"),
        "no_block_stop": (leave_out(DONE), None, "vercel"),
        "wrong_block": (put("output_index", 0, ARGUMENT_DELTAS), None, "python"),
        "changing_id": (put("call_id", lambda item: f"early_{item['id']}", lambda e: ITEMS(ADDED(e))), None, "python"),
    },
    "messages": {
        "no_id": (drop("id", USES), "python", "python"),
        "no_type": (drop("type", USES), "python", "python"),
        "shared_id": (put("id", "call_0", USES), "python", "python"),
        "stop_after_call": (swap("stop_reason", "tool_use", "end_turn"), "python", "python"),
        "unknown_finish": (swap("stop_reason", "tool_use", "tool_calls"), "vercel", "vercel"),
        "string_input": (put("input", lambda use: json.dumps(use["input"]), USES), "python", "vercel"),
        "object_in_delta": (messages_input_as_object, None, "python"),
        "no_event_names": (lambda events: [event.update(unnamed=True) for event in events], None, "python"),
        "no_start": (leave_out(typed("message_start")), None, "python"),
        "no_index": (drop("index", having("index")), None, "python"),
        "shared_index": (put("index", 0, having("index")), None, "python"),
        "index_from_one": (put("index", lambda event: event["index"] + 1, having("index")), None, "python"),
        "no_block_start": (leave_out(STARTED), None, "python"),
        "no_block_stop": (leave_out(STOPPED), None, "vercel"),
        "wrong_block": (put("index", 0, DELTAS), None, "python"),
        "no_usage": (drop("usage", typed("message_delta")), None, "python"),
    },
}
FAULTS = [
    Shape(api, streamed, name, change, reader)
    for api, rows in _FAULTS.items()
    for name, (change, *readers) in rows.items()
    for streamed, reader in zip((False, True), readers, strict=True)
    if reader
]

DOUBTFUL = [
    Shape("chat", True, "late_name", chat_name_comes_late, "vercel"),
    Shape(
        "responses", True, "other_final_id", put("call_id", lambda item: item["id"], lambda e: ITEMS(e[-1])), "python"
    ),
]
"""Only one provider of the AI SDK refuses the first. The second gives the same calls under other ids."""
HARMLESS = [
    *(Shape(api, streamed, "sound", lambda reply: None, None) for api in _FAULTS for streamed in (False, True)),
    Shape("chat", True, "repeated_type", repeat_in_each_delta("type"), None),
    Shape("chat", True, "null_later_id", put("id", lambda part: part.get("id"), CHAT_CALLS), None),
    Shape("chat", True, "blank_later_name", put("name", lambda f: f.get("name", ""), having("arguments")), None),
    Shape("chat", True, "no_role", drop("role", having("role")), None),
    Shape("chat", True, "no_usage", leave_out(having("usage")), None),
    Shape("responses", True, "no_numbers", drop("sequence_number", having("sequence_number")), None),
    Shape("messages", True, "ping", lambda events: events.insert(1, {"type": "ping"}), None),
]
