"""The lines that hold one reply against another."""

from collections.abc import Mapping
from dataclasses import replace

from swarm.check import prompts
from swarm.check.grading import PASSED, grade
from swarm.check.probe import Grade, Outcome, SentProbe
from swarm.check.result import CHECK_CAUSES
from swarm.diagnose.calls import same_calls

# Prompts that differ only in their run's number may differ by a token or two.
_SAME_LENGTH = 4
_FEWEST_TOKENS_OF_TOOLS = 20


def streamed_against_unary(streamed: Outcome, unary: Outcome) -> Grade:
    """Two samples may differ by chance. They must agree only where the model generated the same tokens."""
    first, second = grade(streamed), grade(unary)
    if isinstance(streamed, Grade) or isinstance(unary, Grade):
        return first if isinstance(streamed, Grade) else second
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


def reasoning_in_history(sent: Outcome, bare: Outcome, other: SentProbe | None, *, must_arrive: bool) -> Grade:
    """Whether earlier reasoning reached the prompt, by the prompt's length with it and without it.

    `other` carried the reasoning in the other field. Only if it arrived from there is the template known to want it.
    """
    own = grade(sent)
    if isinstance(sent, Grade) or isinstance(bare, Grade) or own.result == "fail":
        return own if own.result != "pass" else grade(bare)
    if must_arrive and sent.was_refused and bare.answered:
        return Grade("fail", "it refuses the field", "history_refused", sent.verdict.evidence, [sent, bare])
    added = _added_tokens(sent, bare)
    if added is None:
        return own if not sent.answered else Grade("skipped", "the server does not give the prompts' lengths")
    if added >= prompts.THOUGHT_WORDS // 2:
        return Grade("pass", "it reaches the prompt") if own.result == "pass" else own
    if abs(added) > _SAME_LENGTH:
        return Grade("skipped", "the prompts' lengths do not tell")
    kept = other and _added_tokens(other, bare)
    if not other or not kept or kept < prompts.THOUGHT_WORDS // 2:
        return Grade("skipped", "dropped from any field, as some templates do by design")
    if not must_arrive:
        return Grade("skipped", "dropped, but the server itself uses the other field")
    evidence = f"The same reasoning adds {added} tokens to the prompt from this field, and {kept} from the other."
    return Grade("fail", "it does not reach the prompt", "reasoning_dropped", evidence, [sent, other])


def tools_in_prompt(call: Outcome, plain: SentProbe, long: Outcome) -> Grade:
    """For a model that never calls: do tools make the prompt longer? `long` shows whether the lengths are real."""
    found = grade(call)
    if found.result != "skipped" or isinstance(call, Grade) or isinstance(long, Grade):
        return found
    added = _added_tokens(call, plain)
    if added is None or added >= _FEWEST_TOKENS_OF_TOOLS or (_added_tokens(long, plain) or 0) < _FEWEST_TOKENS_OF_TOOLS:
        return found
    warning = (
        "Tools do not make the prompt longer, so the model seems never to see them. Give the server a chat template "
        "that takes tools: with `--chat-template` in vLLM and SGLang, or `--jinja --chat-template-file` in llama.cpp."
    )
    return Grade("skipped", "the tools do not reach the prompt", warning=warning)


def refused_turns(together: Outcome, alone: Mapping[prompts.OddTurn, Outcome]) -> Grade:
    """Each turn was sent `alone` only if the server refused them together."""
    if not is_refusal(together):
        return grade(together)
    refused = {odd: sent for odd, sent in alone.items() if is_refusal(sent)}
    return history_refusal(next(iter(refused.values()), together), ", ".join(refused) or "their combination")


def broken_call_in_history(sent: Outcome) -> Grade:
    """vLLM 0.28.0 refuses it whatever its flags are, and it harms only an agent whose call has already failed."""
    if not is_refusal(sent):
        return grade(sent)
    warning = (
        "The server refuses a history in which a call's arguments are not JSON, so one such call ends its agent. "
        "`swarm proxy` mends that history, and so does vLLM from 0.35.0 on."
    )
    return Grade("skipped", "it is refused", evidence=grade(sent).evidence, warning=warning)


def is_refusal(sent: Outcome) -> bool:
    return isinstance(sent, SentProbe) and sent.was_refused and grade(sent).result == "fail"


def history_refusal(sent: Outcome, what: str) -> Grade:
    """For a refused history that differs by `what` from one that the server took, however its error is worded."""
    return replace(grade(sent), cause="history_refused", detail=f"it refuses {what}")


def _added_tokens(sent: SentProbe, bare: SentProbe) -> int | None:
    lengths = [len(each.reply.prompt_token_ids or ()) or each.reply.usage.prompt_tokens for each in (sent, bare)]
    return lengths[0] - lengths[1] if lengths[0] and lengths[1] else None
