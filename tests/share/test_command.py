"""`swarm share`, and the commands that read its bundle."""

import json
import zipfile
from collections import Counter
from pathlib import Path
from random import Random

import pytest
from markdown_it import MarkdownIt

from swarm.diagnose import judge_recording
from swarm.errors import SwarmError
from swarm.importers.bundle import MAX_UNPACKED_BYTES
from swarm.importers.detect import open_recordings
from swarm.isolate.sources import open_source
from swarm.record import Attempt, RunInfo, RunWriter
from swarm.share.sharing import share
from swarm.wire import Exchange, Reply
from tests.share.planted import plant, unpacked
from tests.support.command import swarm, swarm_json

TESTS = Path(__file__).parents[1]
RECORDS = [
    *TESTS.glob("diagnose/captures/*"),
    *TESTS.glob("lab/smollm3/*"),
    *TESTS.glob("importers/fixtures/*"),
]
REQUEST = json.dumps({"model": "kimi", "messages": [{"role": "user", "content": "Find the tide tables."}]}).encode()
THOUGHT, ANSWER, CUT_OFF = ({"reasoning": "Hm."}, "stop"), ({"content": "Here."}, "stop"), ({"content": "He"}, "length")


def record(folder, replies, request=REQUEST, generated=None, info=None):
    with RunWriter(folder, info or RunInfo(kind="proxy")) as writer:
        for step, (message, finish) in enumerate(replies):
            body = json.dumps({"choices": [{"message": message, "finish_reason": finish}]}).encode()
            attempt = Attempt(reply=Reply(), step=step, generated=generated)
            writer.add(attempt, Exchange(api="chat", request=request, response=body, status=200))
    return folder


def verdicts(path, decoder=None):
    judged = (each for recording in open_recordings(path) for each in judge_recording(recording, decoder))
    return [(each.verdict.symptom, each.verdict.cause) for each in judged]


@pytest.mark.parametrize("path", sorted(RECORDS), ids=lambda path: path.name)
def test_every_failure_of_a_real_record_keeps_its_verdict(tmp_path, path):
    expected = path / "expected.json"
    decoder = (lambda _: json.loads(expected.read_text())["decoded_tokens"]) if expected.is_file() else None
    failures = [verdict for verdict in verdicts(path, decoder) if verdict[0] != "ok"]

    outcome = share(open_recordings(path), tmp_path / "b.zip", failures=100, decoder=decoder, random=Random(0))

    assert (verdicts(tmp_path / "b.zip") if outcome.manifest else []) == failures


def test_a_bundle_holds_some_of_each_kind_and_the_counts_of_the_whole(tmp_path):
    record(tmp_path / "proxy" / "1", [THOUGHT] * 20 + [ANSWER] * 5)
    record(tmp_path / "proxy" / "2", [CUT_OFF, THOUGHT])

    told = swarm_json("share", "proxy", "--failures", 3, cwd=tmp_path)
    seen = swarm_json("inspect", told["bundle"], cwd=tmp_path)

    assert (told["attempts"], told["symptoms"]) == (27, {"think_only": 21, "ok": 5, "truncated": 1})
    assert [each["number"] for each in told["shared"]] == [20, 26, 27]
    assert [each["symptom"] for each in seen["records"]] == ["think_only", "truncated", "think_only"]
    assert "3 of the 22 failure(s) among 27 attempt(s)" in seen["notes"][0]
    assert "| 21 | 2 | 0 |" in unpacked(tmp_path / told["bundle"])["README.md"].decode()


def test_a_maintainer_can_inspect_it_and_replay_it(tmp_path):
    plant(tmp_path / "run", 0, "chat", stream=True)
    bundle = tmp_path / "new" / "report.zip"
    done = swarm("share", tmp_path / "run", "--out", bundle)
    with zipfile.ZipFile(bundle) as archive:
        archive.extractall(tmp_path / "unpacked")
    summary = (tmp_path / "unpacked" / "README.md").read_text(encoding="utf-8")

    assert done.returncode == 0
    assert "1 of the 1 failure(s)" in done.stdout
    assert verdicts(bundle) == verdicts(tmp_path / "unpacked") == [("lost_call", "parser_dropped")]
    assert all(fact in summary for fact in ("`vLLM`", "`0.28.0`", "`Kimi-K2-x`", "`parser_dropped`", "may not provoke"))
    assert len(open_source(bundle).requests[0].history) == 4


def test_model_text_stays_text_in_the_summary(tmp_path):
    record(tmp_path / "run", [({"reasoning": "```\n\n<input name> [user](#key)\x1b\n```\n# end"}, "stop")])
    share(open_recordings(tmp_path / "run"), tmp_path / "b.zip")
    page = MarkdownIt().render(unpacked(tmp_path / "b.zip")["README.md"].decode())

    assert "&lt;input name&gt; [user](#key)\\x1b" in page
    assert "<h1>end" not in page


def test_a_format_that_was_given_goes_along_without_its_name(tmp_path):
    format = {"name": "payroll", "end_tokens": ["<|halt|>"], "thinking": {"open": "<muse>", "close": "</muse>"}}
    (tmp_path / "format.json").write_text(json.dumps(format | {"notes": ["From /home/ada."]}))
    record(tmp_path / "run", [THOUGHT], generated="<muse>Hm.</muse><|halt|>")

    swarm_json("share", "run", "--format", "format.json", "--out", "b.zip", cwd=tmp_path)

    assert verdicts(tmp_path / "b.zip") == [("think_only", "eos_after_think")]
    assert not any(b"payroll" in content or b"/home" in content for content in unpacked(tmp_path / "b.zip").values())


def test_undecoded_tokens_are_noted_and_never_decoded_wrongly(tmp_path):
    told = swarm_json("share", TESTS / "diagnose/captures/0.28.0-bad-ids", "--out", tmp_path / "b.zip")
    (recording,) = open_recordings(tmp_path / "b.zip")
    (attempt,) = recording.attempts()

    assert "--tokenizer" in told["notes"][-1]
    assert "holds no token ids" in recording.notes[-1]
    assert set(attempt.reply.token_ids) == set(attempt.reply.prompt_token_ids) == {-1}


def test_a_failure_whose_verdict_changes_is_left_out_and_named(tmp_path):
    # The repeats were asked for, which no one can tell once their number is replaced.
    request = json.dumps({"messages": [{"role": "system", "content": "Say hello 120 times."}]}).encode()
    repeating = ({"content": "hello " * 120}, "tool_calls")
    record(tmp_path / "mixed", [repeating, THOUGHT], request)
    record(tmp_path / "alone", [repeating], request)

    told = swarm_json("share", "mixed", "--out", "mixed.zip", cwd=tmp_path)
    done = swarm("share", "alone", "--out", "alone.zip", cwd=tmp_path)

    assert [(each["number"], each["symptom"]) for each in told["left_out"]] == [(1, "lost_call")]
    assert verdicts(tmp_path / "mixed.zip") == [("think_only", "unknown")]
    assert (done.returncode, (tmp_path / "alone.zip").exists()) == (1, False)
    assert (
        "Left out: attempt 1 (lost_call, unknown), since with its text replaced it is judged degenerate" in done.stdout
    )


def test_no_failure_is_said_and_nothing_is_written(tmp_path):
    done = swarm("share", record(tmp_path / "run", [ANSWER]), cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr == "Error: No bundle was written. There is no failure among the 1 attempt(s).\n"
    assert not list(tmp_path.glob("*.zip"))


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "b.zip").write_text("mine")
    done = swarm("share", record(tmp_path / "run", [THOUGHT]), "--out", tmp_path / "b.zip")
    assert (done.returncode, (tmp_path / "b.zip").read_text()) == (1, "mine")
    assert "exists already" in done.stderr


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(SwarmError, match=r"Cannot write .*b\.zip: Not a directory"):
        share(open_recordings(record(tmp_path / "run", [THOUGHT])), tmp_path / "file" / "b.zip")


@pytest.fixture
def files(tmp_path):
    share(open_recordings(record(tmp_path / "run", [THOUGHT])), tmp_path / "good.zip")
    return unpacked(tmp_path / "good.zip")


def zipped(path, files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"swarm_bundle": 1', b'"swarm_bundle": 2', "has format 2"),
        (b'"number": 1', b'"number": "../../run"', "damaged bundle: bundle.json: Expected `int`"),
        (b'"number": 1', b'"number": 2', "lacks attempts/2.request.json"),
        (b'"api": "chat"', b'"api": "mail"', "an API that this swarm does not know"),
        (b'"runs"', b'"runs\xff', "damaged bundle"),
    ],
)
def test_a_damaged_manifest_is_refused_by_name(tmp_path, files, old, new, message):
    files["bundle.json"] = files["bundle.json"].replace(old, new)
    with pytest.raises(SwarmError, match=message):
        verdicts(zipped(tmp_path / "b.zip", files))


def test_a_damaged_zip_is_refused_by_name(tmp_path, files):
    whole = zipped(tmp_path / "b.zip", files, zipfile.ZIP_STORED).read_bytes()
    for content, message in [(whole[:-40], "a whole bundle"), (whole.replace(b"choices", b"chooses"), "Bad CRC")]:
        (tmp_path / "b.zip").write_bytes(content)
        with pytest.raises(SwarmError, match=message):
            verdicts(tmp_path / "b.zip")
    with pytest.raises(SwarmError, match="not compressed as a bundle is"):
        verdicts(zipped(tmp_path / "b.zip", files, zipfile.ZIP_BZIP2))


def test_a_bundle_over_the_limit_is_refused_unread(tmp_path, files):
    with zipfile.ZipFile(zipped(tmp_path / "b.zip", files), "a") as archive:
        archive.writestr("padding", b"")
        archive.getinfo("padding").file_size = MAX_UNPACKED_BYTES
    with pytest.raises(SwarmError, match="over the limit of 256 MB"):
        verdicts(tmp_path / "b.zip")


def test_reading_writes_nothing_and_follows_no_link(tmp_path, files):
    bundle = zipped(tmp_path / "b.zip", files | {str(tmp_path / "escaped"): b""})
    before = Counter(tmp_path.rglob("*"))
    assert verdicts(bundle) == [("think_only", "unknown")]
    assert Counter(tmp_path.rglob("*")) == before

    with zipfile.ZipFile(tmp_path / "good.zip") as archive:
        archive.extractall(tmp_path / "unpacked")
    request = tmp_path / "unpacked/attempts/1.request.json"
    request.symlink_to(request.rename(tmp_path / "elsewhere.json"))
    with pytest.raises(SwarmError, match=r"lacks attempts/1\.request\.json"):
        verdicts(tmp_path / "unpacked")
