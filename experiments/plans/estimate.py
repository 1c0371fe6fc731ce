"""What a plan will cost, roughly, before it is run."""

from dataclasses import astuple, dataclass

from experiments.plans.arms import PlannedArm
from experiments.plans.plan import Plan

# Means of the generated tasks in the lab, with no failures. A real model may take more steps, and thinks for longer.
_STEPS = 7
_TOKENS_ADDED_BY_A_STEP = 500
_TOKENS_GENERATED_IN_A_STEP = 100
_SMALLEST_PREFIX = 1_000
_BYTES_A_TOKEN = 4


@dataclass(frozen=True)
class Cost:
    """Without retries."""

    requests: int
    prompt_tokens: int
    generated_tokens: int

    def __str__(self) -> str:
        return (
            f"Expect about {self.requests:,} requests, {self.prompt_tokens:,} prompt tokens and "
            f"{self.generated_tokens:,} generated tokens. A real model may take more steps, and think for far longer."
        )


@dataclass(frozen=True)
class RunSize:
    """In tokens."""

    shared: int
    """The start that all prompts have in common. 0 where that is not known."""
    prompts: list[list[int]]
    """The rest of each prompt, by agent."""
    reply_limit: int
    at_once: int

    @property
    def cost(self) -> Cost:
        prompts = [self.shared + own for agent in self.prompts for own in agent]
        return Cost(len(prompts), sum(prompts), len(prompts) * _TOKENS_GENERATED_IN_A_STEP)

    @property
    def largest_request(self) -> int:
        return self.shared + max(map(max, self.prompts)) + self.reply_limit

    @property
    def held_at_once(self) -> int:
        """The prompts of the agents that work at once, at their longest. A server's cache holds the start once."""
        return self.shared + sum(sorted(map(max, self.prompts))[-self.at_once :])


def run_size(arm: PlannedArm) -> RunSize:
    settings, at_once = arm.settings, arm.described().concurrency or 1
    if arm.traffic:
        requests = [[each.load() for each in turns] for turns in arm.traffic.workload.draw(settings)]
        limits = (limit for turns in requests for limit in turns[-1].limits.values())
        prompts = [[len(request.data) // _BYTES_A_TOKEN for request in turns] for turns in requests]
        return RunSize(0, prompts, settings.max_tokens or max(limits, default=0), at_once)
    steps = [settings.history_tokens + _TOKENS_ADDED_BY_A_STEP * step for step in range(_STEPS)][: settings.max_steps]
    lead, limit = [_TOKENS_ADDED_BY_A_STEP], settings.resolved_profile().max_tokens or 0
    return RunSize(max(settings.prefix_tokens, _SMALLEST_PREFIX), [*[steps] * settings.agents, lead], limit, at_once)


def plan_cost(plan: Plan, *arms: PlannedArm) -> Cost:
    """Of some arms, or else of all."""
    runs = [astuple(run_size(arm).cost) for arm in arms or plan.arms]
    return Cost(*(plan.file.blocks * sum(column) for column in zip(*runs, strict=True)))
