"""What a server's error says of its cause. Engines have no codes for these, so their own wording decides."""

import re

from swarm.diagnose.vocabulary import Cause
from swarm.wire.reply import ServerError


def _any_of(*wordings: str) -> re.Pattern[str]:
    return re.compile("|".join(wordings), re.IGNORECASE)


_BUSY = (408, 429, 499, 503, 504, 529)
_NOT_ABOUT_THE_BODY = (401, 402, 403, 404, 405, 407)

_CONTEXT_FULL = _any_of(
    r"context[ _-]?(?:length|window|size|limit)",
    r"context (?:is full|overflow|shift is disabled)|exceeds? (?:the )?context",
    r"max(?:imum)?[ _](?:model|prompt|input|sequence|seq|allowed)[ _](?:len|tokens)",
    r"(?:prompt|input|conversation|messages?)(?: \(?[\w ]{0,30}\)?)? (?:is |are |was )?too (?:long|large)",
    r"(?:prompt|input)[ _](?:token count|tokens|length).{0,60}exceed",
    r"exceeded model token limit|too many (?:input )?tokens",
    r"reduce the length of the (?:messages|prompt|input)|`inputs` (?:tokens \+|must have less)",
    # vLLM works the limit out from what the prompt leaves.
    r"max_tokens must be at least 1, got -",
)
_ROLE = r"\W{0,2}(?:system|developer|user|assistant|tool|function|human)\W{0,2}"
_HISTORY_REFUSED = _any_of(
    r"roles? must alternate|must alternate between",
    r"alternating (?:roles|user)|consecutive .{0,30}(?:messages|roles|turns)",
    r"(?:unexpected|unknown|invalid|unsupported|incorrect|unrecognized) (?:message )?role",
    r"roles? (?:is |are )?(?:not )?supported",
    rf"(?:last|first|final) (?:message|role|turn)\b.{{0,40}}(?:must|should|to be|{_ROLE})|role {_ROLE}",
    rf"{_ROLE} (?:role|message|turn|prompt|instruction)s?\b.{{0,60}}(?:must|not |only|can't|should|allowed|without)",
    rf"(?:only|multiple|more than one|2 or more|at least one)\b.{{0,30}}{_ROLE} (?:role|message|turn)",
    rf"must (?:start|begin|end) with.{{0,30}}{_ROLE}",
    r"no user (?:query|message)|prefill is incompatible|does not support assistant (?:message )?prefill",
    r"tool[ _]?call[ _]?ids?\b|tool_use_id|tool_(?:use|result)\W{1,2}(?:ids?|blocks?)|same number of function calls",
    r"no tool (?:output|call) found|function (?:call|response) turn|single tool.calls? at once|tool call with no",
    r"(?:reasoning_content|reasoning_text|thinking|thought_signature)\b.{0,60}(?:missing|passed back)",
    r"missing.{0,20}(?:reasoning_content|thought_signature)",
    r"more tool responses than|no tool calls but found|tool_calls (?:entries|of type)",
    r"invalid messages? (?:for|at|without)",
    r"without its required|invalid tool call arguments|tool call arguments as JSON|invalid message (?:content|format)",
    r"\b(?:messages|input)(?:\[\d+\]|\.\d+)|ChatRequest\.messages",
    r"(?:function|tool.?calls?)\W{1,2}arguments\b.{0,60}(?:JSON|must)",
    # A template fails in these ways on a turn that lacks a field, or has it in another type.
    r"item pairs from a mapping|object\W? has no attribute \W(?:items|content|arguments|function|tool_calls)\W",
    r"can only concatenate str",
)
# Only a history makes a template raise, or has JSON inside its JSON. A 500 in these words may be a parser's.
_TEMPLATE_RAISED = _any_of(
    r"jinja.{0,12}(?:exception|error)|TemplateError|raise_exception|error rendering.{0,30}template"
)
_INNER_JSON = _any_of(r"line \d+ column \d+ \(char \d+\)")
_ABOUT_THE_REQUEST = _any_of(
    r"--(?:enable-auto-tool-choice|tool-call-parser|jinja)",
    r"does not support (?:tools|thinking)|json_invalid|JSON decode error",
    r"request body|body of your request|default chat template|\btools(?:\[\d+\]|\.\d+)",
)
_PARSER_FAILED = _any_of(
    r"(?:error parsing|(?:failed to|could not|unable to) parse) (?:\w+ )?(?:tool|function).?calls?(?! arguments as)",
    r"XML syntax error|failed to parse input at pos|invalid diff|tool_use_failed|failed to call a function",
    r"unexpected tokens remaining in message header|unexpected token \d+ while expecting|tool call validation failed",
)
_FIELD = re.compile(r"""["']loc["']: ?[(\[](?:["']body["'], ?)?["'](\w+)["'](, ?[^ )])?""")
# Servers quote the request or the output, which can hold any words.
_QUOTATION = re.compile(r"""(?:["']input["']:|input_value=|raw=|at pos \d+:).*""", re.DOTALL)


def cause_of_error(error: ServerError) -> Cause:
    """Why the request failed or was refused. It is `parser_dropped` where the server gave up on its model's output."""
    is_clients = error.status is not None and 400 <= error.status < 500
    if error.status in _BUSY:
        return "transport"
    if error.status in _NOT_ABOUT_THE_BODY:
        return "request_refused"
    if (error.status or 400) < 500 and (field := _FIELD.search(error.message)):
        return "history_refused" if field[1] in ("messages", "input") and field[2] else "request_refused"
    words = f"{error.labels} {_QUOTATION.sub('at pos', error.message)}"
    if _PARSER_FAILED.search(words):
        return "parser_dropped"
    if _CONTEXT_FULL.search(words):
        return "context_full"
    if _ABOUT_THE_REQUEST.search(words) and not _TEMPLATE_RAISED.search(words):
        return "request_refused"
    if _HISTORY_REFUSED.search(words) or _TEMPLATE_RAISED.search(words) or (is_clients and _INNER_JSON.search(words)):
        return "history_refused"
    return "request_refused" if is_clients else "transport"
