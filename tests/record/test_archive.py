import os
import shutil
import stat

import pytest

from swarm.errors import SwarmError
from swarm.record import Attempt, Delivery, ProxyVerdict, RunInfo, RunWriter, open_run
from swarm.record.archive import Archive, reserve
from swarm.record.reader import read_history
from swarm.wire import Exchange, ReceivedCall, assemble
from tests.support.server import chat_events

DELIVERY = Delivery(repairs=("ask-again",), tries=1, text="private", calls=(ReceivedCall("1", "Read", "{}"),))
VERDICT = ProxyVerdict("ok", "none", ("announced_only",), "asked-for")


def archive(folder, **options):
    return Archive(folder, lambda: RunInfo(kind="proxy"), **options)


def add(to, *, whole=True, verdict=VERDICT, ended=1.0, **fields):
    exchange = Exchange(api="chat", request=b"{}", response=b"".join(chat_events(text="Hi")), status=200, ended=ended)
    with to.writing() as writer:
        (writer.add if whole else writer.add_verdict)(Attempt(reply=assemble(exchange), **fields), exchange, verdict)


def test_deliveries_are_kept_and_a_verdict_alone_has_no_words(tmp_path):
    kept = archive(tmp_path)
    add(kept, delivery=DELIVERY)
    add(kept, asked_by="ask-again")
    add(kept, whole=False, delivery=DELIVERY)
    add(kept, whole=False, asked_by="ask-again")
    add(kept, delivery=Delivery(text="half \ud83d"))
    kept.close()
    attempts = list(open_run(tmp_path).attempts())
    assert [(each.delivery, each.asked_by, each.counted_suspicions) for each in attempts] == [
        (DELIVERY, "", ()),
        (None, "ask-again", ()),
        (Delivery(repairs=("ask-again",), tries=1), "", ("announced_only",)),
        (None, "ask-again", ("announced_only",)),
        (Delivery(text="half ?"), "", ()),
    ]


def test_the_history_needs_no_bodies(tmp_path):
    kept = archive(tmp_path)
    add(kept, ended=1.0)
    add(kept, ended=2.0, delivery=DELIVERY)
    add(kept, ended=3.0, whole=False)
    add(kept, ended=4.0, verdict=None)
    kept.close()
    whole, counted, unjudged = read_history(tmp_path, since=2.0)
    assert (whole.load().reply.text, counted.load, unjudged.attempt.reply.text) == ("Hi", None, "Hi")
    (tmp_path / "parts.bin").unlink()
    (whole, load), _ = read_history(tmp_path, since=2.0)
    assert (whole.counted_as, whole.reply.model, whole.delivery, load()) == (
        ("ok", "none"),
        "asked-for",
        DELIVERY,
        None,
    )
    assert list(read_history(tmp_path / "new")) == []


@pytest.mark.parametrize("delivery", [None, DELIVERY])
def test_a_proxy_that_could_cure_and_recorded_no_delivery_is_noted(tmp_path, delivery):
    kept = Archive(tmp_path, lambda: RunInfo(kind="proxy", settings={"proxy": {"recover": True}}))
    add(kept, delivery=delivery)
    kept.close()
    list((recording := open_run(tmp_path)).attempts())
    assert ["what it cured" in note for note in recording.notes] == ([] if delivery else [True])


def modes(folder):
    return {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in (folder, *folder.rglob("*"))}


@pytest.mark.parametrize("umask", [0, 0o022, 0o277])
def test_a_folder_is_its_owners_alone_even_if_it_was_not(tmp_path, umask):
    before = os.umask(umask)
    try:
        for _ in range(3):
            for path in (tmp_path, *tmp_path.rglob("*")):
                path.chmod(0o755 if path.is_dir() else 0o644)
            with reserve(tmp_path):
                add(kept := archive(tmp_path))
                kept.close()
            assert modes(tmp_path) == {(True, 0o700), (False, 0o600)}
    finally:
        os.umask(before)


def test_a_folder_of_other_things_keeps_its_mode(tmp_path):
    (tmp_path / "notes.txt").touch(0o644)
    tmp_path.chmod(0o755)
    RunWriter(tmp_path, RunInfo()).close()
    assert modes(tmp_path) == {(True, 0o755), (False, 0o644), (False, 0o600)}


def replace_by_a_copy(folder):
    shutil.copytree(folder.rename(folder.with_name("moved")), folder)


@pytest.mark.parametrize(
    ("harm", "lost"),
    [
        (shutil.rmtree, 2),
        (lambda folder: (folder.rename(folder.with_name("moved")), folder.mkdir()), 2),
        (lambda folder: (folder / "attempts.jsonl").unlink(), 2),
        (lambda folder: (folder / "run.json").unlink(), 0),
        (replace_by_a_copy, 0),
    ],
)
def test_a_folder_that_goes_is_made_again_and_the_loss_is_told(tmp_path, harm, lost):
    folder, told = tmp_path / "out", []
    with reserve(folder):
        kept = archive(folder, on_loss=told.append)
        add(kept), add(kept)
        harm(folder)
        add(kept), add(kept)
        with pytest.raises(SwarmError, match="Another proxy"), reserve(folder):
            pass
        kept.close()
    recording = open_run(folder)
    assert (told, len(list(recording.attempts()))) == ([lost], 4 - lost)
    assert any("deleted or replaced" in note for note in recording.notes) == bool(lost)
    assert modes(folder) == {(True, 0o700), (False, 0o600)}
