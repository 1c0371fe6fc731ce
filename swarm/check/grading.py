"""What a reply says of the server. What the model may choose, or what we cut short, is never a failure."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from swarm.check import prompts
from swarm.check.probe import CLIENT_ERRORS, Grade, SentProbe
from swarm.diagnose import INFRASTRUCTURE
from swarm.diagnose.calls import is_broken
from swarm.diagnose.schema import fits
from swarm.formats import calls_in
from swarm.repairs import would_cure
from swarm.wire import parse_arguments
from swarm.wire.reply import Quirk, ShapeFault

PASSED = Grade("pass")
# Payment, a rate limit, and Anthropic's "overloaded".
THROTTLED = (402, 429, 529)
_MOST_CLIENTS_COPE = "Most clients cope with that."
_DECLINED = Grade("skipped", "the model chose not to call a tool")


def grade(sent: SentProbe) -> Grade:
    """Grade one reply. Only a healthy one can pass."""
    if sent.unsent:
        return Grade("skipped", sent.unsent)
    verdict = sent.verdict
    if verdict.cause == "context_full":
        return Grade("skipped", "it does not fit the model's context", evidence=verdict.evidence)
    if verdict.symptom in INFRASTRUCTURE:
        return _grade_error(sent)
    choice, reply = sent.probe.options.tool_choice, sent.reply
    if choice == "none" and reply.calls:
        return _ignored(sent, "a call came")
    if excuse := _excuse(sent):
        return Grade("skipped", excuse)
    is_unforced = choice == "required" and not reply.promises_call
    if is_unforced and (verdict.symptom, verdict.cause) == ("lost_call", "unknown"):
        return sent.probe.expect(sent)
    if verdict.symptom == "ok":
        return _grade_quirks(sent) or sent.probe.expect(sent)
    if verdict.symptom == "malformed_reply" and reply.shape_faults == [ShapeFault.CHANGED_FINAL_ID]:
        return Grade("skipped", "a call's id changes at the end", warning=f"{verdict.evidence} {_MOST_CLIENTS_COPE}")
    return failure(sent, verdict.symptom)


def combine(grades: Sequence[Grade]) -> Grade:
    """One failure fails a line, and one pass passes it if none warns. A proven cause comes before an unknown one."""
    if failed := [each for each in grades if each.result == "fail"]:
        chosen = min(failed, key=lambda each: each.cause == "unknown")
        count = f" ({len(failed)} of {len(grades)} failed)" if len(grades) > 1 else ""
        return replace(chosen, detail=chosen.detail + count, curable=all(each.curable for each in failed))
    if warned := next((each for each in grades if each.warning), None):
        return warned
    passed = [each for each in grades if each.result == "pass"]
    if passed and len(passed) < len(grades):
        reason = next(each.detail for each in grades if each.result == "skipped")
        return Grade("pass", f"{len(passed)} of {len(grades)}; otherwise {reason}")
    return (passed or grades)[0]


def _grade_quirks(sent: SentProbe) -> Grade | None:
    """A verdict leaves these out, because trimming a saved reply causes them too. A probe's reply is whole."""
    if refused := [quirk for quirk in sent.reply.quirks if quirk is not Quirk.LATE_NAME]:
        return Grade("fail", "malformed_reply", "bad_reply_shape", " ".join(refused), [sent])
    if sent.reply.quirks:
        return Grade("skipped", "a call's name comes late", warning=f"{Quirk.LATE_NAME} {_MOST_CLIENTS_COPE}")
    return None


def _grade_error(sent: SentProbe) -> Grade:
    reply, status, said = sent.reply, sent.exchange.status, sent.verdict.evidence
    if status in THROTTLED:
        return Grade("skipped", f"the server limits requests (HTTP {status})", evidence=said)
    stalled = (reply.reasoning or reply.text or reply.calls) and not sent.was_slow
    if sent.exchange.timed_out and (sent.probe.may_pause or not stalled):
        return Grade("skipped", "no reply in time; raise --timeout", evidence=said)
    # Some servers sign a turn, and want the signature back. A made-up history has none.
    if status in sent.probe.may_refuse or (status in CLIENT_ERRORS and "signature" in said):
        return Grade("skipped", f"the server does not take it (HTTP {status})", evidence=said)
    return failure(sent, sent.verdict.symptom if status in (None, 200) else f"HTTP {status}")


def failure(sent: SentProbe, detail: str) -> Grade:
    verdict = sent.verdict
    return Grade("fail", detail, verdict.cause, verdict.evidence, [sent], curable=would_cure(verdict))


def _excuse(sent: SentProbe) -> str | None:
    """Why a reply that is not healthy still shows no fault of the server."""
    reply, verdict = sent.reply, sent.verdict
    if reply.was_filtered:
        return "the server's content filter withheld the reply"
    if verdict.cause == "length":
        return "the reply hit the token limit; raise --max-tokens"
    is_spoiled = sent.probe.options.tool_choice == "none" and verdict.symptom != "ok"
    if is_spoiled and calls_in(sent.judged.attempt.generated or reply.text):
        return "the model wrote a call all the same"
    if verdict.cause == "model_bad_arguments":
        return "the model itself wrote a wrong call"
    if (verdict.symptom, verdict.cause) == ("broken_call", "unknown") and not any(map(is_broken, reply.calls)):
        return "a call did not fit its tool, which may be the model's doing"
    return None


def an_answer(sent: SentProbe) -> Grade:
    return PASSED if sent.reply.text.strip() else Grade("skipped", "the model chose to call a tool")


def a_call(sent: SentProbe) -> Grade:
    return PASSED if sent.reply.calls else _DECLINED


def two_calls(sent: SentProbe) -> Grade:
    if len(sent.reply.calls) != 1:
        return a_call(sent)
    doubt = "the model chose to make one call" if sent.written else "one call came, which may be the model's choice"
    return Grade("skipped", doubt)


def a_copy(text: str, is_hard_enough: Callable[[str], bool]) -> Callable[[SentProbe], Grade]:
    """The argument need not be `text`, if the raw tokens show that it arrived as the model wrote it."""

    def expect(sent: SentProbe) -> Grade:
        if not sent.reply.calls:
            return _DECLINED
        copies = [str((parse_arguments(call.arguments) or {}).get("content", "")) for call in sent.reply.calls]
        stray, arguments = sent.reply.text.strip(), "".join([*copies, *(call.arguments for call in sent.reply.calls)])
        if sent.written and stray not in sent.written.reasoning + sent.written.text and stray in arguments:
            evidence = "The reply's text is a piece of the call's arguments, which the model did not write as text."
            return Grade("fail", "part of the call came as text", "parser_dropped", evidence, [sent])
        if any(copy.split() == text.split() for copy in copies):
            return PASSED
        if not sent.written:
            return Grade("skipped", "the copy differs, which may be the model's doing")
        if any(map(is_hard_enough, copies)):
            return Grade("pass", "the model's copy differs, and arrived as written")
        return Grade("skipped", "the model wrote something else")

    return expect


def no_thinking(sent: SentProbe) -> Grade:
    thought = sent.reply.reasoning.strip()
    return Grade("skipped", "the model thought anyway; it may have no switch") if thought else PASSED


def fitting_json(sent: SentProbe) -> Grade:
    is_fitting = fits(parse_arguments(sent.reply.text), prompts.SUM_SCHEMA)
    return PASSED if is_fitting else _ignored(sent, "the answer does not fit the schema")


def a_forced_call(sent: SentProbe) -> Grade:
    return PASSED if sent.reply.calls else _ignored(sent, "no call came")


def _ignored(sent: SentProbe, detail: str) -> Grade:
    return Grade("fail", detail, "setting_ignored", f"The server took the setting, and {detail}.", [sent])
