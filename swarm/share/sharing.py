"""Choose failures, replace their text, check each, and write the bundle."""

import tempfile
import zipfile
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from itertools import groupby, zip_longest
from pathlib import Path
from random import Random, SystemRandom

import msgspec
from msgspec.structs import replace

from swarm.diagnose import Cause, JudgedAttempt, Summary, Symptom, judge_recording
from swarm.diagnose.verdicts import recorded_format
from swarm.errors import SwarmError
from swarm.formats import Format
from swarm.formats.tokenizer import Decoder
from swarm.importers.bundle import (
    FORMAT,
    MANIFEST_FILE,
    MAX_UNPACKED_BYTES,
    BundleManifest,
    SharedAttempt,
    SharedRun,
    VerdictCount,
    open_bundle,
)
from swarm.record import Attempt, Delivery, Recording, RunInfo
from swarm.record.agent_tracking import tracked_across_proxies
from swarm.record.private import open_private
from swarm.share.bodies import replace_reply, replace_request
from swarm.share.leftovers import leftovers, telling_words
from swarm.share.origin import deciding_words, markup_words, public_info
from swarm.share.restating import exchange_of
from swarm.share.summary import summary_of
from swarm.share.words import Veil
from swarm.wire import Exchange, ReceivedCall
from swarm.wire.exchange import CLIENT_LEFT

DEFAULT_FAILURES = 12

# Attempts of each kind that wait to take the place of one that is left out.
_SPARES = 5
# Two short words may draw one stand-in, which can change a verdict.
_DRAWS = 3


@dataclass(frozen=True)
class LeftOut:
    """A failure that was chosen, and could not be shared."""

    number: int
    """Its number in `swarm inspect` of the record."""
    symptom: Symptom
    cause: Cause
    reason: str


@dataclass
class SharingOutcome:
    whole: Summary = field(default_factory=Summary)
    manifest: BundleManifest | None = None
    """None if no bundle was written, since no failure could be shared."""
    numbers: list[int] = field(default_factory=list)
    """For each attempt of the bundle, its number in the record."""
    left_out: list[LeftOut] = field(default_factory=list)
    undecoded: int = 0
    """Attempts with token ids that nothing decoded. No one can decode them from a bundle."""
    only_counted: int = 0
    """Failures of which a proxy kept the verdict alone."""


@dataclass(frozen=True)
class _Failure:
    number: int
    run: int
    info: RunInfo
    given_format: Format | None
    judged: JudgedAttempt

    @cached_property
    def format(self) -> Format | None:
        return self.given_format or recorded_format(self.info)

    @cached_property
    def kept_words(self) -> frozenset[str]:
        return markup_words(self.format) | deciding_words(self.judged.attempt.reply.server_error)

    @cached_property
    def public_info(self) -> RunInfo:
        return public_info(self.info, self.format)

    @property
    def kind(self) -> tuple[Symptom, Cause]:
        return self.judged.verdict.symptom, self.judged.verdict.cause


@dataclass(frozen=True)
class _Copy:
    """A failure with its text replaced."""

    of: _Failure
    private_words: set[str]
    shared: SharedAttempt
    request: bytes
    response: bytes

    def judged(self) -> JudgedAttempt:
        attempt = self.shared.as_attempt(self.request, self.response)
        return next(judge_recording(Recording(source="", info=self.of.public_info, attempts=lambda: [attempt])))

    def objection(self, judged: JudgedAttempt) -> str | None:
        """Why it must not be shared, given how it was read back."""
        if (judged.verdict.symptom, judged.verdict.cause) != self.of.kind:
            return f"with its text replaced it is judged {judged.verdict.symptom}, {judged.verdict.cause}"
        exchange, info = judged.attempt.exchange(), self.of.public_info
        assert exchange is not None
        if left := leftovers(self.private_words, _words(judged.attempt, exchange, info), self.of.kept_words):
            return f"{len(left):,} word(s) of the original were still in it, such as `{min(left)[:40]}`"
        return None


def share(
    recordings: Iterable[Recording],
    out: Path,
    *,
    failures: int = DEFAULT_FAILURES,
    decoder: Decoder | None = None,
    format: Format | None = None,
    random: Random | None = None,
) -> SharingOutcome:
    """Write a bundle of up to `failures` attempts to `out`, which must not exist.

    Each pair of symptom and cause gives its latest attempt in turn. `random` is for tests: whoever knows its seed
    learns which stand-ins were drawn twice.
    """
    if out.exists() or out.is_symlink():
        raise SwarmError(f"{out} exists already. Give --out a new file.")
    outcome, copies = SharingOutcome(), list[_Copy]()
    for failure in _candidates(recordings, failures + _SPARES, decoder, format, outcome):
        if len(copies) == failures:
            break
        copy = _checked_copy(failure, random or SystemRandom())
        if isinstance(copy, str):
            outcome.left_out.append(LeftOut(failure.number, *failure.kind, copy))
        else:
            copies.append(copy)
    if copies:
        copies.sort(key=lambda copy: copy.of.number)
        outcome.manifest, outcome.numbers = _manifest(copies, outcome), [copy.of.number for copy in copies]
        _publish(_confirmed_bundle(outcome.manifest, copies), out)
    return outcome


def _candidates(
    recordings: Iterable[Recording],
    most: int,
    decoder: Decoder | None,
    format: Format | None,
    outcome: SharingOutcome,
) -> Iterator[_Failure]:
    latest: defaultdict[tuple[Symptom, Cause], deque[_Failure]] = defaultdict(lambda: deque(maxlen=most))
    number = 0
    for run, recording in enumerate(tracked_across_proxies(recordings)):
        for judged in judge_recording(recording, decoder, format):
            number, attempt = number + 1, judged.attempt
            outcome.whole.add(judged)
            if attempt.reply.token_ids and attempt.generated is None:
                outcome.undecoded += 1
            if judged.verdict.symptom == "ok":
                continue
            if attempt.counted_as:
                outcome.only_counted += 1
            else:
                failure = _Failure(number, run, attempt.segment or recording.info, format, judged)
                latest[failure.kind].appendleft(failure)
        outcome.whole.add_context(recording)
    commonest_first = sorted(latest, key=lambda kind: -outcome.whole.verdicts[kind])
    return (failure for turn in zip_longest(*map(latest.__getitem__, commonest_first)) for failure in turn if failure)


def _checked_copy(failure: _Failure, random: Random) -> _Copy | str:
    """The copy, or why there is none."""
    objection = None
    try:
        exchange, restated = exchange_of(failure.judged.attempt)
        for _ in range(_DRAWS):
            copy = _copy(failure, exchange, restated, Veil(random, failure.kept_words))
            if (objection := copy.objection(copy.judged())) is None:
                return copy
    except (SwarmError, OSError) as error:
        objection = f"its bytes cannot be read: {str(error).rstrip('.')}"
    except (RecursionError, ValueError):
        objection = "its JSON is nested too deeply, or holds a number out of range"
    return str(objection)


def _copy(failure: _Failure, exchange: Exchange, restated: bool, veil: Veil) -> _Copy:
    attempt, fault, delivery = failure.judged.attempt, exchange.fault, failure.judged.attempt.delivery
    if delivery:
        calls = tuple(ReceivedCall(*map(veil.text, (call.id, call.name, call.arguments))) for call in delivery.calls)
        delivery = replace(delivery, text=delivery.text and veil.text(delivery.text), calls=calls)
    shared = SharedAttempt.of(
        attempt,
        exchange,
        number=1,
        symptom=failure.judged.verdict.symptom,
        cause=failure.judged.verdict.cause,
        agent="",
        streamed=attempt.reply.streamed and not restated,
        restated=restated,
        fault=fault if fault is None or fault == CLIENT_LEFT else veil.text(fault),
        started=attempt.started or exchange.started,
        ended=attempt.ended or exchange.ended,
        generated=attempt.generated and veil.text(attempt.generated),
        prompt_tail=attempt.prompt_tail and veil.text(attempt.prompt_tail),
        delivery=delivery,
    )
    request, response = replace_request(exchange.request, veil), replace_reply(exchange.response, veil)
    return _Copy(failure, _words(attempt, exchange, failure.info), shared, request, response)


def _words(attempt: Attempt, exchange: Exchange, info: RunInfo) -> set[str]:
    delivery = attempt.delivery or Delivery()
    delivered = [delivery.text, *(part for call in delivery.calls for part in (call.name, call.arguments))]
    evidence = [attempt.generated, attempt.prompt_tail, info.model, info.server_version]
    return telling_words(exchange, evidence + delivered)


def _manifest(copies: list[_Copy], outcome: SharingOutcome) -> BundleManifest:
    """Also numbers the copies and their agents."""
    agents: dict[str, str] = {}
    for number, copy in enumerate(copies, 1):
        copy.shared.number = number
        copy.shared.agent = agents.setdefault(copy.of.judged.attempt.agent, f"agent-{len(agents) + 1}")
    by_run = [list(its) for _, its in groupby(copies, lambda copy: (copy.of.run, copy.of.info))]
    runs = [SharedRun(its[0].of.public_info, [copy.shared for copy in its]) for its in by_run]
    shared, left_out = [copy.of.kind for copy in copies], [(each.symptom, each.cause) for each in outcome.left_out]
    counts = [
        VerdictCount(*kind, attempts, shared.count(kind), left_out.count(kind))
        for kind, attempts in outcome.whole.verdicts.most_common()
    ]
    return BundleManifest(FORMAT, version("swarm"), counts, runs)


def _confirmed_bundle(manifest: BundleManifest, copies: list[_Copy]) -> bytes:
    """Write it, and read it back as `swarm inspect` will."""
    summary = summary_of(manifest, [copy.judged() for copy in copies])
    files = {"README.md": summary.encode(), MANIFEST_FILE: msgspec.json.format(msgspec.json.encode(manifest))}
    for copy in copies:
        files |= {copy.shared.request_file: copy.request, copy.shared.reply_file: copy.response}
    if sum(map(len, files.values())) > MAX_UNPACKED_BYTES:
        raise SwarmError(f"The bundle would unpack to over {MAX_UNPACKED_BYTES >> 20} MB. Give a lower --failures.")
    with tempfile.TemporaryDirectory(prefix="swarm-") as scratch:
        draft = Path(scratch, "bundle.zip")
        with zipfile.ZipFile(draft, "x", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        reread = (judged for recording in open_bundle(draft) for judged in judge_recording(recording))
        for copy, judged in zip(copies, reread, strict=True):
            if objection := copy.objection(judged):
                raise SwarmError(f"No bundle was written. When attempt {copy.of.number} was read back, {objection}.")
        return draft.read_bytes()


def _publish(bundle: bytes, out: Path) -> None:
    try:
        if not out.parent.exists():
            out.parent.mkdir(parents=True)
        with ExitStack() as undo:
            with open_private(out, "xb") as file:
                undo.callback(out.unlink)
                file.write(bundle)
            undo.pop_all()
    except OSError as error:
        raise SwarmError(f"Cannot write {out}: {error.strerror}. Give --out another place.") from None
