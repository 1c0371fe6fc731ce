"""Run a swarm: launch the agents, then the lead that merges their results."""

import asyncio
from itertools import cycle, islice
from pathlib import Path

import msgspec

from replay_formats import Conversation, UserMessage
from swarm import eventloop
from swarm.agents import prompts
from swarm.agents.agent import Agent, Policy
from swarm.agents.folder import load_folder
from swarm.agents.load import LoadMonitor
from swarm.agents.observer import Observer
from swarm.agents.requests import RequestBuilder, earlier_turns
from swarm.agents.served_model import ServedModel
from swarm.agents.settings import RunSettings
from swarm.agents.tasks import Task, TaskSet, generate, load_tasks
from swarm.agents.workspace import Workspace
from swarm.diagnose import JudgedAttempt, Summary, load_decoder
from swarm.record import AgentOutcome, RunWriter
from swarm.session import Target as Target
from swarm.session import open_session
from swarm.session.model_format import given_format
from swarm.session.setup_check import overflow_advice
from swarm.validation import convert

LEAD = "lead"


def check_inputs(settings: RunSettings) -> None:
    """Raise UsageError now if a file that the settings name cannot be used."""
    load_work(settings)
    if settings.tokenizer:
        load_decoder(Path(settings.tokenizer))
    given_format(settings.dialect, settings.format, settings.chat_template, settings.tokenizer)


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
    async with open_session(target, settings, out, learns_format=True) as session:
        assert session.writer
        swarm = _Swarm(settings, target, session.writer, observer or Observer())
        served = ServedModel(
            client=session.client,
            api=settings.api,
            requests=RequestBuilder(settings, session.model),
            examiner=session.examiner,
            load=LoadMonitor(),
            setup=session.setup,
            on_attempt=swarm.count,
            token_ids=settings.token_ids,
        )
        summary = await swarm.run(served, work)
        summary.notes += session.notes
        return summary


class _Swarm:
    def __init__(self, settings: RunSettings, target: Target, writer: RunWriter, observer: Observer) -> None:
        self._settings, self._target, self._writer, self._observer = settings, target, writer, observer
        self._profile = settings.resolved_profile()
        self._policy = Policy(self._profile.retry, settings.backoff_scale, settings.max_steps, settings.seed)
        self._slots = asyncio.Semaphore(settings.concurrency or settings.agents)
        self._summary = Summary(scripted=writer.info.scripted)
        self._overflow: str | None = None

    async def run(self, model: ServedModel, work: TaskSet) -> Summary:
        try:
            results = await self._run_agents(model, work)
            if model.setup.answered:
                task = Task("merge the results", prompts.lead_prompt(results))
                await self._run_agent(LEAD, task, (), Workspace(work.files), model)
        finally:
            self._summary.load = model.load.stop()
        self._writer.finish(self._summary.load)
        model.setup.conclude()
        if self._overflow:
            self._summary.notes.append(self._overflow)
        return self._summary

    def count(self, judged: JudgedAttempt) -> None:
        self._summary.add(judged)
        self._observer.judged(judged)
        if judged.verdict.cause == "transport":
            self._overflow = self._overflow or overflow_advice(judged.attempt.reply)
            self._target.check()

    async def _run_agents(self, model: ServedModel, work: TaskSet) -> dict[str, str | None]:
        earlier = earlier_turns(work.files, self._settings.history_tokens)

        async def launch(index: int, name: str, task: Task) -> str | None:
            await asyncio.sleep(self._profile.ramp.start(index))
            async with self._slots:
                return await self._run_agent(name, task, earlier, Workspace(work.files), model)

        names = [f"agent-{index}" for index in range(len(work.tasks))]
        try:
            async with asyncio.TaskGroup() as group:
                running = [group.create_task(launch(i, names[i], task)) for i, task in enumerate(work.tasks)]
        except ExceptionGroup as errors:
            # Agents that meet the same trouble in the same instant each raise it.
            raise errors.exceptions[0] from None
        return {name: task.result() for name, task in zip(names, running, strict=True)}

    async def _run_agent(
        self, name: str, task: Task, earlier: Conversation, workspace: Workspace, model: ServedModel
    ) -> str | None:
        self._observer.started(name, task.name)
        opening = [model.requests.system, UserMessage(task.prompt), *earlier]
        ending = await Agent(name, opening, workspace, model, self._policy).run()
        solved = task.goal and task.goal.is_met(workspace, ending.summary or "")
        outcome = AgentOutcome(
            agent=name, completed=ending.summary is not None, lead=name == LEAD, reason=ending.reason, solved=solved
        )
        self._writer.add_outcome(outcome)
        self._summary.add_outcomes([outcome])
        self._observer.ended(outcome)
        return ending.summary
