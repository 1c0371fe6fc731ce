"""The cause of an error, from its status and its words."""

import json

import pytest

from swarm.diagnose import judge
from swarm.diagnose.refusals import cause_of_error
from swarm.wire import Exchange, assemble
from swarm.wire.documents import parse
from swarm.wire.events import read_error

ERRORS = {
    "history_refused": [
        (400, "System message must be at the beginning."),
        (500, "Jinja Exception: Conversation roles must alternate user/assistant/user/assistant/..."),
        (400, "Unexpected message role."),
        (400, "System role not supported"),
        (400, "Unexpected role 'user' after role 'tool'"),
        (400, "Expecting ',' delimiter: line 1 column 20 (char 19)"),
        (500, "Failed to parse tool call arguments as JSON: [json.exception.parse_error.101]"),
        (400, "invalid tool call arguments"),
        (422, "[{'loc': ('body', 'messages', 2, 'reasoning'), 'input': 'the context length'}]"),
        (400, "messages.1: `tool_use` ids were found without `tool_result` blocks"),
        (400, "[{'loc': ('body', 'input', 'str'), 'msg': 'Input should be a valid string'}]"),
        (400, "More tool responses than tool calls"),
        (400, "Can only get item pairs from a mapping."),
    ],
    "context_full": [
        (400, "This model's maximum context length is 4096 tokens. However, you requested 5000 tokens."),
        (400, "The input (9000 tokens) is longer than the model's context length (8192 tokens)."),
        (400, "the request exceeds the available context size, try increasing it"),
        (500, "Context size has been exceeded."),
        (400, "prompt is too long: 210000 tokens > 200000 maximum"),
        (400, "The decoder prompt (length 9000) is longer than the maximum model length of 8192."),
    ],
    "request_refused": [
        (401, "Unauthorized"),
        (404, "The model `a` does not exist."),
        (400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'),
        (500, "tools param requires --jinja flag"),
        (400, "[{'loc': ('body', 'top_k'), 'input': 'roles must alternate'}]"),
        (400, "temperature must be non-negative, got -1."),
    ],
    "parser_dropped": [
        (500, 'error parsing tool call: raw=\'{"a": "context length"\', err=unexpected end of JSON input'),
        (500, "Failed to parse input at pos 12: <tool_call>"),
    ],
    "transport": [
        (429, "Too many tokens, please wait."),
        (503, "Loading model"),
        (500, "EngineCore encountered an issue."),
        (500, "Expecting value: line 1 column 1 (char 0)"),
        (500, "context deadline exceeded"),
        (500, "[{'type': 'missing', 'loc': ('response', 'choices', 0)}]"),
        (502, "Bad Gateway"),
    ],
}


@pytest.mark.parametrize(
    ("cause", "status", "message"), [(cause, *error) for cause, errors in ERRORS.items() for error in errors]
)
def test_an_error_has_one_cause_as_a_status_and_inside_a_stream(cause, status, message):
    body = json.dumps({"error": {"message": message, "code": status}}).encode()
    for error in (parse(body), parse(message.encode()) or message):
        assert cause_of_error(read_error(error, status)) == cause
    for api in ("chat", "responses", "messages"):
        for code, response in ((status, body), (200, body), (200, b"data: %s\n\n" % body)):
            verdict = judge(assemble(Exchange(api=api, request=b"", status=code, response=response)))
            assert (verdict.symptom, verdict.cause) == ("http_error", cause)
