"""Record Claude Code's and Codex's logs anew, against the lab: python -m tests.importers.record_sessions FOLDER

FOLDER is where `npm install @anthropic-ai/claude-code @openai/codex` was run. Each CLI gets a scratch home, a dummy key
and an empty environment. The clients' own prompts and this machine's paths are taken out of the logs.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

from swarm.engines import LabEngine, start_engine
from swarm.lab.script import LabScript
from tests.importers.record_fixtures import FIXTURES, LEFT_OUT
from tests.support.responses import call_item, responses_events, text_item, thinking_item
from tests.support.server import Answer, ScriptedServer, error_answer

ENGINE = "0.35.0"
MODEL = "swarm-lab/kimi-k2"
PROMPT = "Read a.txt."
WORDS = "I think a while.</think>Here are quite a few words of text."
CLAUDE_SETTINGS = {
    "ANTHROPIC_API_KEY": "dummy",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_AUTOUPDATER": "1",
    "CLAUDE_CODE_MAX_RETRIES": "1",
    "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "60",
}
CODEX_FEATURES_OFF = (
    "apps plugins remote_plugin daemon_auto_start daemon_updates in_app_updates api_key_model_discovery "
    "unbounded_connection_retries shell_snapshot"
)
CODEX_SETTINGS = {
    "model_provider": '"lab"',
    "analytics.enabled": "false",
    "feedback.enabled": "false",
    "check_for_update_on_startup": "false",
    "otel.metrics_exporter": '"none"',
    "web_search": '"disabled"',
    **{f"features.{name}": "false" for name in CODEX_FEATURES_OFF.split()},
}
PRIVATE_KEYS = {
    *("attachment", "base_instructions", "instructions", "user_instructions", "developer_instructions", "description"),
    *("system", "state", "toolUseResult", "rendered", "output", "thread_settings", "permission_profile", "item"),
    *("internal_chat_message_metadata_passthrough", "metadata", "cacheControl", "betas", "git", "gitBranch"),
}
# The importer goes by these words, which open two of Claude Code's own messages.
KEPT_OPENINGS = ("[Your previous response had no visible output", "Your response above was cut off mid-stream")


def calls(*written):
    inner = "".join(
        f"<|tool_call_begin|>{call_id}<|tool_call_argument_begin|>{arguments}<|tool_call_end|>"
        for call_id, arguments in written
    )
    return f"<|tool_calls_section_begin|>{inner}<|tool_calls_section_end|>"


def work(tool, arguments, *between):
    """Two calls, a call with broken arguments, `between`, and a call that vLLM drops for its id."""
    return (
        "Look.</think>I will read it." + calls((f"functions.{tool}:0", arguments), (f"functions.{tool}:1", arguments)),
        "Again.</think>" + calls((f"functions.{tool}:2", arguments[:-4])),
        *between,
        "I will read it.</think>" + calls((f"functions_{tool}_4", arguments)),
        "Fine.</think>Done.",
    )


DELEGATION = '{"description": "d", "prompt": "Say one.", "run_in_background": false}'
SESSIONS = {
    "claude": {
        "work": (
            work(
                "Read",
                '{"file_path": "a.txt"}',
                "Share.</think>" + calls(("functions.Agent:3", DELEGATION)),
                "Count.</think>One.",
                " ".join(f"Step {number}." for number in range(60)),
            ),
            [],
        ),
        "empty": (("</think>", WORDS), []),
        "errors": ((WORDS,), [500, 503]),
        "cut": ((WORDS,), ["cut"] * 4),
    },
    "codex": {
        "work": (work("exec_command", '{"cmd": "cat a.txt"}'), []),
        "empty": (("</think>",), []),
        "errors": ((WORDS,), [500, 400]),
        "cut": ((WORDS,), ["cut"] * 2),
        "recovers": ((WORDS,), ["cut"]),
        "limit": ((WORDS,), ["limit"] * 2),
    },
}
"""For each session: what the model writes, and how the replies are spoilt in turn."""


def relay(url, faults):
    """A server in front of the lab."""
    remaining, server = list(faults), ScriptedServer()

    def forward(route, body):
        fault = remaining.pop(0) if remaining and body["model"] == MODEL else None
        if isinstance(fault, int) or body["model"] != MODEL:
            return error_answer(fault or 404, "busy")
        sent = json.dumps(body | ({"max_output_tokens": 3} if fault == "limit" else {})).encode()
        with urllib.request.urlopen(
            urllib.request.Request(url + route, sent, {"Content-Type": "application/json"})
        ) as got:
            events = [event + b"\n\n" for event in got.read().split(b"\n\n") if event]
            return Answer(
                events[:-5] if fault == "cut" else events, headers={"Content-Type": got.headers["Content-Type"]}
            )

    server.routes["/v1/messages"] = lambda body: forward("/messages", body)
    server.routes["/v1/responses"] = lambda body: forward("/responses", body)
    return server


def run(program, url, home):
    (home / "a.txt").write_text("one\n")
    environment = {"HOME": str(home), "TMPDIR": str(home), "PATH": f"{Path(shutil.which('node')).parent}:/usr/bin:/bin"}
    if program.name == "claude":
        arguments = ["-p", PROMPT, "--model", MODEL, "--tools", "Read,Agent"]
        environment |= CLAUDE_SETTINGS | {"ANTHROPIC_BASE_URL": url.removesuffix("/v1")}
    else:
        provider = f'name="lab",base_url="{url}",env_key="LAB_KEY",request_max_retries=0,stream_max_retries=1'
        settings = CODEX_SETTINGS | {"model_providers.lab": f'{{{provider},wire_api="responses"}}'}
        flags = [f"--config={name}={value}" for name, value in settings.items()]
        arguments = ["exec", "--skip-git-repo-check", "--model", MODEL, *flags, PROMPT]
        environment["LAB_KEY"] = "dummy"
    subprocess.run([program, *arguments], env=environment, cwd=home, input=b"", capture_output=True, timeout=120)


def scrub(value):
    if isinstance(value, list):
        return [scrub(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("role") in ("user", "system", "developer"):
        content = value["content"]
        opening = next((words for words in KEPT_OPENINGS if str(content).startswith(words)), LEFT_OUT)
        return {"role": value["role"], "content": opening if isinstance(content, str) else []}
    if "input_schema" in value:
        return {"name": value["name"], "input_schema": {"required": value["input_schema"].get("required", [])}}
    if value.get("type") == "tool_use":
        return value
    return {key: scrub(item) for key, item in value.items() if key not in PRIVATE_KEYS}


def keep(log, home, copy):
    rows = [json.loads(line) for line in log.read_text().replace(str(home), "/home/user").splitlines()]
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.write_text("".join(json.dumps(scrub(row), separators=(",", ":")) + "\n" for row in rows))


def record_fork(installed):
    """Codex hands its history to a sub-agent, which stops after thinking once it has made one call."""

    def respond(body):
        results = [item["output"] for item in body["input"] if item.get("type") == "function_call_output"]
        command = call_item("exec_command", '{"cmd": "cat a.txt"}')
        if any("Say one." in str(item) for item in body["input"] if item.get("role") == "user"):
            step = [] if body["input"][-1].get("type") == "function_call_output" else [command]
        elif len(results) in (1, 2):
            given = {"message": "Say one.", "fork_context": True}
            given = given if len(results) == 1 else {"targets": [json.loads(results[1])["agent_id"]]}
            name = "spawn_agent" if len(results) == 1 else "wait_agent"
            step = [call_item(name, json.dumps(given)) | {"namespace": "multi_agent_v1"}]
        else:
            step = [text_item("Done.")] if results else [text_item("I will read it."), command]
        items = [item | {"call_id": f"call_{len(body['input'])}"} if "name" in item else item for item in step]
        usage = {"input_tokens": len(body["input"]), "output_tokens": 20, "total_tokens": len(body["input"]) + 20}
        return Answer(responses_events([thinking_item("Look.") | {"summary": []}, *items], usage=usage))

    server = ScriptedServer(respond)
    with tempfile.TemporaryDirectory() as scratch:
        run(installed / "node_modules/.bin/codex", server.url, home := Path(scratch))
        for log in home.glob(".codex/sessions/**/*.jsonl"):
            about = json.loads(log.read_text().partition("\n")[0])["payload"]
            name = "fork" if about.get("forked_from_id") else "forking"
            keep(log, home, FIXTURES / f"codex-{about['cli_version']}" / f"{name}.jsonl")
    server.stop()


def record(installed, url, set_script):
    for client, package in (("claude", "@anthropic-ai/claude-code"), ("codex", "@openai/codex")):
        version = json.loads((installed / "node_modules" / package / "package.json").read_text())["version"]
        kept = FIXTURES / f"{package.partition('/')[2]}-{version}"
        shutil.rmtree(kept, ignore_errors=True)
        for name, (literal, faults) in SESSIONS[client].items():
            set_script(LabScript(behaviour="literal", literal=literal))
            server = relay(url, faults)
            with tempfile.TemporaryDirectory() as scratch:
                home = Path(scratch)
                run(installed / "node_modules/.bin" / client, server.url, home)
                for log in [*home.glob(".claude/projects/*/*-*-*.jsonl"), *home.glob(".codex/sessions/**/*.jsonl")]:
                    keep(log, home, kept / f"{name}.jsonl")
                for log in home.glob(".claude/projects/*/*/subagents/*.jsonl"):
                    keep(log, home, kept / name / "subagents" / log.name)
            server.stop()


if __name__ == "__main__":
    with start_engine(LabEngine(version=ENGINE)) as engine:
        record(Path(sys.argv[1]).absolute(), engine.url, engine.lab.set_script)
    record_fork(Path(sys.argv[1]).absolute())
