"""Which tests a command runs, and in which process. docs/contributing.md gives the commands."""

import compileall
import os
import signal
import sys

import pytest
from hypothesis import settings

from swarm.engines import DEFAULT_VERSION

pytest_plugins = ["tests.support.server", "tests.support.engines"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

IMPORTED_BY_COMMANDS = ("analysis", "experiments", "replay_formats", "swarm", "tests/support")
RELEASE_IN_BODY = {
    "test_0_19_loses_calls_in_merged_deltas_and_each_command_repeats_its_failure": "0.19.1",
    "test_merged_deltas_are_the_servers_fault": "0.19.1",
}
"""Tests that ask `lab` for another release, and have no `version` parameter that shows it."""


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run every test, the long acceptance runs too")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """Workers take seconds to start, which does not pay for one file. They also hide what `-s` is meant to show."""
    files = {argument.partition("::")[0] for argument in config.args}
    if (len(files) == 1 and files.pop().endswith(".py")) or config.option.capture == "no":
        return 0
    # xdist would count the machine's physical cores, not those that we may use.
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else None


def pytest_configure(config):
    # A shell's background job ignores SIGINT, and would hand that on to the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The workers fill the cores, so numpy's threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Under PYTHONDONTWRITEBYTECODE, each of some hundred commands would compile the project again.
    sys.dont_write_bytecode = False
    if not hasattr(config, "workerinput"):
        for folder in IMPORTED_BY_COMMANDS:
            compileall.compile_dir(config.rootpath / folder, quiet=2)


def release_of(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    # Beside a real client, `version` is the client's.
    name = "engine" if item.get_closest_marker("client") else "version"
    return RELEASE_IN_BODY.get(item.originalname) or parameters.get(name, DEFAULT_VERSION)


def classify(item):
    """Keep the tests of one release in one worker, and mark those that need more than the shared default engine."""
    shares_engine = "lab" in item.fixturenames
    if shares_engine:
        item.add_marker(pytest.mark.xdist_group(f"lab-{release_of(item)}"))
    another_engine = release_of(item) != DEFAULT_VERSION if shares_engine else item.get_closest_marker("engine")
    if another_engine or item.get_closest_marker("client"):
        item.add_marker(pytest.mark.extended)


# First, so that `-m` and xdist see the markers.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        classify(item)
    if config.getoption("--slow"):
        return
    chosen = config.args_source is config.ArgsSource.ARGS or config.option.markexpr or config.option.keyword
    left_out = {"slow"} if chosen else {"slow", "extended"}
    kept = {item: not any(map(item.get_closest_marker, left_out)) for item in items}
    config.hook.pytest_deselected(items=[item for item in items if not kept[item]])
    items[:] = filter(kept.get, items)
