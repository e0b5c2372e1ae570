"""Neu and Szepesvari's comparison on their grid world and sailing problem, with MCE IRL and OIRL added.

A task is named ``<problem>-<number of demonstrations>``. Every method's reward is scored by its exact optimal policy.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from imitation.data.types import Trajectory
from scipy.optimize import differential_evolution

from imitation_oirl import tabular
from imitation_oirl.bench.runner import Job, Row, Suite
from imitation_oirl.bench.summary import summarise
from imitation_oirl.bench.tabular_peers import MceLearner, oirl_rewards
from imitation_oirl.tabular.planning import Planner

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HORIZON = 100
N_SEEDS = 20
N_OIRL_SEEDS = 5
GRIDS = ("grid-original", "grid-transformed", "grid-perturbed")
N_DEMOS = {**dict.fromkeys(GRIDS, (1, 3, 10, 30, 100)), "sailing": (2, 8, 32, 128)}
LEARNERS: dict[str, Callable[..., tabular.TabularLearner]] = {
    **{method: partial(tabular.GradientIRL, method=method) for method in ("natural", "rprop", "plain")},
    "max-margin": tabular.MaxMarginIRL,
    "projection": tabular.ProjectionIRL,
}
METHODS = (*LEARNERS, "mce", "oirl-4", "best-linear")


@dataclass(frozen=True)
class Trial:
    """One draw of a problem. A learner gets ``mdp`` and ``demos``; the (S, A) true ``expert`` is only for scoring."""

    problem: str
    mdp: tabular.TabularMDP
    demos: list[Trajectory]
    expert: np.ndarray

    def score(self, policy: np.ndarray) -> float:
        """On a grid, J against the true expert. At sailing, the share of states at sea with a suboptimal heading."""
        if self.problem == "sailing":
            return float((policy * (self.expert == 0)).sum(1)[~self.mdp.absorbing].mean())
        return tabular.policy_loss(policy, self.expert, self._visits)

    def best_linear_rewards(self, seed: int) -> np.ndarray:
        """A reference, not a learner: a global search for the weights with the best true score."""
        planner, features = Planner(self.mdp), self.mdp.features
        bounds = [(-1, 1)] * features.shape[-1]
        found = differential_evolution(
            lambda weights: self.score(planner.solve(features @ weights).policy),
            bounds,
            maxiter=40,
            polish=False,
            seed=seed,
        )
        return features @ found.x

    @cached_property
    def _visits(self) -> np.ndarray:
        return tabular.visitation(self.mdp, self.expert, HORIZON)


def make_trial(problem: str, n_demos: int, seed: int) -> Trial:
    """Draws a problem. The three grids of one seed share their true reward and their demonstrations."""
    world_rng, demo_rng = np.random.default_rng(seed).spawn(2)
    mdp, weights = tabular.sailing() if problem == "sailing" else tabular.grid_world(world_rng)
    features = mdp.features
    expert = tabular.optimal_policy(mdp, features @ weights)
    demos = tabular.sample_demos(mdp, expert, n_demos, HORIZON, demo_rng)
    if problem == "grid-transformed":
        features = features @ world_rng.random((len(weights), len(weights)))
    elif problem == "grid-perturbed":
        features = features + features.max(0) * world_rng.uniform(-0.5, 0.5, features.shape)
    return Trial(problem, mdp.with_features(features), demos, expert)


def _run(problem: str, counts: Sequence[int], method: str, seed: int) -> list[Row]:
    rows = []
    n_iterations = 1000 if problem == "sailing" else 100
    for n_demos in counts:
        trial = make_trial(problem, n_demos, seed)
        if method in LEARNERS:
            rewards = LEARNERS[method](trial.mdp, trial.demos).train(n_iterations).rewards
        elif method == "mce":
            rewards = MceLearner(trial.mdp, trial.demos).train(n_iterations).rewards
        elif method == "best-linear":
            rewards = trial.best_linear_rewards(seed)
        else:
            rewards = oirl_rewards(trial.mdp, trial.demos, HORIZON, seed)
        rows.append({"score": round(trial.score(tabular.optimal_policy(trial.mdp, rewards)), 5)})
    return rows


def _job(problem: str, counts: Sequence[int], method: str, seed: int, requires: tuple[str, ...] = ()) -> Job:
    tasks = tuple(f"{problem}-{count}" for count in counts)
    return Job(tasks, method, seed, partial(_run, problem, counts, method, seed), requires)


def _draw(figure: Figure, rows: Sequence[Row], statistic: str) -> None:
    """One panel a problem: the score against the number of demonstrations, with its interval."""
    estimates = summarise(rows, statistic)
    figure.set_size_inches(10, 7)
    handles = {}
    for axes, (problem, counts) in zip(figure.subplots(2, 2).flat, N_DEMOS.items(), strict=True):
        for index, (method, marker) in enumerate(zip(METHODS, "os^vDP*X", strict=True)):
            keys = {count: (f"{problem}-{count}", method) for count in counts}
            points = [(count, *estimates[key][:3]) for count, key in keys.items() if key in estimates]
            if points:
                x, value, low, high = np.transpose(points)
                x *= 1.035 ** (index - 3)  # Side by side, so that the intervals do not hide each other.
                errors = np.abs([value - low, high - value])
                handles[method] = axes.errorbar(x, value, errors, color=f"C{index}", marker=marker, ms=5, lw=1.2)
        ylabel = "share of states with a wrong heading" if problem == "sailing" else "loss J against the true expert"
        axes.set(title=problem, xlabel="demonstrations", ylabel=ylabel, xscale="log", ylim=(0, None))
        axes.set_xticks(counts, map(str, counts))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    figure.suptitle(f"Error of the learned reward's optimal policy: {statistic} over seeds, with 95% intervals")
    figure.legend(handles.values(), handles.keys(), loc="outside lower center", ncols=len(METHODS), frameon=False)


_SUITE = Suite(
    [_job(*setting, method, seed) for setting in N_DEMOS.items() for method in LEARNERS for seed in range(N_SEEDS)]
    + [_job(problem, N_DEMOS[problem], "mce", seed, ("seals",)) for problem in GRIDS for seed in range(N_SEEDS)]
    + [_job("grid-perturbed", [10], "best-linear", seed) for seed in range(N_SEEDS)]
    + [_job("grid-original", [10], "oirl-4", seed) for seed in range(N_OIRL_SEEDS)],
    statistic="mean",
    draw=_draw,
)
SUITES = {"tabular": _SUITE}
