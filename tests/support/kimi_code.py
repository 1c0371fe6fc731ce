"""The real kimi-code CLI against a scripted server."""

import json
import subprocess
from functools import partial

from swarm.agents.clients.install import find_program
from swarm.agents.clients.scratch import ModelAddress, Scratch
from swarm.agents.settings import RunSettings
from tests.support.server import MODEL, Answer, chat_answer, chat_events, chunk, error_answer, event

FILES = {f"{name}.txt": f"This is {name}.\n" for name in "abcdefgh"}


def read(call_id, name):
    return call_id, "Read", json.dumps({"path": f"{name}.txt"})


def unfinished(*arguments, ending, **keywords):
    """A stream without its finish reason. The pause lets the client read it before a reset."""
    return Answer([*chat_events(*arguments, **keywords)[:-2], 0.3], ending=ending)


def with_usage(answer, prompt_tokens):
    usage = event({"choices": [], "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": 5}})
    return Answer([*answer.chunks[:-1], usage, answer.chunks[-1]])


def every_kind_of_reply():
    """Each answer with the symptom that the CLI's records should show. Successes between failures keep waits short."""
    odd_calls = [read("functions.Read:0", "b"), ("functions.Read:1", "Read", '{"path": "c'), ("x", "Nope", "")]
    spaced = ("functions_Read_1", "Read", '{ "path": "\\u0064.txt", "n_lines": 2.0 }')
    return [
        (chat_answer("one", calls=[read("functions.Read:0", "a")]), "ok"),
        (chat_answer("I will read b.", "\n"), "think_only"),
        (unfinished("cut thought", "cut text", ending="reset"), "cut"),
        (chat_answer("two", " ", odd_calls), None),
        (error_answer(503, "busy", **{"Retry-After": "1"}), "http_error"),
        (chat_answer("long thought", finish="length"), "truncated"),
        (chat_answer(text="No thinking.", calls=[spaced, read("functions.Read:0", "e")]), "ok"),
        (chat_answer(), "empty"),
        (unfinished("cut call", calls=[("y", "Read", '{"pa')], ending="reset"), "cut"),
        (unfinished("closed early", calls=[read("z" * 70, "f")], ending="clean"), "cut"),
        (Answer([chunk({"reasoning": "dying"}), event({"error": {"message": "engine died"}})]), "http_error"),
        (chat_answer("says tool_calls", finish="tool_calls"), "think_only"),
        (chat_answer("three", calls=[read("same", "g"), read("same", "h")], finish="length"), "truncated"),
        (chat_answer("filtered", finish="content_filter"), "think_only"),
    ]


def run_cli(version, server, root, prompt="Read the files.", **settings):
    """Run one prompt to its end, and return the session's folder."""
    root.mkdir()
    scratch = Scratch(root, RunSettings(**settings), ModelAddress(server.url, MODEL), FILES)
    with scratch.start(find_program(f"kimi-code@{version}", print), prompt) as child:
        child.wait(240)
    assert scratch.session(), scratch.last_words()
    return scratch.session()


def export_session(version, scratch, export, prompt, then=None):
    """Run `prompt`, which may fail, continue with `then` if given, and have the CLI write the zip `export`."""
    cli = find_program(f"kimi-code@{version}", print).command
    run = partial(subprocess.run, env=scratch.environment, cwd=scratch.workspace, stdin=subprocess.DEVNULL, timeout=120)
    run([*cli, "-p", prompt])
    if then:
        run([*cli, "--continue", "-p", then], check=True)
    run([*cli, "export", scratch.session().name, "--output", export], check=True)
