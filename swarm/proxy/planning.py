"""Decide, from one request, what goes upstream and what is done to the reply."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from swarm.formats import Format
from swarm.formats.detection import detect_format
from swarm.proxy.restream import as_unary
from swarm.repairs import REPAIRS, Repair
from swarm.repairs.replies import AskUnary
from swarm.repairs.settings import ProxySettings
from swarm.wire import Api
from swarm.wire.apis import AgentApi, api_at
from swarm.wire.documents import Json, parse_for_rewriting
from swarm.wire.token_sources.asking import TokenAsker

_MAX_WARNINGS = 20


@dataclass(kw_only=True)
class RelayPlan:
    """The handling of one request. The defaults pass it through."""

    body: bytes
    api: Api | None = None
    request: Json = field(default_factory=dict)
    """The client's request, with its history repaired."""
    asks_for_tokens: bool = False
    restream: bool = False
    reply_repairs: list[Repair] = field(default_factory=list)
    repairs_made: list[Repair] = field(default_factory=list)
    """Those that changed the request."""

    @property
    def changes_reply(self) -> bool:
        return self.restream or bool(self.reply_repairs)


class Planner:
    """Plans requests, and remembers the routes on which the server refuses to give raw tokens."""

    def __init__(
        self, settings: ProxySettings, counters: Counter[str], warn: Callable[[str], None], *, recording: bool
    ) -> None:
        self._settings, self._counters, self._warn = settings, counters, warn
        self._records_tokens = settings.asks_for_tokens(recording=recording)
        self._repairs = [repair for repair in REPAIRS if repair.is_on(settings)]
        self._warnings: set[str] = set()
        self.dialect = settings.chosen_dialect
        self.asker = TokenAsker(on_refusal=self._warn_of_refusal)
        self.takes_token_field = self.asker.accepted

    def needs_engine(self, method: str, path: str) -> bool:
        """Whether the plan of such a request may depend on which engine the server is."""
        wants_tokens = self._records_tokens or any(repair.needs_tokens for repair in self._repairs)
        return wants_tokens and method == "POST" and api_at(path) is not None

    def plan(self, method: str, path: str, body: bytes) -> RelayPlan:
        api = api_at(path)
        if method != "POST" or api is None:
            return RelayPlan(body=body)
        request, encode = parse_for_rewriting(body)
        plan = RelayPlan(body=body, api=api.name, request=request)
        if plan.request and isinstance(api, AgentApi):
            self._repair(api, plan)
        if plan.repairs_made or plan.restream:
            plan.body = encode(as_unary(request) if plan.restream else request)
        wants_tokens = self._records_tokens or any(repair.needs_tokens for repair in plan.reply_repairs)
        asked_already = all(map(plan.request.get, self.asker.fields(api.name)))
        may_ask = bool(plan.request) and wants_tokens and not asked_already
        plan.asks_for_tokens = may_ask and self.asker.source.has_tokens_for(plan.body)
        return plan

    def give_up_tokens(self, api: Api | None) -> None:
        """The server took a request only once it no longer asked for raw tokens."""
        self.asker.give_up(api)

    def _repair(self, api: AgentApi, plan: RelayPlan) -> None:
        request = plan.request
        dialect = self._dialect_of(str(request.get("model") or ""))
        for repair in self._repairs:
            if not (repair.fits(dialect) and repair.applies(api, request)):
                continue
            if count := repair.repair_request(api, request, self._settings, dialect):
                self._counters[repair.counter[0]] += count
                plan.repairs_made.append(repair)
            plan.restream |= isinstance(repair, AskUnary)
            plan.reply_repairs += [repair] * repair.changes_reply

    def _dialect_of(self, model: str) -> Format | None:
        dialect = self.dialect or detect_format(model)
        if dialect is None and any(repair.family for repair in self._repairs):
            self._warn_once(
                f"The model `{model[:80]}` gets no repairs. If it is a Kimi model, say which with --dialect."
            )
        return dialect

    def _warn_of_refusal(self) -> None:
        self._warn_once("The server refuses requests for raw tokens. Causes stay unknown, and nothing can be rescued.")

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings and len(self._warnings) < _MAX_WARNINGS:
            self._warnings.add(message)
            self._warn(message)
