"""The table of causes."""

import re
import shlex
from importlib import import_module
from typing import get_args

import pytest

from swarm.diagnose import CAUSES, Cause, Deployment, Party, blame, remedy_for

REMEDIES = [remedy for facts in CAUSES.values() for remedy in (facts.remedy, facts.last_resort) if remedy]


def test_every_cause_has_its_row():
    assert tuple(CAUSES) == get_args(Cause)


@pytest.mark.parametrize("command", sorted({command for remedy in REMEDIES for command in remedy.commands}))
def test_a_remedys_command_parses(command, tmp_path):
    filled = command.replace("URL", "http://localhost:8000").replace("RUN_FOLDER", str(tmp_path))
    _, name, *arguments = shlex.split(filled)
    given = import_module(f"swarm.cli.{name}").command.make_context(name, arguments).params
    values = [each for value in given.values() for each in (value if isinstance(value, tuple) else [value])]
    assert ("http://localhost:8000" in map(str, values)) == ("URL" in command)


@pytest.mark.parametrize("engine", [None, "SGLang", "llama.cpp", "Ollama"])
def test_no_remedy_sends_another_engines_user_to_vllm(engine):
    for cause in CAUSES:
        remedy = remedy_for(cause, Deployment(engine=engine))
        words = " ".join([remedy.text, *remedy.commands])
        assert not re.search("vLLM|swarm fix|enable-auto-tool-choice|URL|RUN_FOLDER", words), words


def test_the_proxy_comes_first_unless_it_is_already_curing():
    alone = Deployment(engine="vLLM", endpoint="http://gpu:9000", record="my runs")
    assert remedy_for("eos_after_think", alone).commands == (
        "swarm proxy --upstream http://gpu:9000 --port 8001",
        "swarm isolate 'my runs' --endpoint http://gpu:9000",
    )
    assert remedy_for("bad_call_id", Deployment(engine="vLLM", proxy_cures=True)).commands == ("swarm fix",)


@pytest.mark.parametrize(
    ("cause", "cured_by", "cleared", "party"),
    [
        ("parser_dropped", ["ids"], False, Party.SERVING),
        ("bad_call_id", ["engine", "ids"], False, Party.CLIENT),
        ("bad_call_id", ["engine"], False, Party.NOT_ISOLATED),
        ("history_refused", [], False, Party.CLIENT),
        ("unknown", ["temperature", "stream"], False, Party.SERVING),
        ("unknown", [], True, Party.NOT_ISOLATED),
        ("eos_after_think", [], False, Party.NOT_ISOLATED),
        ("eos_after_think", [], True, Party.MODEL),
    ],
)
def test_blame(cause, cured_by, cleared, party):
    assert blame(cause, cured_by, prompt_cleared=cleared) is party


def test_no_remedy_starts_a_second_proxy():
    behind_a_proxy = Deployment(proxy_cures=True, record="recording")
    assert not [each for cause in CAUSES for each in remedy_for(cause, behind_a_proxy).commands if "proxy" in each]
    assert [each.split()[1] for each in remedy_for("unknown", behind_a_proxy).commands] == ["isolate"]
    assert "--out recording" in remedy_for("unknown", Deployment()).commands[-1]
