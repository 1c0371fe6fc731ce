"""Simulated runs whose failures cluster, for the power of a plan and for checking the methods."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True)
class Swarm:
    """A beta-binomial model: each run draws its own rate, and each agent draws one around its run's."""

    agents: int = 12
    steps: int = 8
    run_correlation: float = 0.03
    """Between requests of different agents in one run."""
    agent_correlation: float = 0.15
    """Between requests of one agent."""

    @property
    def requests(self) -> int:
        return self.agents * self.steps

    def failures(self, rates: ArrayLike, random: np.random.Generator) -> NDArray[np.int64]:
        """One run's failures for each expected rate."""
        of_runs = vary(rates, self.run_correlation, random)
        within_run = (self.agent_correlation - self.run_correlation) / (1 - self.run_correlation)
        of_agents = vary(np.repeat(of_runs[..., None], self.agents, axis=-1), within_run, random)
        return np.asarray(random.binomial(self.steps, of_agents).sum(axis=-1))


def vary(rates: ArrayLike, correlation: float, random: np.random.Generator) -> NDArray[np.float64]:
    """Beta-distributed rates with these means, which give two trials at one of them this correlation."""
    means = np.asarray(rates, dtype=float)
    if correlation == 0:
        return means
    inside = (means > 0) & (means < 1)
    safe, concentration = np.where(inside, means, 0.5), 1 / correlation - 1
    return np.where(inside, random.beta(safe * concentration, (1 - safe) * concentration), means)
