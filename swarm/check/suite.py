"""Which probes are sent, and in what order. Later ones are shaped by what the first replies showed."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import starmap
from typing import Any

import msgspec

from replay_formats import Conversation, Ids, RequestOptions
from replay_formats.conversation import ReasoningField
from swarm.check import comparisons, grading, prompts
from swarm.check.grading import combine, grade
from swarm.check.probe import ANY_ERROR, CLIENT_ERRORS, Grade, PlannedProbe, SentProbe
from swarm.check.prober import PLAIN_QUESTION, Prober
from swarm.check.prompts import OddTurn
from swarm.check.result import LINES
from swarm.record.types import LAB_MODEL_PREFIX
from swarm.wire.apis import MESSAGES, AgentApi

_AT_ONCE = 4
_FIELDS: tuple[ReasoningField, ...] = ("reasoning", "reasoning_content")
# Templates name their switch either way, and ignore the other name.
_THINKING_OFF = {"chat_template_kwargs": {"enable_thinking": False, "thinking": False}}
_NO_THINKING = "the model does not show its thinking"
_ID_REWRITES: dict[str, Ids] = {"sanitised_ids": "sanitised", "foreign_ids": "random"}
_TWO_CALLS = PlannedProbe(prompts.reading("notes/first.txt", "notes/second.txt"), grading.two_calls)


@dataclass
class Suite:
    """Sends every line's probes on one API. Grading waits for the raw tokens, so `lines` holds functions."""

    prober: Prober
    api: AgentApi
    lines: dict[str, Callable[[], Grade]] = field(default_factory=dict)
    burst: list[SentProbe] = field(default_factory=list)
    _outcomes: dict[str, list[SentProbe]] = field(default_factory=dict)
    _turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_AT_ONCE))
    _takes_tools: bool = True

    async def run(self, opening: list[SentProbe]) -> None:
        """All but the burst."""
        self._line("answer", [*opening])
        (call,) = await self._try("call", PlannedProbe(prompts.reading("notes/first.txt"), grading.a_call))
        if _refuses_tools(call):
            self._takes_tools = False
            self._skip(LINES.keys() - {"answer", f"{self.api.name}_api"}, "the server refuses tools")
            self.lines["call"] = lambda: replace(grade(call), cause="tools_refused")
            await self._try_without_tools()
            return
        (streamed,), unary = await asyncio.gather(self._try("two_calls", _TWO_CALLS), self._send(_unary(_TWO_CALLS)))
        await asyncio.gather(
            self._try_arguments(),
            self._try_follow_ups(),
            self._try_reasoning(),
            self._try_without_tools(),
            self._try_tool_choice(),
        )
        if not self.prober.calls_arrive:
            (long,) = self._outcomes["long_arguments"]
            self.lines["call"] = partial(comparisons.tools_in_prompt, call, opening[-1], long)
        others = (self._outcomes["non_ascii_arguments"][0], self._outcomes["native_ids"][-1])
        firsts = [each for each in others if not each.was_refused]
        seconds = await asyncio.gather(*(self._send(_unary(each.probe)) for each in firsts))
        pairs = [(streamed, unary), *zip(firsts, seconds, strict=True)]
        self.lines["streamed_against_unary"] = lambda: combine([*starmap(comparisons.streamed_against_unary, pairs)])

    async def run_burst(self, size: int) -> None:
        """Agents whose history has every flaw that real clients give it, as far as the server took those."""
        if not self._takes_tools:
            return
        native = self.prober.native_id(self.api)
        second = native[:-1] + ("2" if native.endswith("1") else "1")
        history = partial(
            self._trail,
            failed_turn=self._took("failed_turn"),
            bare_call_id=second if self._took("missing_reasoning") else None,
        )
        ids: Ids = "sanitised" if self._took("sanitised_ids") else "received"
        probes = [
            PlannedProbe(history(run=run), ids=ids)
            if self._took("native_ids")
            else PlannedProbe(prompts.reading(f"notes/part-{run}.txt"))
            for run in range(20 + len(self.burst), 20 + len(self.burst) + size)
        ]
        self.burst += await asyncio.gather(*(self.prober.send(self.api, probe) for probe in probes))
        self._line("burst", self.burst)

    async def try_other_api(self, api: AgentApi) -> None:
        """Two calls, streamed and unary, and a follow-up."""
        name, send = f"{api.name}_api", partial(self.prober.send, api)
        sent = [await send(_TWO_CALLS if self._takes_tools else PLAIN_QUESTION)]
        if not sent[0].answered:
            self.lines[name] = partial(_missing, sent[0])
            return
        if self._takes_tools:
            sent.append(await send(_unary(_TWO_CALLS)))
            # A server may know its own reasoning from ours, and want none that it did not write.
            for carrier in dict.fromkeys([self.prober.reasoning_field(api), None]):
                follow_up = await send(PlannedProbe(prompts.trail(self.prober.native_id(api), carrier), grading.a_call))
                if not follow_up.was_refused:
                    break
            sent.append(follow_up)
        self._line(name, sent)

    async def _try_arguments(self) -> None:
        text = prompts.long_text()
        whole = grading.a_copy(text, lambda copy: len(copy) > prompts.LONG_CHARACTERS)
        foreign = grading.a_copy(prompts.NON_ASCII, lambda copy: not copy.isascii())
        await asyncio.gather(
            self._try("long_arguments", PlannedProbe(prompts.writing(text), whole, may_pause=True)),
            self._try("non_ascii_arguments", PlannedProbe(prompts.writing(prompts.NON_ASCII), foreign)),
        )

    async def _try_follow_ups(self) -> None:
        ending = PlannedProbe(self._trail(ends=True), grading.an_answer)
        first, _ = await self._try("native_ids", PlannedProbe(self._trail(run=1), grading.a_call), ending)
        if not self._took("native_ids"):
            self._skip([*_ID_REWRITES, "broken_call"], "the server took no follow-up at all")
            await asyncio.gather(self._explain_refusal(first), self._try_odd_turns())
            return
        await asyncio.gather(
            self._try_broken_call(),
            self._try_odd_turns(),
            *(
                self._try(name, *(PlannedProbe(self._trail(run=run), grading.a_call, ids=ids) for run in (2, 3)))
                for name, ids in _ID_REWRITES.items()
            ),
        )

    async def _try_broken_call(self) -> None:
        if self.api is MESSAGES:
            self._skip(["broken_call"], "this API cannot carry one")
            return
        history = prompts.after_broken_call(self.prober.native_id(self.api), self.prober.reasoning_field(self.api))
        sent = await self._send(PlannedProbe(history))
        self.lines["broken_call"] = partial(comparisons.broken_call_in_history, sent)

    async def _explain_refusal(self, follow_up: SentProbe) -> None:
        """Find the part of an ordinary follow-up without which the server takes it."""
        if not comparisons.is_refusal(follow_up):
            return
        without = {"null content beside a call": self._trail(text="I will read the note.")}
        if self.prober.reasoning_field(self.api):
            without["its own reasoning field"] = prompts.trail(self.prober.native_id(self.api), None)
        for part, history in without.items():
            if (await self._send(PlannedProbe(history))).answered:
                self.lines["native_ids"] = partial(comparisons.history_refusal, follow_up, part)
                return

    async def _try_odd_turns(self) -> None:
        """All at once, so that a server which takes them costs one request."""
        # The Messages API has no system or developer turns.
        odd_turns = [OddTurn.TWO_USERS, OddTurn.USER_AFTER_RESULT] if self.api is MESSAGES else list(OddTurn)
        if not self._took("native_ids"):
            odd_turns.remove(OddTurn.USER_AFTER_RESULT)
        call_id, carrier = self.prober.native_id(self.api), self.prober.reasoning_field(self.api)

        async def send(*chosen: OddTurn) -> SentProbe:
            return await self._send(PlannedProbe(prompts.with_odd_turns(chosen, call_id, carrier)))

        self._line("order_of_roles", [together := await send(*odd_turns)])
        if comparisons.is_refusal(together):
            refused = {odd: alone for odd in odd_turns if comparisons.is_refusal(alone := await send(odd))}
            example, what = next(iter(refused.values()), together), ", ".join(refused) or "their combination"
            self.lines["order_of_roles"] = partial(comparisons.history_refusal, example, what)

    async def _try_reasoning(self) -> None:
        own = self.prober.reasoning_field(self.api)
        if own is None:
            self._skip(["failed_turn", "missing_reasoning", *_FIELDS], _NO_THINKING)
            return
        native = self.prober.native_id(self.api)

        def probe(carrier: ReasoningField | None, run: int, *, failed_turn: bool = False) -> PlannedProbe:
            history = prompts.trail(native, carrier, run=run, failed_turn=failed_turn)
            return PlannedProbe(history, may_refuse=ANY_ERROR)

        has_two_fields = len({repr(self.prober.body(self.api, probe(name, 0))) for name in _FIELDS}) > 1
        names = _FIELDS if has_two_fields else _FIELDS[:1]
        _, (bare,), carried = await asyncio.gather(
            self._try("failed_turn", probe(own, 4, failed_turn=True)),
            self._try("missing_reasoning", probe(None, 5)),
            asyncio.gather(*(self._send(probe(name, run)) for run, name in enumerate(names, 6))),
        )
        self._skip(_FIELDS[1:], "this API has no such field")
        for name, sent in zip(names, carried, strict=True):
            other = next((each for each in carried if each is not sent), None)
            # Many clients send `reasoning_content` whatever they received. `reasoning` is only ever echoed.
            must_arrive = name in (own, "reasoning_content")
            self.lines[name] = partial(comparisons.reasoning_in_history, sent, bare, other, must_arrive=must_arrive)

    async def _try_without_tools(self) -> None:
        options = _options(extra=_THINKING_OFF)
        off = PlannedProbe(prompts.QUESTION, grading.no_thinking, options, may_refuse=ANY_ERROR)
        options = _options(response_schema=prompts.SUM_SCHEMA)
        schema = PlannedProbe(prompts.QUESTION_FOR_JSON, grading.fitting_json, options, may_refuse=CLIENT_ERRORS)
        if self.prober.reasoning_field(self.api):
            await self._try("thinking_off", off, _unary(off))
        else:
            self._skip(["thinking_off"], _NO_THINKING)
        await self._try_grammar("schema", schema, _unary(schema))

    async def _try_tool_choice(self) -> None:
        if not self.prober.calls_arrive:
            self._skip(["tool_choice_none", "tool_choice_required"], "no call arrived in any other probe")
            return
        none, required = (_options(tools=prompts.TOOLS, tool_choice=choice) for choice in ("none", "required"))
        forced = PlannedProbe(prompts.REMARK, grading.a_forced_call, required, may_refuse=CLIENT_ERRORS)
        forbidden = PlannedProbe(prompts.ANNOUNCED_CALL, options=none, may_refuse=CLIENT_ERRORS)
        await asyncio.gather(
            self._try("tool_choice_none", forbidden), self._try_grammar("tool_choice_required", forced, _unary(forced))
        )

    async def _try_grammar(self, name: str, *probes: PlannedProbe) -> None:
        """A line that needs the server to hold the model to a grammar."""
        await self._try(name, *probes)
        graded = self.lines[name]

        def allowing_for_the_model() -> Grade:
            found = graded()
            # vLLM ends with an error when a token breaks the grammar, which only a literal script can make it do.
            if found.cause == "transport" and self.prober.model.startswith(LAB_MODEL_PREFIX):
                return Grade("skipped", "the lab's script broke the grammar", evidence=found.evidence)
            if found.cause == "setting_ignored" and not self.prober.calls_arrive:
                return Grade("skipped", "not enforced, and the model followed no other probe either")
            return found

        self.lines[name] = allowing_for_the_model

    async def _try(self, name: str, *probes: PlannedProbe) -> list[SentProbe]:
        outcomes = list(await asyncio.gather(*map(self._send, probes)))
        self._line(name, outcomes)
        return outcomes

    async def _send(self, probe: PlannedProbe) -> SentProbe:
        async with self._turns:
            return await self.prober.send(self.api, probe)

    def _line(self, name: str, outcomes: list[SentProbe]) -> None:
        self._outcomes[name] = outcomes
        self.lines[name] = lambda: combine([grade(each) for each in outcomes])

    def _skip(self, names: Iterable[str], reason: str) -> None:
        self.lines |= dict.fromkeys(names, partial(Grade, "skipped", reason))

    def _trail(self, **options: Any) -> Conversation:
        """With the server's own id and reasoning field."""
        return prompts.trail(self.prober.native_id(self.api), self.prober.reasoning_field(self.api), **options)

    def _took(self, name: str) -> bool:
        return any(each.answered for each in self._outcomes.get(name, ()))


def _options(**given: Any) -> RequestOptions:
    return RequestOptions(model=None, **given)


def _unary(probe: PlannedProbe) -> PlannedProbe:
    return replace(probe, options=msgspec.structs.replace(probe.options, stream=False))


def _refuses_tools(call: SentProbe) -> bool:
    """The same server has just answered without tools. A 500 may also be a crash."""
    return comparisons.is_refusal(call) and (call.exchange.status != 500 or "tools" in call.verdict.evidence)


def _missing(sent: SentProbe) -> Grade:
    status = sent.exchange.status
    detail = "not served" if status in (200, 404, 405, 501) else f"no answer (HTTP {status})" if status else "no answer"
    return Grade("skipped", sent.unsent or detail, evidence=sent.verdict.evidence)
