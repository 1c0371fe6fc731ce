"""Put together what the probes show, and check it."""

import msgspec
from msgspec.structs import replace

from swarm.formats.arguments import CDATA
from swarm.formats.format import CallForm, Format, FormatRefused, Frame
from swarm.formats.learning.atoms import common_start
from swarm.formats.learning.calls import learn_call_form
from swarm.formats.learning.check import check_by_reading_back
from swarm.formats.learning.probes import (
    FIRST_CALL,
    IDS,
    KEYS,
    NAMES,
    NUMBER,
    SECOND_CALL,
    TEXT,
    VALUES,
    ProbeCall,
    ProbeTurn,
    Render,
    TemplateProber,
)
from swarm.formats.learning.turn import Opening, TextEnding, end_of_calls, learn_ending, learn_opening
from swarm.formats.patterns import has_markup
from swarm.formats.reader import OutputReader
from swarm.formats.scanner import CallScanner
from swarm.formats.shipped import family_of
from swarm.formats.writer import write_calls

NO_CALLS = "The template renders no past calls, so their form is not known. The model never sees its own calls again."
NO_REASONING = "The template renders no past reasoning. The model never sees its earlier thinking."
NO_THINKING = "The template renders no past reasoning and shows no think markers, so the model is taken not to think."
ONE_CALL = "The template renders only one call in a turn."

_TWO_CALLS, _ONE_CALL = ProbeTurn(calls=(FIRST_CALL, SECOND_CALL)), ProbeTurn(calls=(FIRST_CALL,))


def learn(render: Render, name: str, eos_token: str = "") -> Format:
    """The format that a template shows. Raises FormatRefused with the reason."""
    prober = TemplateProber(render)
    if not prober.turn(ProbeTurn(text=TEXT)):
        prober.style = prober.style._replace(reasoning="fields even if empty")
    if TEXT not in prober.turn(ProbeTurn(text=TEXT)) or not prober.prompt(True):
        reason = f"fails on a plain conversation: {prober.failure}" if prober.failure else "renders no conversation."
        raise FormatRefused(f"It {reason}")
    try:
        # Converting applies the limits that a saved format must keep.
        return msgspec.convert(msgspec.to_builtins(_learn(prober, name, eos_token)), Format)
    except (ValueError, msgspec.ValidationError) as error:
        raise FormatRefused(f"What it renders fits no format: {error}.") from None


def _learn(prober: TemplateProber, name: str, eos_token: str) -> Format:
    calls = _turn_with_calls(prober)
    opening, ending = learn_opening(prober), learn_ending(prober, eos_token)
    if not _text_open(prober, opening).lstrip().startswith(opening.answer(prober.prompt(True)).strip()):
        raise FormatRefused("Its prompt for a new turn differs from the start of a past turn.")
    format = _without_calls(prober, name, opening, ending)
    if calls:
        format = _with_calls(format, prober, opening, ending, calls)
    if format.thinking:
        state = OutputReader(format).prompt_state(prober.prompt(None))
        format = replace(format, thinking=replace(format.thinking, prompt=state))
    check_by_reading_back(format, prober, opening, parallel=calls is _TWO_CALLS)
    notes = {
        NO_CALLS: not calls,
        ONE_CALL: calls is _ONE_CALL,
        NO_REASONING: format.thinking and not opening.is_replayed,
        NO_THINKING: not format.thinking,
    }
    return replace(format, notes=tuple(note for note, applies in notes.items() if applies))


def _turn_with_calls(prober: TemplateProber) -> ProbeTurn | None:
    """Find how the template wants calls spelled, and whether it takes two."""
    usual = prober.style
    null = usual._replace(no_text=None)
    for style in (null, usual, null._replace(arguments="string"), usual._replace(arguments="string")):
        prober.style = style
        for turn in (_TWO_CALLS, _ONE_CALL):
            rendered = prober.turn(turn)
            # A template that wants a string prints an object or a null as Python does.
            is_misprinted = f"'{KEYS[0]}': " in rendered or "None" in rendered
            if rendered.count(VALUES[0]) >= len(turn.calls) and not is_misprinted:
                if IDS[0] in rendered and NAMES[0] not in rendered:
                    prober.style = style._replace(ids="named")
                return turn
    prober.style = usual
    if NAMES[0] in prober.turn(_ONE_CALL):
        raise FormatRefused("It renders the name of a past call, but not its arguments.")
    return None


def _text_open(prober: TemplateProber, opening: Opening) -> str:
    return opening.answer(prober.turn(ProbeTurn(text=TEXT))).partition(TEXT)[0]


def _without_calls(prober: TemplateProber, name: str, opening: Opening, ending: TextEnding) -> Format:
    text_open, text_close = _text_open(prober, opening), ending.before_token
    if has_markup(text_close):
        # What follows a text in the same way before calls belongs to the text, and the rest to the turn.
        _, has_text, before_calls = prober.turn(_ONE_CALL._replace(text=TEXT)).partition(TEXT)
        if has_text or not has_markup(text_open):
            text_close = common_start(text_close, before_calls)
    return Format(
        name=name,
        origin="learned",
        thinking=opening.thinking,
        text=Frame(open=text_open, close=text_close),
        turn_close=ending.before_token[len(text_close) :],
        end_tokens=(ending.token,),
    )


def _with_calls(
    format: Format, prober: TemplateProber, opening: Opening, ending: TextEnding, turn: ProbeTurn
) -> Format:
    written, number, rest = opening.answer(prober.turn(turn)).rpartition(str(NUMBER))
    rest, end_token = end_of_calls(prober, turn, rest, ending)
    written += number + rest.removesuffix(format.turn_close)
    if has_markup(empty_text := format.text.open + format.text.close) and written.startswith(empty_text):
        written, format = written.removeprefix(empty_text), replace(format, text=replace(format.text, always=True))
    form = learn_call_form(written)
    if form.argument and not form.quote:
        with_markup = prober.turn(ProbeTurn(calls=(ProbeCall(NAMES[0], {KEYS[0]: "<"}),)))
        form = replace(form, cdata="<".join(CDATA) in with_markup)
    format = replace(
        format,
        calls=(form,),
        preamble=_preamble(prober, opening, form, format),
        end_tokens=tuple(dict.fromkeys([ending.token, end_token])),
        end_after_calls="" if end_token == ending.token else end_token,
    )
    family = family_of(format)
    if prober.style.ids == "named" and not (family and family.calls[0].id):
        raise FormatRefused("Only its id names a call, and the template does not show the shape of an id.")
    return _with_forms_of(family, format) if family else format


def _preamble(prober: TemplateProber, opening: Opening, form: CallForm, format: Format) -> Frame | None:
    rendered = prober.turn(_ONE_CALL._replace(text=TEXT), followed=opening.continues_last_turn)
    before, has_text, after = opening.answer(rendered).partition(TEXT)
    call = next(CallScanner([form], shared=" ".join(format.frames)).scan(after), None)
    if not (has_text and call) or NAMES[0] in before:
        return None
    section = form.section.partition("{calls}")[0] + form.call
    padding = section[: len(section) - len(section.lstrip())]
    frame = replace(format.text, open=before, close=after[: call.start].removesuffix(padding))
    return None if frame == format.text else frame


def _with_forms_of(family: Format, format: Format) -> Format:
    """A template shows one way to write a call. A shipped family with the same markers may know more."""
    probe = [call.raw for call in _TWO_CALLS.calls]
    own = format.calls[0]
    same = [form for form in family.calls if write_calls(form, probe).strip() == write_calls(own, probe).strip()]
    first = replace(own, call=same[0].call, id=same[0].id) if same and same[0].id else own
    first = replace(first, escapes=same[0].escapes) if same else first
    other_ends = family.end_tokens if format.end_token() in family.end_tokens else ()
    return replace(
        format,
        calls=(first, *(form for form in family.calls if form not in same)),
        end_tokens=tuple(dict.fromkeys(format.end_tokens + other_ends)),
        preamble=format.preamble or (family.preamble if family.text == format.text else None),
    )
