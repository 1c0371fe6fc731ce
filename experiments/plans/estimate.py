"""What a plan will cost, roughly, before it is run."""

from dataclasses import astuple, dataclass

from experiments.plans.plan import Plan
from swarm.agents.settings import RunSettings

# Means of the generated tasks in the lab, with no failures. A real model may take more steps, and thinks for longer.
_STEPS = 7
_TOKENS_ADDED_BY_A_STEP = 500
_TOKENS_GENERATED_IN_A_STEP = 100
_SMALLEST_PREFIX = 1_000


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


def plan_cost(plan: Plan) -> Cost:
    runs = [astuple(run_cost(arm.settings)) for arm in plan.arms]
    return Cost(*(plan.file.blocks * sum(column) for column in zip(*runs, strict=True)))


def largest_request(settings: RunSettings) -> int:
    """The prompt of an agent's last step, and the most that it may generate."""
    history = settings.history_tokens + _TOKENS_ADDED_BY_A_STEP * (min(_STEPS, settings.max_steps) - 1)
    return max(settings.prefix_tokens, _SMALLEST_PREFIX) + history + (settings.resolved_profile().max_tokens or 0)


def run_cost(settings: RunSettings) -> Cost:
    steps = min(_STEPS, settings.max_steps)
    requests = settings.agents * steps + 1  # The lead makes one.
    history = settings.history_tokens + _TOKENS_ADDED_BY_A_STEP * (steps - 1) // 2
    prompt = max(settings.prefix_tokens, _SMALLEST_PREFIX) + history
    return Cost(requests, requests * prompt, requests * _TOKENS_GENERATED_IN_A_STEP)
