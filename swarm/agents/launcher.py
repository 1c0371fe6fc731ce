"""Run a swarm: launch the agents, then the lead that merges their results."""

import asyncio
from itertools import cycle, islice
from pathlib import Path

import msgspec

from replay_formats import Conversation, UserMessage
from swarm import eventloop
from swarm.agents import prompts
from swarm.agents.agent import Agent, Answer, Policy
from swarm.agents.folder import load_folder
from swarm.agents.load import LoadMonitor
from swarm.agents.observer import Observer
from swarm.agents.requests import RequestBuilder
from swarm.agents.settings import RunSettings
from swarm.agents.tasks import Task, TaskSet, generate, load_tasks
from swarm.agents.workspace import Workspace
from swarm.diagnose import Summary
from swarm.record import AgentOutcome
from swarm.session import Session, Target, open_session
from swarm.session.setup_check import overflow_advice
from swarm.validation import convert

LEAD = "lead"


def check_inputs(settings: RunSettings) -> None:
    """Raise UsageError now if a file that the settings name cannot be used."""
    load_work(settings)
    settings.decoder()
    settings.given_format()


def load_work(settings: RunSettings) -> TaskSet:
    """One task for each agent, and the files. The user's tasks repeat if there are too few."""
    # A profile with few tools is meant for a small model.
    work = generate(settings.seed, settings.agents, easy=settings.resolved_profile().tools is not None)
    if not settings.tasks:
        return work
    tasks = tuple(islice(cycle(load_tasks(Path(settings.tasks))), settings.agents))
    return TaskSet(load_folder(Path(settings.folder)).files if settings.folder else work.files, tasks)


async def run_swarm(settings: RunSettings, target: Target, out: Path, observer: Observer | None = None) -> Summary:
    """Run the built-in agents, and record them in the new run folder `out`."""
    convert(msgspec.to_builtins(settings), RunSettings, "settings")
    work = load_work(settings)
    eventloop.allow_many_connections()
    async with open_session(target, settings, out) as session:
        return await _Swarm(settings, target, session, observer or Observer()).run(work)


class _Swarm:
    """It is its agents' `Model`: each attempt is sent, recorded, judged and counted."""

    def __init__(self, settings: RunSettings, target: Target, session: Session, observer: Observer) -> None:
        assert session.writer
        self._settings, self._target, self._observer = settings, target, observer
        self._session, self._writer = session, session.writer
        self._profile, self._requests = settings.resolved_profile(), RequestBuilder(settings, session.model)
        self._policy = Policy(self._profile.retry, settings.backoff_scale, settings.max_steps, settings.seed)
        self._slots = asyncio.Semaphore(settings.concurrency or settings.agents)
        # Replies that end together take turns, so that few are unpacked at once and /detokenize sees no burst.
        self._examining = asyncio.Semaphore(32)
        self._summary, self._load = Summary(scripted=session.info.scripted), LoadMonitor()
        self._overflow: str | None = None

    async def run(self, work: TaskSet) -> Summary:
        try:
            results = await self._run_agents(work)
            if self._session.setup.answered:
                task = Task("merge the results", prompts.lead_prompt(results))
                await self._run_agent(LEAD, task, (), Workspace(work.files))
        finally:
            self._summary.load = self._load.stop()
        self._writer.finish(self._summary.load)
        self._session.setup.conclude()
        self._summary.notes += filter(None, [self._overflow, *self._session.notes])
        return self._summary

    async def attempt(self, conversation: Conversation, agent: str, step: int, retry: int) -> Answer:
        examiner, api = self._session.examiner, self._settings.api
        # A field that --extra-body sets is the user's to decide.
        asking = self._settings.token_ids and self._requests.leaves_open(examiner.asker.fields(api))
        with self._load.request():
            transfer = await examiner.send(api, self._requests.body(conversation, token_ids=False), token_ids=asking)
        async with self._examining:
            exchange = transfer.result()
            judged = await examiner.examine(exchange, agent, step, retry)
        self._summary.add(judged)
        self._observer.judged(judged)
        if judged.verdict.cause == "context_full":
            self._overflow = self._overflow or overflow_advice(judged.attempt.reply)
        if judged.verdict.cause == "transport":
            self._target.check()
        self._session.setup.see(judged.attempt.reply)
        reply = msgspec.structs.replace(judged.attempt.reply, token_ids=None, delta_sizes=[], prompt_token_json=b"")
        return Answer(reply, judged.verdict, exchange.fault is None, exchange.retry_after)

    async def _run_agents(self, work: TaskSet) -> dict[str, str | None]:
        earlier = prompts.earlier_turns(work.files, self._settings.history_tokens)

        async def launch(index: int, name: str, task: Task) -> str | None:
            await asyncio.sleep(self._profile.ramp.start(index))
            async with self._slots:
                return await self._run_agent(name, task, earlier, Workspace(work.files))

        names = [f"agent-{index}" for index in range(len(work.tasks))]
        try:
            async with asyncio.TaskGroup() as group:
                running = [group.create_task(launch(i, names[i], task)) for i, task in enumerate(work.tasks)]
        except ExceptionGroup as errors:
            # Agents that meet the same trouble in the same instant each raise it.
            raise errors.exceptions[0] from None
        return {name: task.result() for name, task in zip(names, running, strict=True)}

    async def _run_agent(self, name: str, task: Task, earlier: Conversation, workspace: Workspace) -> str | None:
        self._observer.started(name, task.name)
        opening = [self._requests.system, UserMessage(task.prompt), *earlier]
        ending = await Agent(name, opening, workspace, self, self._policy).run()
        solved = task.goal.is_met(workspace, ending.summary or "") if task.goal else None
        outcome = AgentOutcome(
            agent=name, completed=ending.summary is not None, lead=name == LEAD, reason=ending.reason, solved=solved
        )
        self._writer.add_outcome(outcome)
        self._summary.add_outcomes([outcome])
        self._observer.ended(outcome)
        return ending.summary
