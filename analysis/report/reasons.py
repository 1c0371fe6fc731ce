"""A conclusion in sentences: why it holds, what it rules out, and what was never tried."""

from collections.abc import Iterator

from analysis.comparison import Comparison
from analysis.design import deciding_questions
from analysis.study import Study
from analysis.tally import OUTCOMES, THINK_ONLY_STOPS, TRUNCATED
from analysis.verdict import MECHANISMS, Conclusion, Effect, Mechanism
from analysis.wording import level, listed, p_value, percent, points, points_range, rate_range
from swarm.diagnose import CAUSES, Party
from swarm.render import outcomes
from swarm.stats.rates import total
from swarm.text import inline_code

# These say more than the meaning of any one of their causes.
_HOW: dict[Mechanism, str] = {
    "bad_id": "the model wrote a call with an id that the parser cannot read, and the server dropped it",
    "model_stop": "the model itself ended its turn, with no text and no call",
    "parser_loss": "the model wrote a call or text that the server lost, damaged or passed on as reasoning",
    "unknown": "nothing in the record proves a cause",
}
_ABSENT: dict[Mechanism, str] = {
    "bad_id": "An unreadable call id",
    "parser_loss": "A parser that loses well-formed output",
    "model_stop": "A model that really stops",
    "stop_string": "A stop string",
}
_USUAL_FACTORS = ("ids", "reasoning", "thinking_keep", "failed_thinking", "nudge", "concurrency", "stream", "engine")


def first_line(study: Study) -> str:
    """An experiment is recorded by its agents, which cannot see what a fix mended."""
    if not study.experiment:
        return outcomes.first_line(study.outcomes)
    failed, requests = study.total(lambda kind: kind.symptom != "ok"), study.total(lambda kind: True)
    past = " Where an arm has a fix, that is what got past it." if "fix" in study.design.factors() else ""
    return f"Agents were delivered a failure in {failed:,} of {outcomes.counted(requests, 'request')}.{past}"


def headline(conclusion: Conclusion, study: Study) -> str:
    nothing = "nothing reproduced" if study.comparisons[conclusion.outcome].rates else "nothing was answered"
    return f"Verdict: {conclusion.party}" if conclusion.mechanism else f"Verdict: {conclusion.party} ({nothing})"


def explanation(conclusion: Conclusion, study: Study) -> list[str]:
    primary = study.comparisons[THINK_ONLY_STOPS.name]
    if not study.comparisons[conclusion.outcome].rates:
        return ["No first attempt was answered, so this record says nothing of the model or the parser."]
    if not (mechanism := conclusion.mechanism):
        return [_nothing(study, primary)]
    proof = "" if mechanism in ("unknown", "stop_string") else "the evidence shows that "
    lines = [
        _size(study, conclusion),
        f"In {_share(conclusion, mechanism)}, {proof}{_how(mechanism)}. {_history(conclusion)}".strip(),
        *(f"The setting that matters: {_effect(effect)}" for effect in conclusion.culprits[:1]),
        *(f"So does this one: {_effect(effect)}" for effect in conclusion.culprits[1:4]),
        *(f"With and without the fix: {_effect(effect)}" for effect in conclusion.remedies[:3]),
        *(f"A lead, short of proof: {_effect(effect)}" for effect in conclusion.leads[:3] if not conclusion.culprits),
    ]
    if conclusion.party is Party.CLIENT and mechanism == "bad_id" and not (conclusion.culprits or conclusion.remedies):
        lines.append("This rests on the tokens and the requests. No comparison here shows that restoring ids cures it.")
    if conclusion.party is Party.MODEL and any(contrast.tested for contrast in primary.contrasts):
        lines.append("No replay format or serving setting that was tested accounts for it.")
    return lines


def also_found(conclusions: list[Conclusion]) -> list[str]:
    """What none of the conclusions accounts for."""
    others = [
        f"In {count:,} faulty {'reply' if count == 1 else 'replies'}, {_how(mechanism)}."
        for mechanism, count in conclusions[0].failures.most_common()
        if all(mechanism != conclusion.mechanism for conclusion in conclusions)
    ]
    explained = {effect.contrast.arm for found in conclusions for effect in (*found.culprits, *found.remedies)}
    effects = [effect for effect in conclusions[0].other_effects if effect.contrast.arm not in explained]
    return others + [f"Significant, but not the cause: {_effect(effect)}" for effect in effects]


def ruled_out(conclusion: Conclusion, study: Study) -> list[str]:
    lines = []
    proven = study.total(lambda kind: kind.is_faulty and kind.is_answered and kind.cause != "unknown")
    if proven and conclusion.mechanism != "unknown":
        lines += [
            f"{what}: none among the {proven:,} faulty replies whose cause is proven."
            for mechanism, what in _ABSENT.items()
            if mechanism not in conclusion.failures and (mechanism != "bad_id" or conclusion.ids_name_functions)
        ]
    contrasts = study.deciding_contrasts(conclusion.outcome).values()
    if equivalent := [contrast.arm for contrast in contrasts if contrast.verdict == "equivalent"]:
        what = OUTCOMES[conclusion.outcome].label
        lines.append(f"An effect of {100 * study.design.margin:g} points or more on {what}, for {_names(equivalent)}.")
    if conclusion.no_cure:
        lines.append(
            f"A cure by {_names([effect.contrast.arm for effect in conclusion.no_cure])}: the failures went on. "
            "A smaller effect is still possible."
        )
    return lines


def not_tested(study: Study, outcome: str) -> list[str]:
    questions, answered = deciding_questions(study.design, study.checks()), study.deciding_contrasts(outcome)
    differing = {arm for arm, contrast in answered.items() if contrast.verdict == "differs"}
    lines = [f"{inline_code(q.arm)}: {q.not_tested}." for q in questions if q.not_tested and q.arm not in differing]
    if waiting := [question.arm for question in questions if question.arm not in answered and not question.not_tested]:
        lines.append(f"{_names(waiting)}: no block holds answers for all the arms that are needed.")
    if study.experiment:
        lines += _left_open_by_design(study)
    else:
        lines.append("Any setting: this is a record of what happened, and `swarm experiment` is what varies settings.")
    if all(arm.scripted for arm in study.design.arms):
        lines.append("Real weights on a GPU. The server was real, but what the model wrote followed a script.")
    return lines


def _left_open_by_design(study: Study) -> Iterator[str]:
    checked = {arm for arm, check in study.checks().items() if check.prompt_digest}
    if unchecked := [arm.name for arm in study.design.arms if arm.name not in checked]:
        yield f"Whether the prompt changed, for {_names(unchecked)}: there is no record of its tokens."
    if fixed := [factor for factor in _USUAL_FACTORS if factor not in study.design.factors()]:
        yield f"Factors that were not varied: {_names(fixed)}."


def _how(mechanism: Mechanism) -> str:
    return _HOW.get(mechanism) or next(CAUSES[cause].meaning for cause, its in MECHANISMS.items() if its == mechanism)


def _nothing(study: Study, primary: Comparison) -> str:
    requests, bound = sum(rate.requests for rate in primary.rates), max(rate.interval[1] for rate in primary.rates)
    text = f"Nothing reproduced: none of {requests:,} first attempts was a think-only stop or otherwise faulty."
    if truncated := sum(TRUNCATED.count(run).failures for run in study.runs):
        text = f"{text[:-1]}, though {truncated:,} hit the token limit."
    if bound == 1:
        return f"{text} That is too little to exclude any rate."
    where = " in each arm" if study.experiment else ""
    return f"{text} That excludes a rate above {percent(bound)}{where}, at {level(primary)} confidence."


def _size(study: Study, conclusion: Conclusion) -> str:
    """The rate of the baseline if it failed in this way, and else that of the arm which did so most."""
    comparison, label = study.comparisons[conclusion.outcome], OUTCOMES[conclusion.outcome].label
    by_arm, first = study.runs_by_arm(), comparison.rates[0]
    failures = {arm: total([run.share(conclusion.covers) for run in runs]).failures for arm, runs in by_arm.items()}
    rate = first if failures[first.arm] else max(comparison.rates, key=lambda rate: failures[rate.arm])
    among = f"first attempts in {inline_code(rate.arm)}" if study.experiment else "the server's first replies"
    lost, agents = total([run.agents for run in by_arm[rate.arm]])
    return (
        f"{label.capitalize()} were {percent(rate.rate)} of {among} ({rate.failures:,} of "
        f"{rate.requests:,}; {level(comparison)} interval {rate_range(rate)})."
        + (f" Agents lost: {lost:,} of {agents:,}." if agents else "")
    )


def _share(conclusion: Conclusion, mechanism: Mechanism) -> str:
    counts, what = conclusion.failures, "faulty replies"
    if len(counts) > 1 and conclusion.stops.get(mechanism) == counts[mechanism]:
        counts, what = conclusion.stops, "think-only stops"
    found, among = counts[mechanism], counts.total()
    if among == 1:
        return "the one faulty reply" if counts is conclusion.failures else "the one think-only stop"
    return f"{'all' if found == among else f'{found:,} of'} {among:,} {what}, retries included"


def _history(conclusion: Conclusion) -> str:
    foreign, own = conclusion.foreign_ids[True], conclusion.foreign_ids[False]
    if not conclusion.ids_name_functions:
        return ""
    if not foreign:
        return "None followed a foreign call id in the history." if own and conclusion.mechanism != "unknown" else ""
    is_sample = conclusion.mechanism and foreign + own < conclusion.failures[conclusion.mechanism]
    among = f"the {foreign + own:,} requests that were read" if is_sample else "these requests"
    share = f"{foreign:,} of {among}" if own else f"each of {among}"
    found = f"history held call ids that are not in Kimi's form in {share}."
    if not (conclusion.suspects_ids or conclusion.mechanism == "bad_id"):
        healthy = conclusion.healthy_with_foreign_ids
        return f"Healthy requests had the same call ids ({healthy:,} of those read), so the ids do not set these apart."
    return f"One suspect: the {found}" if conclusion.mechanism == "unknown" else f"The {found}"


def _effect(effect: Effect) -> str:
    contrast = effect.contrast
    text = (
        f"{inline_code(contrast.arm)} changed the rate by {points(contrast.difference)} points against "
        f"{inline_code(contrast.baseline)} (interval {points_range(contrast)}, Holm p {p_value(contrast.p_adjusted)})."
    )
    if effect.halves and not effect.better.rate:
        text += f" No first attempt failed this way in {inline_code(effect.better.label)}."
    return f"{text} Note: {contrast.note}." if contrast.verdict == "differs" and contrast.note else text


def _names(names: list[str]) -> str:
    return listed([inline_code(name) for name in names], most=20)
