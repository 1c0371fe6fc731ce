"""One isolation from end to end: reproduce, search, measure, shrink, and hand over."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from pathlib import Path

import msgspec

from swarm.diagnose import Deployment, JudgedAttempt
from swarm.errors import SwarmError
from swarm.formats import Format
from swarm.formats.detection import detect_format
from swarm.formats.tokenizer import Decoder
from swarm.isolate.conclusion import conclude, not_reproduced, refused
from swarm.isolate.end_chance import EndChanceMeter
from swarm.isolate.endings import Endings
from swarm.isolate.handover import Reproduction, write_handover
from swarm.isolate.refusal import RefusalSearch
from swarm.isolate.replayer import BackgroundLoad, Outage, Replayer
from swarm.isolate.reproduce import reproduce
from swarm.isolate.request import RawRequest
from swarm.isolate.result import Conclusion, Confirmation, Isolation, IsolationCost, Shrinking, VariantResult
from swarm.isolate.search import Candidate, Search
from swarm.isolate.selection import VariantSelection
from swarm.isolate.shrink import Shrinker, Shrunk
from swarm.isolate.sources import Source
from swarm.isolate.trials import ALONE, BASELINE, PLACEBO, UNDER_LOAD, FailureKind, ReplayArm, Tally, Trials, failure_of
from swarm.isolate.variants import COMPLETIONS, VARIANTS, Variant, pairs_of
from swarm.isolate.workarounds import work_around, workarounds_for
from swarm.record.private import private_folder, write_private
from swarm.session import Session, SessionSettings, Target, open_session
from swarm.session.setup_check import SetupCheck
from swarm.stats.binomial import upper_bound

REPLAYS_FOLDER, RESULT_FILE = "replays", "result.json"
_CAUSE_BY_REPLAY = "These replies have no raw tokens. The cause is that of replays of their prompt on /v1/completions."
_MISS_IN_THE_SCRIPT = 0.01
_VARIANTS = {variant.name: variant for variant in VARIANTS}


class IsolateSettings(SessionSettings, frozen=True, kw_only=True):
    budget: int = 200
    """Replays for finding the cause."""
    shrink_budget: int = 300
    """Replays for shrinking. 0 leaves the request whole."""
    cure_budget: int = 300
    """Replays for pairs of changes and for workarounds, where no single change cures."""
    load: int = 11
    """Background streams. 0 never adds load."""
    parallel: int = 1
    """Replays at once."""
    seed: int = 0
    """Of the order of the replays."""


@dataclass(frozen=True)
class Job:
    source: Source
    target: Target
    out: Path
    settings: IsolateSettings
    decoder: Decoder | None = None
    tell: Callable[[str], object] = lambda message: None
    """Shows a line of progress."""
    on_reply: Callable[[ReplayArm, JudgedAttempt], object] = lambda arm, sample: None


async def isolate(job: Job) -> tuple[Isolation, JudgedAttempt | None]:
    """Returns the result and one failure to show. The files in `job.out` are written as soon as the verdict stands."""
    target = replace(job.target, model=job.target.model or job.source.model)
    replays = job.out / REPLAYS_FOLDER
    async with open_session(target, job.settings, replays, kind="isolate", decoder=job.decoder) as session:
        private_folder(job.out, [REPLAYS_FOLDER])
        if session.token_ids and session.examiner.source.replays_unparsed:
            session.examiner.replays = 1
        background = BackgroundLoad(session, job.settings.load)
        try:
            return await _Isolator(job, session, background).run()
        finally:
            await background.play(None)


class _Isolator:
    def __init__(self, job: Job, session: Session, background: BackgroundLoad) -> None:
        self._job, self._settings, self._session, self._tell = job, job.settings, session, job.tell
        self._replayer = Replayer(session, background, Outage(job.target), job.settings.parallel, job.on_reply)
        engine = session.examiner.source.engine if session.info.server_version else None
        self._deployment = Deployment(engine=engine, endpoint=None if job.target.engine else str(job.target.endpoint))
        self._rng = random.Random(job.settings.seed)
        self._trials = Trials(self._replayer, job.settings.budget, self._rng)
        self._cure: Variant | None = None
        self._cost = IsolationCost(budget=job.settings.budget)

    async def run(self) -> tuple[Isolation, JudgedAttempt | None]:
        requests = [request.with_fields({"model": self._session.model}) for request in self._job.source.requests]
        baseline = await reproduce(self._trials, requests, with_load=self._settings.load > 0)
        if self._trials.was_refused(ALONE):
            return await self._explain_refusal(requests[0])
        self._session.setup.conclude()
        if baseline is None:
            return self._save(self._without_failure(), None), None
        result = await self._search(baseline)
        failure = self._trials.commonest_failure(BASELINE)
        replies = self._trials.samples[BASELINE]
        alike = [sample for sample in replies if failure_of(sample) == failure]
        rate = Tally(len(alike), len(replies))
        self._save(result, case := self._reproduction(baseline, alike[0], rate))
        if self._settings.shrink_budget and (shrunk := await self._shrink(result, baseline, rate)):
            case = self._reproduction(replace(baseline, request=shrunk.request), shrunk.example, shrunk.fresh)
        return self._save(result, case), case.example

    async def _explain_refusal(self, request: RawRequest) -> tuple[Isolation, JudgedAttempt]:
        self._tell("The server refuses the request. Looking for the turn or the field.")
        search, first = RefusalSearch(self._replayer, request), self._trials.unanswered[ALONE]
        refusal = await search.find()
        if refusal is None or refusal.place == "tools":
            # The fault is in how the server was started, and a check that has seen no answer says how.
            SetupCheck(self._session.client, self._session.model, []).see(first.attempt.reply)
        if refusal is None:
            raise SwarmError(f"No one turn or field explains the refusal. {first.verdict.evidence}")
        self._cost.until_verdict = self._cost.replays = self._trials.spent + search.sent
        case = Reproduction(refusal.request, refusal.example, times=1, at_once=1, lab=self._job.target.engine)
        return self._save(self._result(refused(refusal, self._deployment), []), case), refusal.example

    def _without_failure(self) -> Isolation:
        self._cost.until_verdict = self._cost.replays = self._trials.spent
        tallies = {name: tally for name in (ALONE, UNDER_LOAD) if (tally := self._trials.tally(name)).replies}
        excluded = {name: upper_bound(*tally) for name, tally in tallies.items()}
        rows = [VariantResult.of(self._trials, name, "no change") for name in tallies]
        result = self._result(not_reproduced(excluded, self._deployment), rows)
        result.excluded_rates = excluded
        return result

    async def _search(self, baseline: ReplayArm) -> Isolation:
        trials, replayer = self._trials, self._replayer
        symptom, cause = seen = trials.commonest_failure(BASELINE)
        self._tell(f"Reproduced {'under load' if baseline.loaded else 'alone'}: {symptom} ({cause}). Trying variants.")
        replayer.load_request = baseline.request
        selection = VariantSelection(replayer, baseline, trials.samples[BASELINE], self._format())
        await selection.select()
        if meter := EndChanceMeter.of(selection, seen):
            await meter.reweigh(selection.candidates)
        # A request for endings is many sequences at once, which is load.
        if self._settings.load and (endings := await Endings.where_they_show(seen, selection)):
            trials.sample_endings = endings.after
        search = Search(trials, baseline, selection.candidates)
        test = await search.find_cure(self._tell)
        self._cost.until_verdict = (test.passed_after if test else trials.spent) + replayer.probes
        outcome = search.outcome()
        await search.survey(test.variant if test else None)
        self._cost.replays = trials.spent
        trials.budget = trials.spent + self._settings.cure_budget
        pairs = [] if test else self._pairs(baseline, selection, outcome.undecided)
        if test is None:
            search.candidates = [Candidate(pair.arm(baseline), pair.odds) for pair in pairs]
            test = await search.find_cure(self._tell)
        trials.sample_endings = None
        self._cure = cure = (_VARIANTS | {pair.name: pair for pair in pairs})[test.variant] if test else None
        rows = await self._rows(selection, pairs, meter)
        failure = self._explained_failure(cure)
        result = self._result(conclude(failure, cure, outcome, self._deployment), rows)
        if failure != self._trials.commonest_failure(BASELINE):
            result.notes.append(_CAUSE_BY_REPLAY)
        result.confirmation = Confirmation.of(test) if test else None
        if cure is None and self._settings.cure_budget:
            self._tell("No change removes the fault. Trying workarounds.")
            try:
                workarounds = list(workarounds_for(baseline, failure.cause, self._format()))
                await work_around(result, trials, baseline, workarounds, self._deployment)
            except SwarmError as error:
                result.notes.append(f"The workarounds broke off: {error}")
        self._cost.curing = trials.spent - self._cost.replays + replayer.extra_tries
        return result

    def _pairs(self, baseline: ReplayArm, selection: VariantSelection, undecided: list[str]) -> list[Variant]:
        """Only variants that still failed when tried alone are paired."""
        names = [candidate.arm.name for candidate in selection.candidates if candidate.prior]
        spent = [_VARIANTS[name] for name in names if self._trials.evidence(name).failures and name not in undecided]
        alone = [variant.apply(baseline.request) for variant in spent]
        return [pair for pair in pairs_of(spent) if pair.apply(baseline.request) not in alone]

    def _explained_failure(self, cure: Variant | None) -> FailureKind:
        """Where the server gives no raw tokens, the bypass still shows what the model writes for this prompt."""
        seen, in_the_server = self._trials.commonest_failure(BASELINE), cure is not None and not cure.changes_prompt
        raw = self._trials.commonest_failure(COMPLETIONS) if self._trials.failures(COMPLETIONS) else seen
        return raw if seen.cause == "unknown" and raw.symptom == seen.symptom and not in_the_server else seen

    def _format(self) -> Format | None:
        outputs = (sample.attempt.generated for sample in self._trials.samples[BASELINE])
        longest = max(filter(None, outputs), key=len, default=None)
        return self._session.examiner.format or detect_format(self._session.model, longest)

    async def _rows(
        self, selection: VariantSelection, pairs: list[Variant], meter: EndChanceMeter | None
    ) -> list[VariantResult]:
        row, is_loaded = partial(VariantResult.of, self._trials), selection.baseline.loaded
        rows = [row(BASELINE, "no change, under load" if is_loaded else "no change")]
        if self._trials.tally(PLACEBO).replies:
            rows.append(row(PLACEBO, "a numbered line at the end of the last input"))
        for variant in VARIANTS:
            if variant.name == ALONE and not is_loaded:
                rows.append(row(UNDER_LOAD, "background load", None if self._settings.load else "--load is 0"))
            else:
                rows.append(row(variant.name, variant.change, selection.not_tested.get(variant.name)))
        rows += [row(pair.name, pair.change) for pair in pairs if self._trials.tally(pair.name).replies]
        arms = {arm.name: arm for arm in (selection.baseline, *(each.arm for each in selection.candidates))}
        for one in rows:
            one.end_chance = await meter.read(arms[one.name]) if meter and one.replies and one.name in arms else None
            one.status = "cures" if self._cure and one.name == self._cure.name else one.status
        return rows

    def _result(self, conclusion: Conclusion, rows: list[VariantResult]) -> Isolation:
        notes, info = [*self._job.source.notes, *self._session.notes], self._session.info
        if rows and (errors := self._trials.errors.total()):
            notes.append(f"{errors} replay(s) met an HTTP error or a cut stream, and count for neither side.")
        if self._settings.parallel > 1:
            notes.append(f"Up to {self._settings.parallel} replays ran at once, so none was quite alone.")
        return Isolation(
            conclusion=conclusion,
            variants=rows,
            requests=self._cost,
            model=self._session.model,
            server_version=info.server_version,
            scripted=info.scripted,
            notes=notes,
        )

    async def _shrink(self, result: Isolation, baseline: ReplayArm, rate: Tally) -> Shrunk | None:
        self._tell(f"Verdict: {result.conclusion.verdict}. Shrinking the request.")
        # repro.sh makes its load from the shrunk request, so shrink under that load too.
        self._replayer.load_request = None
        trials = Trials(self._replayer, self._settings.shrink_budget, self._rng)
        shrinker = Shrinker(trials, baseline, self._trials.commonest_failure(BASELINE), rate, self._cure)
        try:
            shrunk = await shrinker.shrink()
        except SwarmError as error:
            result.notes.append(f"The request is whole, since shrinking broke off: {error}")
            return None
        finally:
            self._cost.shrinking = shrinker.trials.spent
        if shrunk is None:
            result.notes.append("The request is whole, since no smaller one was seen to fail again and again.")
        else:
            result.shrunk = Shrinking.of(baseline.request, shrunk)
        if shrinker.exhausted:
            result.notes.append("A larger --shrink-budget may give a smaller request.")
        return shrunk

    def _reproduction(self, arm: ReplayArm, example: JudgedAttempt, rate: Tally) -> Reproduction:
        at_once = self._settings.load + self._replayer.width(arm) if arm.loaded else self._replayer.width(arm)
        times = ceil(rate.tries_to_see_a_failure(_MISS_IN_THE_SCRIPT) / at_once) * at_once
        return Reproduction(self._replayer.as_sent(arm.request), example, times, at_once, self._job.target.engine)

    def _save(self, result: Isolation, case: Reproduction | None) -> Isolation:
        cost, file = self._cost, self._job.out / RESULT_FILE
        cost.probes = self._replayer.probes
        cost.background = self._replayer.background.sent
        result.files = [*(write_handover(self._job.out, result, case) if case else ()), str(file)]
        write_private(file, json.dumps(msgspec.to_builtins(result.as_json()), indent=2) + "\n")
        return result
