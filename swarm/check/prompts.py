"""What the probes say. Every word is ours, so a probe can be published. The lab answers them in `check_roles`."""

import json
import random
from collections.abc import Container
from enum import StrEnum

from replay_formats import AssistantTurn, Conversation, Message, SystemMessage, ToolCall, ToolResult, UserMessage
from replay_formats.conversation import Json, OpaqueItem, ReasoningField

READ, WRITE = "read_file", "write_file"


def _tool(name: str, description: str, *parameters: str) -> Json:
    properties = {parameter: {"type": "string"} for parameter in parameters}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


TOOLS = (_tool(READ, "Read a text file.", "path"), _tool(WRITE, "Write a text file.", "path", "content"))
SUM_SCHEMA: Json = {
    "type": "object",
    "properties": {"sum": {"type": "integer"}},
    "required": ["sum"],
    "additionalProperties": False,
}
NON_ASCII = 'Grüße aus Köln, привет, 你好世界, こんにちは, 안녕 🙂🚀\nShe said "ça va" \\ € → ∞'
LONG_CHARACTERS = 8192
"""vLLM 0.19.1 passes a piece of longer streamed arguments on as text."""

_SYSTEM = "You are a coding agent in a short self-test. Think briefly, then do exactly what the user asks."
_FIRST_NOTE, _SECOND_NOTE = "notes/index.txt", "notes/plan.txt"
_THOUGHT = (
    "The user wants me to follow a trail of notes. I cannot know where it leads before I have seen the note that comes "
    "next, so guessing at later paths would only waste a turn. The tool for reading takes one path and gives back the "
    "text. I will call it on this note, look for another path in the result, and go on from there until the trail ends."
)
THOUGHT_WORDS = len(_THOUGHT.split())
# Long words make many characters of few tokens, which keeps the probe quick.
_LONG_WORDS = """
    additionally alternatively approximate authentication automatically background calculation certificate circumstances
    combination communication compatibility configuration connection considered construction convenience corresponding
    declaration dependencies description destination differences distribution documentation effectively environment
    explanation expression functionality identifier immediately implementation independent information initialization
    installation instructions intermediate interpretation modification necessarily optimization particularly performance
    permissions possibility recommended replacement representation requirement respectively specification transformed
"""


class OddTurn(StrEnum):
    """What real agents put in a history, and strict templates refuse."""

    SECOND_SYSTEM = "a second system turn"
    LATE_SYSTEM = "a late system turn"
    DEVELOPER = "a developer turn"
    TWO_USERS = "two user turns in a row"
    USER_AFTER_RESULT = "a user turn after a tool result"


def _asking(task: str) -> Conversation:
    return [SystemMessage(_SYSTEM), UserMessage(task)]


QUESTION = _asking("What is 17 plus 25? Answer in one short sentence.")
QUESTION_FOR_JSON = _asking('What is 17 plus 25? Answer with a JSON object that has the key "sum".')
REMARK = _asking("Good morning! There is no task yet.")
"""It needs no tool, so a call shows that the server forced one."""
ANNOUNCED_CALL = _asking(f"Say in one sentence what you will do, and then call {READ} on notes/first.txt.")
"""The reply has a text, even if the server withholds its call."""


def reading(*paths: str) -> Conversation:
    together = " Make both calls at once, in this turn." if len(paths) > 1 else ""
    return _asking(f"Call {READ} on {' and on '.join(paths)}.{together}")


def writing(content: str) -> Conversation:
    return _asking(
        f"Call {WRITE} to write notes/copy.txt. Its content is the text between the lines of dashes, whole and "
        f"unchanged. Do not repeat the text in your thinking.\n-----\n{content}\n-----"
    )


def long_text() -> str:
    """Over `LONG_CHARACTERS`, with no repetition that could be taken for a model in a loop."""
    rng, words = random.Random(0), _LONG_WORDS.split()
    return "\n".join(f"{number}. {' '.join(rng.sample(words, 8))}" for number in range(1, 86))


def trail(
    call_id: str,
    field: ReasoningField | None,
    *,
    run: int = 0,
    ends: bool = False,
    failed_turn: bool = False,
    bare_call_id: str | None = None,
    text: str | None = None,
) -> Conversation:
    """An agent that has read a note, and should read the one that it names, or answer if the trail `ends`.

    `field` carries the earlier reasoning, if there is any. `run` makes the prompt differ from its first words on, so
    that no cache serves it. `bare_call_id` adds a second step whose reasoning the client has lost. `text` stands
    beside each call, where the content is otherwise null.
    """
    task = f"Read {_FIRST_NOTE} with {READ}. If a note names another note, read that. Otherwise tell me what it says."
    steps = [(call_id, _FIRST_NOTE, field), *([(bare_call_id, _SECOND_NOTE, None)] if bare_call_id else [])]
    last = "The meeting is on Tuesday." if ends else f"Go on in notes/part-{run}.txt"
    history: list[Message] = [SystemMessage(f"Run {run:02}. {_SYSTEM}"), UserMessage(task)]
    if failed_turn:
        # As the last message, some servers would take it for a turn to be continued.
        history.append(AssistantTurn(reasoning="I will read the note.", field=field or "reasoning", failed=True))
    for number, (identifier, path, carrier) in enumerate(steps, 1):
        call = ToolCall(identifier, READ, json.dumps({"path": path}))
        history += [
            AssistantTurn(reasoning=carrier and _THOUGHT, field=carrier or "reasoning", text=text, calls=(call,)),
            ToolResult(identifier, last if number == len(steps) else f"Go on in {_SECOND_NOTE}"),
        ]
    return history


def with_odd_turns(odd_turns: Container[OddTurn], call_id: str, field: ReasoningField | None) -> Conversation:
    """A history that is ordinary but for these."""
    reminder = "The notes are plain text files."
    turns: dict[OddTurn, list[Message]] = {
        OddTurn.SECOND_SYSTEM: [SystemMessage(reminder)],
        OddTurn.DEVELOPER: [OpaqueItem({"role": "developer", "content": reminder})],
        OddTurn.LATE_SYSTEM: [UserMessage("Hello."), AssistantTurn(text="Hello."), SystemMessage(reminder)],
        OddTurn.TWO_USERS: [UserMessage(reminder)],
        OddTurn.USER_AFTER_RESULT: [*trail(call_id, field, ends=True)[1:]],
    }
    system, task = reading(_SECOND_NOTE)
    return [system, *(turn for odd, added in turns.items() if odd in odd_turns for turn in added), task]


def after_broken_call(call_id: str, field: ReasoningField | None) -> Conversation:
    """The model once wrote arguments that are not JSON, and the agent told it so."""
    call = ToolCall(call_id, READ, f'{{"path": "{_FIRST_NOTE}')
    return [
        *reading(_FIRST_NOTE),
        AssistantTurn(reasoning=field and _THOUGHT, field=field or "reasoning", calls=(call,)),
        ToolResult(call_id, f"The arguments are not valid JSON. Call {READ} on {_FIRST_NOTE} again."),
    ]
