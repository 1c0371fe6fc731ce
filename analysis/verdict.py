"""Who is at fault, from the causes that the tokens prove and the contrasts that the design proves.

The tokens say how replies failed. A factor is named only if it is significant, accounts for at least half of those
failures, and belongs to a party that can bring them about. So chance alone seldom names one.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple, TypeAlias

import msgspec

from analysis.comparison import Contrast
from analysis.design import Arm, deciding_questions
from analysis.study import Study
from analysis.tally import FAULTY_REPLIES, THINK_ONLY_STOPS, AttemptKind, count_by
from swarm.diagnose import CAUSES, Cause, Culprit, Party, blame
from swarm.diagnose.factors import ID_REPAIRS, REMEDY, party_of
from swarm.stats.rates import total

Mechanism: TypeAlias = str
"""A way of failing: one cause, or several that `CAUSES` puts together."""

MECHANISMS: dict[Cause, Mechanism] = {cause: facts.mechanism or cause for cause, facts in CAUSES.items()}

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


class Side(NamedTuple):
    label: str
    rate: float
    """The share of first attempts that failed by the leading mechanism, or with no known cause."""
    failures: int


class Effect(msgspec.Struct, frozen=True):
    """A tested contrast, seen from the leading mechanism."""

    contrast: Contrast
    worse: Side
    better: Side

    @property
    def halves(self) -> bool:
        return self.worse.rate > 0 and self.better.rate <= self.worse.rate / 2

    @property
    def restores_ids(self) -> bool:
        """Whether the better side is a fix that repairs the history and nothing else."""
        level = self.better.label.removeprefix(f"{REMEDY}=")
        return self.contrast.factors == (REMEDY,) and (level in ID_REPAIRS or level == "baseline")

    @property
    def party(self) -> Party | None:
        parties = set(map(party_of, self.contrast.factors))
        return parties.pop() if len(parties) == 1 else None


class Conclusion:
    """What a study shows of one way of failing. `mechanism` is None if nothing reproduced."""

    def __init__(self, study: Study, mechanism: Mechanism | None) -> None:
        self.mechanism = mechanism
        self.failures, self.stops = _failures(study)
        is_primary = not mechanism or self.stops[mechanism] >= _PRIMARY_SHARE * self.failures[mechanism]
        self.outcome = THINK_ONLY_STOPS.name if is_primary else FAULTY_REPLIES.name
        """The one whose contrasts are weighed."""
        causes = count_by(study.runs, lambda kind: kind.cause if self.covers(kind) else None)
        self.cause: Cause = causes.most_common(1)[0][0] if causes else "unknown"
        self.ids_name_functions = any(kind.ids_name_functions for run in study.runs for kind in run.kinds)
        self.foreign_ids = count_by(study.runs, lambda kind: kind.foreign_ids if self.covers(kind) else None)
        """The failures whose history was read, by whether it held a foreign call id."""
        failing = (run for run in study.runs if run.total(self.covers))
        self.healthy_with_foreign_ids = count_by(failing, lambda kind: kind.symptom if kind.foreign_ids else None)["ok"]
        self._weigh(list(_effects(study, self.outcome, mechanism)) if mechanism else [])

    def _weigh(self, effects: list[Effect]) -> None:
        differing = [effect for effect in effects if effect.contrast.verdict == "differs"]
        explaining = [effect for effect in differing if effect.halves]
        explaining.sort(key=lambda effect: (effect.better.rate / effect.worse.rate, -effect.worse.rate))
        undecided = [effect for effect in effects if effect.contrast.verdict == "inconclusive"]
        suggestive = [effect for effect in undecided if effect.worse.failures >= _SUGGESTIVE_FAILURES]
        self.leads = [effect for effect in suggestive if effect.better.rate == 0]
        """One side had no failures and the other many, yet the difference is not significant."""
        self.no_cure = [effect for effect in suggestive if not effect.halves]
        self.party = _party(self.cause, explaining, self.leads, self.foreign_ids)
        self.culprits = [effect for effect in explaining if effect.party == self.party]
        self.remedies = [effect for effect in explaining if effect.contrast.factors == (REMEDY,)]
        self.other_effects = [effect for effect in differing if effect not in self.culprits + self.remedies]
        """Significant, but not the explanation."""

    def covers(self, kind: AttemptKind) -> bool:
        return kind.is_faulty and MECHANISMS[kind.cause] == self.mechanism

    @property
    def factors(self) -> list[str]:
        return list(dict.fromkeys(factor for effect in self.culprits for factor in effect.contrast.factors))

    @property
    def suspects_ids(self) -> bool:
        """Whether foreign ids in the history set the failed requests apart."""
        return self.foreign_ids[True] > 0 and not self.healthy_with_foreign_ids


def mechanism_of(kind: AttemptKind) -> Mechanism | None:
    return MECHANISMS[kind.cause] if kind.is_faulty else None


def conclude(study: Study) -> list[Conclusion]:
    """The verdict, then one for a second fault if there is a common one.

    Think-only stops come first wherever they are more than strays. Mechanisms and outcomes are chosen on all arms
    together, blind to which is which, so that the choice cannot favour a contrast.
    """
    failures, stops = _failures(study)
    if not failures:
        return [Conclusion(study, None)]
    counts = stops if stops.total() >= _SUGGESTIVE_FAILURES else failures
    is_proven = counts.total() - counts["unknown"] >= _PROVEN_SHARE * counts.total()
    leading = next(name for name, _ in counts.most_common() if name != "unknown") if is_proven else "unknown"
    common = max(_SUGGESTIVE_FAILURES, _SECOND_SHARE * failures.total())
    others = [name for name, count in failures.most_common() if name not in (leading, "unknown") and count >= common]
    return [Conclusion(study, mechanism) for mechanism in (leading, *others[:1])]


def _failures(study: Study) -> tuple[Counter[Mechanism], Counter[Mechanism]]:
    """Faulty replies, retries included, and the think-only stops among them."""
    stops = count_by(study.runs, lambda kind: mechanism_of(kind) if kind.think_only_stop else None)
    return count_by(study.runs, mechanism_of), stops


def _party(cause: Cause, explaining: list[Effect], leads: list[Effect], histories: Counter[bool]) -> Party:
    """Weigh what the histories show, which `blame` cannot see."""
    culprit, foreign, own = CAUSES[cause].culprit, histories[True], histories[False]
    unprovoked = own > 0 and own >= _UNPROVOKED_SHARE * (foreign + own)
    cured_by = [factor for effect in explaining if effect.party for factor in effect.contrast.factors]
    has_lead = any(lead.party for lead in leads)
    # Ids are to blame if the bad ones only followed foreign ones, or if a fix that restores them cures the stops.
    restored = culprit.is_model and not has_lead and any(effect.restores_ids for effect in explaining)
    if foreign and not unprovoked and (culprit is Culprit.HISTORY or restored):
        cured_by.append("ids")
    return blame(cause, cured_by, prompt_cleared=not has_lead and (unprovoked or cause == "model_bad_arguments"))


def _effects(study: Study, outcome: str, mechanism: Mechanism) -> Iterator[Effect]:
    runs = study.runs_by_arm()

    def side(label: str, arms: Sequence[Arm]) -> Side:
        own = (run for arm in arms for run in runs[arm.name])
        counts = [run.share(lambda kind: mechanism_of(kind) in (mechanism, "unknown")) for run in own]
        return Side(label, fmean(count.rate for count in counts if count.requests), total(counts).failures)

    for question in deciding_questions(study.design, {}):
        # Without raw tokens a lost call cannot be seen, so that arm would seem to cure it.
        contrasts = study.deciding_contrasts(THINK_ONLY_STOPS.name if "token_ids" in question.factors else outcome)
        if (contrast := contrasts.get(question.arm)) and contrast.tested:
            baseline, arm = map(side, (question.baseline, question.arm), zip(*question.pairs, strict=True))
            yield Effect(contrast, arm, baseline) if contrast.difference > 0 else Effect(contrast, baseline, arm)
