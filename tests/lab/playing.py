"""Let the scripted model do a generated task through a template, with no engine."""

import json

from swarm.agents.prompts import declarations
from swarm.agents.tools import call_tool
from swarm.agents.workspace import Workspace
from swarm.formats import OutputReader
from swarm.lab.model import ScriptedModel
from swarm.lab.script import LabScript


def play_task(family, render, files, task):
    """The final text, and the files as they then are. `render` takes messages and tools."""
    model, reader = ScriptedModel(family, LabScript(behaviour="well-formed")), OutputReader(family.format)
    workspace, messages = Workspace(files), [{"role": "user", "content": task}]
    while (said := reader.read(model.draw(render(messages, declarations(0))).text)).calls:
        assert len(messages) < 60
        calls, results = [], []
        for number, call in enumerate(said.calls, len(messages)):
            # A server gives a value its type from the tool's schema.
            arguments = {key: value == "true" or value for key, value in json.loads(call.arguments).items()}
            function = {"name": call.name, "arguments": arguments}
            calls.append({"id": f"call{number:05}", "type": "function", "function": function})
            result = call_tool(workspace, call.name, json.dumps(arguments))
            results.append({"role": "tool", "tool_call_id": calls[-1]["id"], "content": result})
        messages += [{"role": "assistant", "content": "", "reasoning": said.reasoning, "tool_calls": calls}, *results]
    return said.text.strip(), [workspace.read(path) for path in files]
