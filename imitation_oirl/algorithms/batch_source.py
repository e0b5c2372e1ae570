"""The expert's and the agents' steps, as the discriminator draws them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm

from imitation_oirl.algorithms.buffers import Pool, Reservoir, Rows, keep_recent
from imitation_oirl.algorithms.recipe import Recipe
from imitation_oirl.rewards.nets import RewardSpec
from imitation_oirl.rewards.steps import Steps, plain
from imitation_oirl.skills import LabelledDemos
from imitation_oirl.skills.labelled import draw_labels
from imitation_oirl.skills.likelihood import action_log_probs, option_evidence
from sb3_options import OptionPolicy
from sb3_options.option_math import NO_OPTION
from sb3_options.spaces import start_of

_STORED_SHARE = 4
_ABSORBING_ROWS = 20
_FIRST_ROWS = 512
_PAST_ROWS = 200_000


class BatchSource:
    """Keeps the negatives, relabels the demonstrations that a round uses, and puts batches together.

    Args:
        generator: The learner whose options and probabilities label the rows.
        recipe: The trainer's recipe.
        capacity: How many of the generator's latest steps to keep.
        rng: For all draws.
    """

    def __init__(self, generator: BaseAlgorithm, recipe: Recipe, capacity: int, rng: np.random.Generator) -> None:
        self.generator, self.recipe, self.capacity, self.rng = generator, recipe, capacity, rng
        self.past = Reservoir(_PAST_ROWS)
        self.first: Steps | None = None
        """Some of the first steps of a learner that started cold."""
        self.recent: Pool | None = None
        """The generator's latest steps."""
        self.scouted: Pool | None = None
        """The scout's latest steps, if it ran last."""
        self.expert: Pool | None = None
        """Demonstrated steps, labelled by the generator as it is now."""

    def add(self, pool: Pool, from_scout: bool, cloned: bool) -> None:
        """Takes in a round's steps. A clone's are not kept for later: they would flatten the reward near the expert."""
        if self.first is None and (from_scout or not cloned):
            self.first = pool.steps.take(np.linspace(0, len(pool) - 1, min(len(pool), _FIRST_ROWS)).astype(int))
        if self.recipe.past_share and (from_scout or not cloned):
            kept = self.rng.choice(len(pool), -(-len(pool) // _STORED_SHARE), replace=False)
            self.past.add(pool.steps.take(kept), self.rng)
        self.scouted = pool if from_scout else None
        if not from_scout:
            self.recent = keep_recent(self.recent, pool, self.capacity, self.rng)
        self.expert = None

    def state_dict(self) -> dict[str, Any]:
        """The negatives, as plain data."""
        pools = {
            name: x and (tuple(x.steps), x.options) for name, x in (("recent", self.recent), ("scouted", self.scouted))
        }
        return {"past": self.past.state_dict(), "first": self.first and tuple(self.first), **pools}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a ``state_dict``."""
        self.past.load_state_dict(state["past"])
        self.first = state["first"] and Steps(*state["first"])
        self.recent, self.scouted = (x and Pool(Steps(*x[0]), x[1]) for x in (state["recent"], state["scouted"]))

    def _log_probs(self, steps: Steps, options: np.ndarray | None) -> np.ndarray:
        algo = self.generator
        log_probs = action_log_probs(algo.policy, steps.obs, steps.acts, algo.get_vec_normalize_env()).numpy()
        return log_probs[np.arange(len(log_probs)), 0 if options is None else options]

    def _labelled(self, steps: Steps, starts: np.ndarray, known: np.ndarray) -> Pool:
        policy = self.generator.policy
        if not isinstance(policy, OptionPolicy):
            return Pool(steps, None, self._log_probs(steps, None))
        evidence, log_probs = option_evidence(policy, steps.obs, steps.acts, starts, known)
        options = draw_labels(evidence, self.recipe.labels).numpy()
        return Pool(steps, options, log_probs.numpy()[np.arange(len(options)), options])

    def relabel(self, demos: LabelledDemos, n_rows: int) -> None:
        """Picks about ``n_rows`` demonstrated steps for the coming updates, and scores both sides' actions."""
        rows = demos.sample_rows(n_rows, self.rng)
        last, episode = demos.is_last(rows), demos.episode[rows]
        terminated = last & demos.terminal[episode]
        steps = Steps(demos.observations(rows), demos.acts[rows], demos.observations(rows, after=True), terminated)
        pool = Pool(steps) if self.scouted is not None else self._labelled(steps, demos.starts(rows), demos.known[rows])
        # A stand-in for the next observation would show the shaping term a step that never happened.
        real = ~last | terminated | demos.has_final_obs[episode]
        self.expert = Pool(*pool.rows(np.flatnonzero(real))[:3]) if real.any() and not real.all() else pool
        if self.scouted is None and self.recent is not None:
            self.recent.log_probs = self._log_probs(self.recent.steps, self.recent.options)

    def _given(self, samples: Mapping[str, Any], size: int) -> Rows:
        """Rows for transitions that a caller passed. Each gets its option from its own step alone."""
        fields = (plain(samples[key]) for key in ("obs", "acts", "next_obs", "dones"))
        steps = Steps(*(x.numpy(force=True) if isinstance(x, th.Tensor) else x for x in fields))
        if len(steps.acts) != size:
            raise ValueError(
                f"Need to have exactly `demo_batch_size` = {size} samples of each kind, not {len(steps.acts)}."
            )
        return self._labelled(steps, np.ones(size, bool), np.full(size, NO_OPTION)).rows(np.arange(size))

    def batch(
        self,
        size: int,
        spec: RewardSpec,
        expert_samples: Mapping[str, Any] | None,
        gen_samples: Mapping[str, Any] | None,
    ) -> tuple[Rows, Rows, int]:
        """``size`` expert rows, ``size`` agent rows, and how many of those, first, are the current generator's."""

        def draw(pool: Pool | None, n_rows: int) -> Rows:
            if pool is None:
                raise RuntimeError("No generator samples for training. Call `train_gen()` first.")
            # An expert's mistakes would be the only examples of their endings, and so look ideal.
            absorbs = pool is not self.expert or spec.has_goals
            return pool.sample(
                n_rows,
                absorbs * min(spec.absorbing_steps, _ABSORBING_ROWS),
                spec.final_obs_known,
                self.rng,
                start_of(self.generator.action_space),
            )

        expert = draw(self.expert, size) if expert_samples is None else self._given(expert_samples, size)
        if gen_samples is not None:
            agent, n_current = self._given(gen_samples, size), size
        else:
            past = self.past.fields
            n_past = 0 if past is None else int(self.recipe.past_share * size)
            agent = draw(self.scouted or self.recent, size - n_past)
            n_current = 0 if self.scouted else size - n_past
            if past is not None and n_past:
                agent = Rows.join([agent, draw(Pool(Steps(*past)), n_past)])
        running = ~agent.absorbing[:n_current]
        if self.recipe.center_log_probs and running.any():
            mean = agent.log_probs[:n_current][running].mean()
            expert, agent = (rows._replace(log_probs=rows.log_probs - mean) for rows in (expert, agent))
        return expert, agent, n_current
