"""Render the lab's templates as Hugging Face does, without an engine."""

import json
from functools import cache
from importlib.resources import files

from jinja2.sandbox import ImmutableSandboxedEnvironment

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOLS = [{"type": "function", "function": {"name": "Read", "parameters": SCHEMA}}]


@cache
def compiled(source):
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = lambda value, **style: json.dumps(value, ensure_ascii=False, **style)
    return environment.from_string(source)


def render_template(source, messages, tools=TOOLS, **options):
    return compiled(source).render(messages=messages, tools=tools, **{"add_generation_prompt": True, **options})


def render(family, messages, tools=TOOLS, **options):
    source = files("swarm.lab.templates").joinpath(f"{family}.jinja").read_text("utf-8")
    return render_template(source, messages, tools, **options)


def history(call_id, reasoning="I should look.", arguments=None):
    """A conversation with one answered call."""
    function = {"name": "Read", "arguments": '{"path": "a.py"}' if arguments is None else arguments}
    call = {"id": call_id, "type": "function", "function": function}
    return [
        {"role": "user", "content": "Look around."},
        {"role": "assistant", "content": None, "reasoning": reasoning, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": "print(1)"},
    ]
