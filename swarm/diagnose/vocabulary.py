"""The symptoms and the causes. `CAUSES` alone says what a cause means, whose fault it is, and what mends it."""

from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from typing import Literal, NamedTuple

import msgspec

Symptom = Literal[
    "http_error",
    "cut",
    "truncated",
    "degenerate",
    "think_only",
    "empty",
    "leaked_marker",
    "malformed_reply",
    "broken_call",
    "lost_call",
    "ok",
]
Cause = Literal[
    "none",
    "bad_call_id",
    "parser_dropped",
    "parser_leak",
    "call_in_reasoning",
    "call_in_text",
    "answer_in_reasoning",
    "bad_reply_shape",
    "wrong_argument_types",
    "eos_after_think",
    "eos_in_think",
    "model_bad_arguments",
    "degenerate_output",
    "history_refused",
    "context_full",
    "request_refused",
    "stop_string",
    "length",
    "transport",
    "unknown",
]
Suspicion = Literal["announced_only", "looping", "prompt_cut"]
"""A likely fault that the reply cannot prove. It is counted apart, and the symptom stays `ok`."""

SYMPTOM_MEANINGS: dict[Symptom, str] = {
    "http_error": "the connection failed, or the server sent an error",
    "cut": "the reply ended or stalled before its finish reason",
    "truncated": "the reply hit the token limit",
    "degenerate": "the reply repeats one character, phrase or call without end",
    "think_only": "the reply has reasoning, but no text and no call",
    "empty": "the reply has not even reasoning",
    "leaked_marker": "the text holds a control marker",
    "malformed_reply": "the reply breaks its API's rules, so that a client would fail or misread it",
    "broken_call": "a call names no offered tool, or its arguments do not fit the tool",
    "lost_call": "the reply looks fine, but a call is missing or arrived changed",
    "ok": "nothing is wrong with the reply",
}
SUSPICION_MEANINGS: dict[Suspicion, str] = {
    "announced_only": "in mid-task, the text ends by announcing an action, and no call follows",
    "looping": "the same call got the same result, turn after turn",
    "prompt_cut": "the server counted far fewer prompt tokens than were sent",
}

INFRASTRUCTURE: frozenset[Symptom] = frozenset({"http_error", "cut"})
"""These say nothing of the model or the parser, so rates leave them out."""

NOTHING_DELIVERED: tuple[Symptom, ...] = ("think_only", "empty")

PROXY_COMMAND = "swarm proxy --upstream URL --port 8001"
RECORD_COMMAND = f"{PROXY_COMMAND} --no-repairs --out recording"
ISOLATE_COMMAND = "swarm isolate RUN_FOLDER --endpoint URL"


class Party(StrEnum):
    """The verdict of a report, or of `swarm isolate`."""

    CLIENT = "client replay format"
    MODEL = "model behaviour"
    SERVING = "serving configuration"
    NOT_ISOLATED = "not isolated"


class Culprit(StrEnum):
    """Who is at fault, as far as one reply can show. Only a comparison tells a model from the prompt that led it."""

    HISTORY = "the client if it rewrites the ids in its history, and otherwise the model"
    MODEL = "the model, or the prompt that led it"
    GENERATION = "the model as it is served: its weights, its kernels or its sampling"
    PARSER = "the server's parsers or its chat template"
    API = "the server's handling of the API, or a gateway before it"
    TYPES = "the model, or the parser where the model writes every value as text"
    TEMPLATE = "the client's history, in a form that the server or its chat template refuses"
    SETTINGS = "the request's settings or the server's defaults"
    CONNECTION = "the server or the way to it"
    UNPROVEN = "not proven"
    NOBODY = "nobody"

    @property
    def is_serving(self) -> bool:
        """Whether the verdict is `Party.SERVING` without any comparison."""
        return self in (Culprit.PARSER, Culprit.API, Culprit.SETTINGS)

    @property
    def is_model(self) -> bool:
        """Whether the verdict is `Party.MODEL` once the prompt is cleared."""
        return self in (Culprit.HISTORY, Culprit.MODEL)


@dataclass(frozen=True)
class Remedy:
    """What to do. In a command, `URL` stands for the server and `RUN_FOLDER` for the record."""

    text: str
    commands: tuple[str, ...] = ()

    def __add__(self, other: "Remedy") -> "Remedy":
        return Remedy(f"{self.text} {other.text}", (*self.commands, *other.commands))


@dataclass(frozen=True)
class CauseFacts:
    """One row of `CAUSES`."""

    meaning: str
    """A clause, as it would follow "the evidence shows that"."""
    culprit: Culprit
    fix: Remedy
    """What removes the cause, on any engine."""
    _: KW_ONLY
    by_the_proxy: str | None = None
    """What the proxy does about it, as it would follow "the proxy"."""
    last_resort: Remedy | None = None
    """What is left when the model itself proves to be at fault, if that is not `remedy`."""
    mechanism: str | None = None
    """Reports count the causes of one mechanism together. Without one, a cause stands for itself."""

    @property
    def remedy(self) -> Remedy:
        """The proxy, where it helps, and then the fix. `remedy_for` fits it to a deployment."""
        if self.by_the_proxy is None:
            return self.fix
        return Remedy(f"The proxy {self.by_the_proxy}.", (PROXY_COMMAND,)) + self.fix


_RETRY = Remedy(
    "The server delivered all that the model wrote, so there is no call to restore. Retry the request, as the proxy "
    "does.",
    (PROXY_COMMAND,),
)
_TEST_THE_HISTORY = Remedy("Test whether the request's history provokes the stop.", (ISOLATE_COMMAND,))
_CHECK_THE_PARSERS = "Check that the server's parsers and chat template are those of this model."
_GOES_ON = "has the model go on from its thinking, or asks it again"
_RESTORES_THE_CALL = "delivers such a call if it is whole and valid, and otherwise asks again"

CAUSES: dict[Cause, CauseFacts] = {
    "none": CauseFacts("a healthy reply", Culprit.NOBODY, Remedy("There is nothing to fix.")),
    "bad_call_id": CauseFacts(
        "a call had an id that the parser cannot read",
        Culprit.HISTORY,
        Remedy("The client should replay each tool-call id as the model wrote it, `functions.NAME:N`."),
        by_the_proxy="restores the ids in the history",
        last_resort=Remedy(
            f"The model writes unreadable ids unprompted. The proxy {_RESTORES_THE_CALL}.", (PROXY_COMMAND,)
        ),
        mechanism="bad_id",
    ),
    "parser_dropped": CauseFacts(
        "the server lost or damaged good output",
        Culprit.PARSER,
        Remedy(f"{_CHECK_THE_PARSERS} If they are, try another release of the server."),
        by_the_proxy="restores what was lost from the raw tokens, or asks again",
        mechanism="parser_loss",
    ),
    "parser_leak": CauseFacts(
        "the server passed a control marker on as text",
        Culprit.PARSER,
        Remedy(_CHECK_THE_PARSERS),
        by_the_proxy="moves leaked thinking out of the text, and removes a leaked end marker",
    ),
    "call_in_reasoning": CauseFacts(
        "the call was delivered as reasoning",
        Culprit.PARSER,
        Remedy(f"The reasoning parser must end the thinking where a call begins. {_CHECK_THE_PARSERS}"),
        by_the_proxy=_RESTORES_THE_CALL,
        mechanism="parser_loss",
    ),
    "call_in_text": CauseFacts(
        "a whole call was delivered as text",
        Culprit.PARSER,
        Remedy(
            "Turn on the tool parser that reads what this model writes. If it is on, check the chat template, and "
            "that the request allows calls."
        ),
        by_the_proxy=_RESTORES_THE_CALL,
    ),
    "answer_in_reasoning": CauseFacts(
        "the answer was delivered as reasoning",
        Culprit.PARSER,
        Remedy(
            "The reasoning parser waits for an end of thinking that never comes. Leave thinking on for such "
            "requests, or serve them without the reasoning parser."
        ),
        by_the_proxy="restores the answer, or asks again",
    ),
    "bad_reply_shape": CauseFacts(
        "the reply breaks the rules of its API",
        Culprit.API,
        Remedy("Report the fault to the makers of the server or the gateway."),
        by_the_proxy="gives such a reply the shape that clients expect",
    ),
    "wrong_argument_types": CauseFacts(
        "an argument has the right value in the wrong type",
        Culprit.TYPES,
        Remedy("Where the server supports it, declare the tool with `strict: true`."),
        by_the_proxy="gives each value the type that the tool's schema demands",
    ),
    "eos_after_think": CauseFacts(
        "the model ended its turn after its thinking",
        Culprit.MODEL,
        _TEST_THE_HISTORY,
        by_the_proxy=_GOES_ON,
        last_resort=_RETRY,
        mechanism="model_stop",
    ),
    "eos_in_think": CauseFacts(
        "the model ended its turn inside its thinking",
        Culprit.MODEL,
        _TEST_THE_HISTORY,
        by_the_proxy=_GOES_ON,
        last_resort=_RETRY,
        mechanism="model_stop",
    ),
    "model_bad_arguments": CauseFacts(
        "the model wrote an invalid call",
        Culprit.MODEL,
        Remedy("No parser can mend a call that was written wrongly, so a client should return the error to the model."),
        by_the_proxy="asks again, and says what was wrong",
        mechanism="model_arguments",
    ),
    "degenerate_output": CauseFacts(
        "the output repeats itself without end",
        Culprit.GENERATION,
        Remedy(
            "For a repeated phrase, use the sampling settings of the model's maker. For one repeated character, "
            "suspect the numerics: try without quantisation of the weights or the KV cache, and without speculation."
        ),
        by_the_proxy="stops thinking that loops, and asks again",
    ),
    "history_refused": CauseFacts(
        "the server refused the form of the history",
        Culprit.TEMPLATE,
        Remedy(
            "No retry can succeed. Find the turn that is refused, and change the client or the chat template.",
            (ISOLATE_COMMAND,),
        ),
        by_the_proxy="mends the history, and keeps all of its text",
    ),
    "context_full": CauseFacts(
        "the prompt left no room for the reply",
        Culprit.SETTINGS,
        Remedy("Give the server a longer context, or tell the client its true size so that it compacts in time."),
    ),
    "request_refused": CauseFacts(
        "the server refused the request",
        Culprit.SETTINGS,
        Remedy("Read the error. Check the key, the model's name, and that the server supports each field."),
    ),
    "stop_string": CauseFacts(
        "a stop string or stop token ended the reply",
        Culprit.SETTINGS,
        Remedy("Remove the stop string or token, from the request or from the server's generation config."),
    ),
    "length": CauseFacts(
        "the reply hit the token limit", Culprit.SETTINGS, Remedy("Raise the token limit. Thinking counts towards it.")
    ),
    "transport": CauseFacts(
        "the request or its connection failed",
        Culprit.CONNECTION,
        Remedy("Read the error, and the logs of the server and of any gateway before it."),
    ),
    "unknown": CauseFacts(
        "the record holds no proof",
        Culprit.UNPROVEN,
        Remedy(
            "Raw tokens would settle the cause, given the model's format. Replay a failing request with one thing "
            "changed at a time, or record the client's traffic with its tokens.",
            (ISOLATE_COMMAND, RECORD_COMMAND),
        ),
        by_the_proxy="asks again when a reply has no answer or a broken call, whatever the cause",
        last_resort=Remedy("The failures go with the model. Use the one that fails less, or retry."),
    ),
}

CAUSE_MEANINGS: dict[Cause, str] = {cause: facts.meaning for cause, facts in CAUSES.items()}


class Proof(NamedTuple):
    """A cause, and the evidence for it in a sentence."""

    cause: Cause
    evidence: str


class Verdict(msgspec.Struct, frozen=True):
    """What the client saw, and what the evidence proves."""

    symptom: Symptom
    cause: Cause
    evidence: str = ""
    """The proof in a sentence or, for an unknown cause, what would settle it. It may quote model output."""
    unaccounted_tokens: int | None = None
    """For an unknown cause: an estimate of the billed tokens that the reply does not show, if beyond its error."""
    suspicions: tuple[Suspicion, ...] = ()
