"""The lines that hold one reply against another."""

from dataclasses import replace

from swarm.check import prompts
from swarm.check.grading import PASSED, failure, grade
from swarm.check.probe import Grade, SentProbe
from swarm.check.result import CHECK_CAUSES
from swarm.diagnose.calls import same_calls
from swarm.formats import FORMATS
from swarm.formats.detection import detect_format

# Prompts that differ only in their run's number may differ by a token or two.
_SAME_LENGTH = 4
_FEWEST_TOKENS_OF_TOOLS = 20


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
    own = grade(sent)
    if own.result == "fail":
        return own
    if must_arrive and sent.was_refused and bare.answered:
        return history_refusal(sent, "the field")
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
    # For Kimi K2 the proxy copies reasoning to the field `reasoning`.
    is_copied = b'"reasoning":' in other.exchange.request and detect_format(sent.reply.model) is FORMATS["kimi-k2"]
    evidence = f"The same reasoning adds {added} tokens to the prompt from this field, and {kept} from the other."
    detail = "it does not reach the prompt"
    return Grade("fail", detail, "reasoning_dropped", evidence, [sent, other], curable=is_copied)


def tools_in_prompt(call: SentProbe, plain: SentProbe, long: SentProbe) -> Grade:
    """For a model that never calls: do tools make the prompt longer? `long` shows whether the lengths are real."""
    found, added, copied = grade(call), _added_tokens(call, plain), _added_tokens(long, plain)
    if found.result != "skipped" or added is None or not added < _FEWEST_TOKENS_OF_TOOLS <= (copied or 0):
        return found
    warning = (
        "Tools do not make the prompt longer, so the model seems never to see them. Give the server a chat template "
        "that takes tools: with `--chat-template` in vLLM and SGLang, or `--jinja --chat-template-file` in llama.cpp."
    )
    return Grade("skipped", "the tools do not reach the prompt", warning=warning)


def broken_call_in_history(sent: SentProbe) -> Grade:
    """vLLM 0.28.0 refuses it whatever its flags are, and it harms only an agent whose call has already failed."""
    if not is_refusal(sent):
        return grade(sent)
    warning = (
        "The server refuses a history in which a call's arguments are not JSON, so one such call ends its agent. "
        "`swarm proxy` mends that history, and so does vLLM from 0.35.0 on."
    )
    return Grade("skipped", "it is refused", evidence=grade(sent).evidence, warning=warning)


def is_refusal(sent: SentProbe) -> bool:
    return sent.was_refused and grade(sent).result == "fail"


def history_refusal(sent: SentProbe, what: str) -> Grade:
    """For a refused history that differs by `what` from one that the server took, however its error is worded."""
    return replace(failure(sent, f"it refuses {what}"), cause="history_refused")


def _added_tokens(sent: SentProbe, bare: SentProbe) -> int | None:
    lengths = [len(each.reply.prompt_token_ids or ()) or each.reply.usage.prompt_tokens for each in (sent, bare)]
    return lengths[0] - lengths[1] if lengths[0] and lengths[1] else None
