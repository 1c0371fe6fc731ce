"""A run folder. An input is its files, one after another."""

from contextlib import suppress

from swarm.diagnose import summarise
from swarm.errors import SwarmError
from swarm.record import AgentOutcome, Attempt, ClientLoad, Delivery, ProxyVerdict, RunInfo, RunWriter, layout, open_run
from swarm.record.reader import read_history
from swarm.wire import Exchange, Reply
from tests.fuzz import samples
from tests.fuzz.targets import NEXT_PART, parts_of
from tests.fuzz.targets.recordings import folder_with

SOURCES = ["swarm/record/layout.py", "swarm/record/types.py", "swarm/record/terms.py"]
WORDS = []
FILES = (layout.HEADER_FILE, layout.ATTEMPTS_FILE, layout.AGENTS_FILE, layout.LOAD_FILE, layout.PARTS_FILE)


def seeds():
    with folder_with({}) as folder:
        with RunWriter(folder, RunInfo(created=0)) as writer:
            for step, sample in enumerate(sorted(samples.traffic(), key=lambda each: len(each.reply))[:3]):
                exchange = Exchange(api=sample.api, request=sample.request, response=sample.reply, status=200)
                writer.add_attempt(exchange, agent="a", step=step, retry=0, generated="a</think><|im_end|>")
            delivered = Attempt(reply=Reply(), delivery=Delivery(repairs=("ask-again",), tries=1, text="Hi"))
            writer.add(delivered, exchange, ProxyVerdict("empty", "unknown"))
            writer.add_verdict(Attempt(reply=Reply(), asked_by="ask-again"), exchange, ProxyVerdict("ok", "none"))
            writer.add_outcome(AgentOutcome(agent="a", completed=True))
            writer.finish(ClientLoad())
        return [NEXT_PART.join((folder / name).read_bytes() for name in FILES)]


def check(data):
    with folder_with(dict(zip(FILES, parts_of(data, len(FILES)), strict=True))) as folder, suppress(SwarmError):
        recording = open_run(folder)
        summarise(recording)
        for attempt in recording.attempts():
            attempt.exchange()
        for past in read_history(folder):
            assert past.load or past.attempt.counted_as
