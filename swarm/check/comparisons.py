"""The lines that hold one reply against another."""

from dataclasses import replace

from swarm.check import prompts
from swarm.check.grading import PASSED, grade
from swarm.check.probe import Grade, SentProbe
from swarm.check.result import CHECK_CAUSES
from swarm.diagnose.calls import same_calls

# Prompts that differ only in their run's number may differ by a token or two.
_SAME_LENGTH = 4


def streamed_against_unary(streamed: SentProbe, unary: SentProbe) -> Grade:
    """Two samples may differ by chance. They must agree only where the model generated the same tokens."""
    first, second = grade(streamed), grade(unary)
    if second.result == "fail":
        return replace(second, detail=f"{second.detail}, {'in both forms' if first.result == 'fail' else 'unary only'}")
    if unary.verdict.symptom != "ok":
        return second
    if first.result == "fail" and not CHECK_CAUSES[first.cause].culprit.is_model:
        return replace(first, detail=f"{first.detail}, streamed only", shown_by=[streamed, unary])
    if streamed.verdict.symptom != "ok":
        return Grade("skipped", "the streamed reply gave nothing to compare")
    one, other = streamed.reply, unary.reply
    agree = same_calls(one.calls, other.calls) and "".join(one.text.split()) == "".join(other.text.split())
    if one.token_ids and one.token_ids == other.token_ids and not agree:
        evidence = "The model generated the same tokens twice, and the streamed reply differs from the unary one."
        return Grade("fail", "the same tokens gave two replies", "parser_dropped", evidence, [streamed, unary])
    return PASSED


def reasoning_in_history(sent: SentProbe, bare: SentProbe, other: SentProbe | None, *, must_arrive: bool) -> Grade:
    """Whether earlier reasoning reached the prompt, by the prompt's length with it and without it.

    `other` carried the reasoning in the other field. Only if it arrived from there is the template known to want it.
    """
    added = _added_tokens(sent, bare)
    if added is None:
        own = grade(sent)
        return own if not sent.answered else Grade("skipped", "the server does not give the prompts' lengths")
    if added >= prompts.THOUGHT_WORDS // 2:
        return Grade("pass", "it reaches the prompt")
    if abs(added) > _SAME_LENGTH:
        return Grade("skipped", "the prompts' lengths do not tell")
    kept = other and _added_tokens(other, bare)
    if not other or not kept or kept < prompts.THOUGHT_WORDS // 2:
        return Grade("skipped", "dropped from any field, as some templates do by design")
    if not must_arrive:
        return Grade("skipped", "dropped, but the server itself uses the other field")
    evidence = f"The same reasoning adds {added} tokens to the prompt from this field, and {kept} from the other."
    return Grade("fail", "it does not reach the prompt", "reasoning_dropped", evidence, [sent, other])


def _added_tokens(sent: SentProbe, bare: SentProbe) -> int | None:
    lengths = [len(each.reply.prompt_token_ids or ()) or each.reply.usage.prompt_tokens for each in (sent, bare)]
    return lengths[0] - lengths[1] if lengths[0] and lengths[1] else None
