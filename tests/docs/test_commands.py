"""The commands that the manual prints are ones that the product takes."""

import importlib.util
import json
import re
import shutil

import click
import pytest

from swarm.cli.group import swarm as root_command
from tests.docs.pages import PAGES, ROOT, blocks, commands, name_of
from tests.support.command import swarm
from tests.support.experiments import copies_ids, one_at_a_time, write_planted
from tests.support.server import ScriptedServer, chat_answer, chat_events, one_call_then_done

PLACEHOLDER = re.compile(r"[A-Z][A-Z_]*|\.\.\.|…|\$.*")
SERVER_IN_THE_MANUAL = "http://localhost:8000"
DROPPED_CALL = (
    "I will look.</think><|tool_calls_section_begin|><|tool_call_begin|>functions_Glob_1"
    '<|tool_call_argument_begin|>{"pattern": "*"}<|tool_call_end|><|tool_calls_section_end|><|im_end|>'
)


def parse(words, is_whole=True):
    """Raise what click would, but take any path and any placeholder."""
    command = root_command
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        name, *words = words
        if PLACEHOLDER.fullmatch(name):
            return
        if (command := command.get_command(None, name)) is None:
            raise click.UsageError(f"No such command: {name}")
    context = click.Context(command)
    try:
        values, surplus, _ = command.make_parser(context).parse_args(list(words))
    except click.BadOptionUsage:
        if is_whole:
            raise
        return
    if surplus:
        raise click.UsageError(f"Unexpected arguments: {surplus}")
    for parameter in command.params:
        value = values.get(parameter.name)
        given = [each for each in (value if isinstance(value, list | tuple) else [value]) if isinstance(each, str)]
        if is_whole and parameter.required and not given and not values.get("help"):
            raise click.MissingParameter(ctx=context, param=parameter)
        for each in given:
            if not (isinstance(parameter.type, click.Path | click.File) or PLACEHOLDER.fullmatch(each)):
                parameter.type.convert(each, parameter, context)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_swarm_command_parses(page):
    refused = []
    for command in commands(page, "swarm"):
        try:
            parse(command.words, command.is_whole)
        except click.UsageError as error:
            refused.append(f"swarm {' '.join(command.words)}: {error.format_message()}")
    assert refused == []


@pytest.mark.parametrize(
    "line", ["chek URL", "lab start", "run --agent 3", "run --agents many", "run --api grpc", "proxy", "check URL more"]
)
def test_a_wrong_command_would_be_noticed(line, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```sh\ntrue | KEY=1 swarm \\\n  {line} > out  # it's wrong\n```\n")
    (command,) = commands(page, "swarm")
    assert command.words == line.split()
    with pytest.raises(click.UsageError):
        parse(command.words)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_script_and_test_that_is_named_exists(page):
    for words, *_ in commands(page, "python"):
        if words[0] == "-m":
            assert importlib.util.find_spec(words[1]), words
        elif words[0].endswith(".py"):
            assert (ROOT / words[0]).exists(), words
    for words, *_ in commands(page, "pytest"):
        assert all((ROOT / word.partition("::")[0]).exists() for word in words if word.startswith("tests/")), words


def drops_a_second_call(body):
    """The first attempt after a tool's result is a think-only stop. The failed turn marks the retry."""
    if body["messages"][-1]["role"] == "tool":
        return chat_answer("I will look.", raw=DROPPED_CALL)
    return one_call_then_done(body)


@pytest.fixture(scope="module")
def failing_server():
    server = ScriptedServer(drops_a_second_call)
    yield server.url.removesuffix("/v1")
    server.stop()


@pytest.fixture(scope="module")
def readers_files(failing_server, tmp_path_factory):
    """What the manual assumes that its reader has, or made on an earlier page."""
    folder = tmp_path_factory.mktemp("reader")
    (folder / "reply.txt").write_bytes(b"".join(chat_events("I will look.")))
    (folder / "tasks.txt").write_text("Read a.txt.\n")
    (folder / "my-project").mkdir()
    (folder / "my-project/a.txt").write_text("Hello\n")
    (folder / "acme.json").write_text(blocks(ROOT / "docs/reference/formats.md", "json")[0])
    (folder / "counts.csv").write_text(blocks(ROOT / "docs/reference/statistics.md", "csv")[0])
    (folder / "mine.toml").write_text(blocks(ROOT / "docs/guides/experiment.md", "toml")[0])
    (folder / "cases.toml").write_text(blocks(ROOT / "docs/guides/parser.md", "toml")[0])
    shutil.copytree(ROOT / "docs/findings/lab", folder / "runs/quick")
    write_planted(folder / "runs/mine", copies_ids, one_at_a_time([("ids", "received")], blocks=2), steps=2)
    done = swarm("run", "--endpoint", failing_server, "--agents", 2, "--out", "runs/first", "--json", cwd=folder)
    assert json.loads(done.stdout)["main_cause"] == "bad_call_id"
    return folder


def is_quick(words, folder):
    """Whether a command ends in seconds, and needs only the files in `folder` and the test's own server."""
    if any(PLACEHOLDER.fullmatch(word) or ("://" in word and word != SERVER_IN_THE_MANUAL) for word in words):
        return False
    match words:
        case ["inspect" | "compare" | "report" | "share", path, *_]:
            return (folder / path).exists()
        case ["check" | "run", *rest]:
            return SERVER_IN_THE_MANUAL in rest and "--client" not in rest
        case ["experiment" | "parity", *rest]:
            return not {"--show", "--dry-run", "--list"}.isdisjoint(rest)
        case ["fix", "--for", subject]:
            return "/" not in subject or (folder / subject).exists()
    return words[0] == "fix" or words[:2] == ["lab", "list"]


def test_most_commands_have_an_example_that_is_run(readers_files):
    whole = [command.words for page in PAGES for command in commands(page, "swarm") if command.is_whole]
    run = {words[0] for words in whole if is_quick(words, readers_files)}
    assert run >= {"check", "compare", "experiment", "fix", "inspect", "report", "run", "share"}
    assert set(root_command.list_commands(None)) - {words[0] for words in whole} <= {"completion"}


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page, "swarm"))], ids=name_of)
def test_the_quick_commands_run(page, readers_files, failing_server, tmp_path):
    folder = shutil.copytree(readers_files, tmp_path / "reader")
    for words, is_whole, output_file in commands(page, "swarm"):
        if not (is_whole and is_quick(words, folder)):
            continue
        if "--out" in words and words[0] == "run":
            shutil.rmtree(tmp_path / "reader/runs/first")
        arguments = [failing_server if word == SERVER_IN_THE_MANUAL else word for word in words]
        done = swarm(*arguments, cwd=folder)
        # The server fails on purpose, so a gate must trip.
        assert done.returncode == (3 if words[0] == "check" or "--fail-above" in words else 0), (words, done.stderr)
        if output_file:
            (folder / output_file).write_text(done.stdout)
