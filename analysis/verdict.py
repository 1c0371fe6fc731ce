"""Who is at fault, from the causes that the tokens prove and the contrasts that the design proves.

The tokens say how replies failed. A factor is named only if it is significant, accounts for at least half of those
failures, and belongs to a party that can bring them about. So chance alone seldom names one.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TypeAlias

import msgspec

from analysis.comparison import Comparison, Contrast
from analysis.outcomes import FAULTY_REPLIES, THINK_ONLY_STOPS
from analysis.questions import deciding_questions
from analysis.study import Study
from analysis.tally import AttemptKind
from swarm.diagnose import CAUSES, Cause, Culprit
from swarm.diagnose.factors import ID_REPAIRS, REMEDY, Party, party_of

Mechanism: TypeAlias = str
"""A way of failing: one cause, or several that `CAUSES` puts together."""

MECHANISMS: dict[Cause, Mechanism] = {
    cause: facts.mechanism or cause
    for cause, facts in CAUSES.items()
    if facts.culprit not in (Culprit.NOBODY, Culprit.CONNECTION, Culprit.UNPROVEN)
}

# The primary outcome decides, unless it is less than this share of the mechanism's failures.
_PRIMARY_SHARE = 0.8
# Another mechanism gets a verdict of its own once it is this share of all failures.
_SECOND_SHARE = 0.1
# Proven causes speak for the unproven failures only if they are at least this share of all.
_PROVEN_SHARE = 0.2
# Failures without foreign ids in the history show that the model needs none, once they are this share.
_UNPROVOKED_SHARE = 0.05
# Fewer failures than this may be strays.
_SUGGESTIVE_FAILURES = 10


class Effect(msgspec.Struct, frozen=True, kw_only=True):
    """A tested contrast, seen from the leading mechanism."""

    contrast: Contrast
    worse: str
    better: str
    worse_rate: float
    """The share of first attempts that failed by this mechanism, or with no known cause."""
    better_rate: float
    worse_failures: int

    @property
    def halves(self) -> bool:
        return self.worse_rate > 0 and self.better_rate <= self.worse_rate / 2

    @property
    def restores_ids(self) -> bool:
        """Whether the better side is a fix that repairs the history and nothing else."""
        level = self.better.removeprefix(f"{REMEDY}=")
        return self.contrast.factors == (REMEDY,) and (level in ID_REPAIRS or level == "baseline")

    @property
    def party(self) -> Party | None:
        parties = set(map(party_of, self.contrast.factors))
        return parties.pop() if len(parties) == 1 else None


class StudyConclusion(msgspec.Struct, frozen=True, kw_only=True):
    party: Party
    mechanism: Mechanism | None
    """The way of failing that this is about. None if nothing reproduced."""
    cause: Cause = "unknown"
    """The most common cause of that mechanism."""
    outcome: str
    """The outcome whose contrasts were weighed."""
    failures: dict[Mechanism, int] = {}
    """Faulty replies, retries included."""
    stops: dict[Mechanism, int] = {}
    """The think-only stops among them."""
    with_foreign_ids: int = 0
    """Failures by the leading mechanism whose history was read and held a foreign call id."""
    without_foreign_ids: int = 0
    healthy_with_foreign_ids: int = 0
    """Healthy replies of the runs that failed in this way, whose history was read and held such an id too."""
    ids_name_functions: bool = True
    """Whether the model is one whose calls depend on their ids."""
    culprits: list[Effect] = []
    remedies: list[Effect] = []
    """Arms that ran a fix and were significantly better."""
    other_effects: list[Effect] = []
    """Significant, but not the explanation."""
    leads: list[Effect] = []
    """One side had no failures and the other many, yet the difference is not significant."""
    no_cure: list[Effect] = []
    """Not significant, and failures went on at a like rate."""

    @property
    def suspects_ids(self) -> bool:
        """Whether foreign ids in the history set the failed requests apart."""
        return self.with_foreign_ids > 0 and not self.healthy_with_foreign_ids


@dataclass(frozen=True)
class _Evidence:
    cause: Cause
    explaining: Sequence[Effect]
    has_leads: bool
    histories: Counter[bool | None]


def mechanism_of(kind: AttemptKind) -> Mechanism | None:
    return MECHANISMS.get(kind.cause, "unknown") if kind.is_faulty else None


def conclude(study: Study, comparisons: dict[str, Comparison]) -> list[StudyConclusion]:
    """The verdict, then one for a second fault if there is a common one.

    Think-only stops come first wherever they are more than strays. Mechanisms and outcomes are chosen on all arms
    together, blind to which is which, so that the choice cannot favour a contrast.
    """
    kinds: Counter[AttemptKind] = sum((run.kinds for run in study.runs), Counter())
    failures, stops = _by_mechanism(kinds), _by_mechanism(kinds, stops_only=True)
    if not failures:
        return [StudyConclusion(party=Party.NOT_ISOLATED, mechanism=None, outcome=THINK_ONLY_STOPS.name)]
    leading = _leading(stops if stops.total() >= _SUGGESTIVE_FAILURES else failures)
    common = max(_SUGGESTIVE_FAILURES, _SECOND_SHARE * failures.total())
    others = [name for name, count in failures.most_common() if name not in (leading, "unknown") and count >= common]
    return [_conclusion(study, comparisons, kinds, mechanism) for mechanism in (leading, *others[:1])]


def _by_mechanism(kinds: Counter[AttemptKind], stops_only: bool = False) -> Counter[Mechanism]:
    counts: Counter[Mechanism] = Counter()
    for kind, count in sorted(kinds.items(), key=lambda item: item[0].cause):
        if (mechanism := mechanism_of(kind)) and (kind.think_only_stop or not stops_only):
            counts[mechanism] += count
    return counts


def _conclusion(
    study: Study, comparisons: dict[str, Comparison], kinds: Counter[AttemptKind], mechanism: Mechanism
) -> StudyConclusion:
    failures, stops = _by_mechanism(kinds), _by_mechanism(kinds, stops_only=True)
    outcome = (THINK_ONLY_STOPS if stops[mechanism] >= _PRIMARY_SHARE * failures[mechanism] else FAULTY_REPLIES).name
    histories: Counter[bool | None] = Counter()
    causes: Counter[Cause] = Counter()
    for kind, count in kinds.items():
        if mechanism_of(kind) == mechanism:
            histories[kind.foreign_ids] += count
            causes[kind.cause] += count
    cause = max(sorted(causes), key=causes.__getitem__)
    effects = _effects(study, comparisons, outcome, mechanism)
    differing = [effect for effect in effects if effect.contrast.verdict == "differs"]
    undecided = [effect for effect in effects if effect.contrast.verdict == "inconclusive"]
    explaining = sorted((e for e in differing if e.halves), key=lambda e: (e.better_rate / e.worse_rate, -e.worse_rate))
    leads = [e for e in undecided if e.better_rate == 0 and e.worse_failures >= _SUGGESTIVE_FAILURES]
    party = _party(_Evidence(cause, explaining, any(lead.party for lead in leads), histories))
    culprits = [effect for effect in explaining if effect.party == party]
    remedies = [e for e in explaining if e.contrast.factors == (REMEDY,)]
    return StudyConclusion(
        party=party,
        mechanism=mechanism,
        cause=cause,
        outcome=outcome,
        failures=dict(failures.most_common()),
        stops=dict(stops),
        with_foreign_ids=histories[True],
        without_foreign_ids=histories[False],
        healthy_with_foreign_ids=sum(
            run.total(lambda kind: kind.symptom == "ok" and bool(kind.foreign_ids))
            for run in study.runs
            if run.total(lambda kind: mechanism_of(kind) == mechanism)
        ),
        ids_name_functions=any(kind.ids_name_functions for kind in kinds),
        culprits=culprits,
        remedies=remedies,
        other_effects=[effect for effect in differing if effect not in culprits + remedies],
        leads=leads,
        no_cure=[e for e in undecided if not e.halves and e.worse_failures >= _SUGGESTIVE_FAILURES],
    )


def _leading(failures: Counter[Mechanism]) -> Mechanism:
    if failures.total() - failures["unknown"] < _PROVEN_SHARE * failures.total():
        return "unknown"
    return next(mechanism for mechanism, _ in failures.most_common() if mechanism != "unknown")


def _party(evidence: _Evidence) -> Party:
    culprit = CAUSES[evidence.cause].culprit
    if culprit.is_serving:
        return Party.SERVING
    parties = [effect.party for effect in evidence.explaining if effect.party]
    foreign, own = evidence.histories[True], evidence.histories[False]
    unprovoked = own > 0 and own >= _UNPROVOKED_SHARE * (foreign + own)
    if culprit is Culprit.HISTORY:
        # A server flag can hide a bad id, but only the history or the model can be its source.
        if Party.CLIENT in parties or (foreign and not unprovoked):
            return Party.CLIENT
    elif parties:
        return parties[0]
    if not culprit.is_model or evidence.has_leads:
        return Party.NOT_ISOLATED
    if unprovoked or evidence.cause == "model_bad_arguments":
        return Party.MODEL
    # A fix that restores ids, and cures stops which all followed foreign ids, points at the replay.
    if foreign and any(effect.restores_ids for effect in evidence.explaining):
        return Party.CLIENT
    return Party.NOT_ISOLATED


def _effects(study: Study, comparisons: dict[str, Comparison], outcome: str, mechanism: Mechanism) -> list[Effect]:
    def family(name: str) -> dict[str, Contrast]:
        found = comparisons[name].main_effects if study.design.kind == "factorial" else comparisons[name].contrasts
        return {contrast.arm: contrast for contrast in found if contrast.tested}

    runs = study.runs_by_arm()

    def side(arms: Sequence[str]) -> tuple[float, int]:
        counts = [run.share(lambda k: mechanism_of(k) in (mechanism, "unknown")) for arm in arms for run in runs[arm]]
        return fmean(count.rate for count in counts if count.requests), sum(count.failures for count in counts)

    effects = []
    for question in deciding_questions(study.design, {}):
        # Without raw tokens a lost call cannot be seen, so that arm would seem to cure it.
        contrast = family(THINK_ONLY_STOPS.name if "token_ids" in question.factors else outcome).get(question.arm)
        if not contrast:
            continue
        sides = [
            (label, *side([arm.name for arm in arms]))
            for label, arms in zip((question.baseline, question.arm), zip(*question.pairs, strict=True), strict=True)
        ]
        if contrast.difference > 0:
            sides.reverse()
        (worse, worse_rate, failures), (better, better_rate, _) = sides
        effects.append(
            Effect(
                contrast=contrast,
                worse=worse,
                better=better,
                worse_rate=worse_rate,
                better_rate=better_rate,
                worse_failures=failures,
            )
        )
    return effects
