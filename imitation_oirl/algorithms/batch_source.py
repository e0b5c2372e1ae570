"""The expert's and the agents' steps, as the discriminator draws them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm

from imitation_oirl.algorithms.buffers import Batch, StepBuffer, keep_recent
from imitation_oirl.algorithms.recipe import Recipe
from imitation_oirl.rewards.nets import RewardSpec
from imitation_oirl.rewards.steps import Steps, plain
from imitation_oirl.skills import LabelledDemos
from imitation_oirl.skills.labelled import draw_labels
from imitation_oirl.skills.likelihood import action_log_probs, option_evidence
from sb3_options import OptionPolicy
from sb3_options.option_math import NO_OPTION
from sb3_options.spaces import start_of

_ABSORBING_ROWS = 20
_FIRST_ROWS = 512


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
        self.first: Steps | None = None
        """Some of the first steps of a learner that started cold."""
        self.recent: StepBuffer | None = None
        """The generator's latest steps."""
        self.scouted: StepBuffer | None = None
        """The scout's latest steps, if it ran last."""
        self.expert: StepBuffer | None = None
        """Demonstrated steps, labelled by the generator as it is now."""

    def add(self, buffer: StepBuffer, from_scout: bool, cloned: bool) -> None:
        """Takes in a round's steps."""
        if self.first is None and (from_scout or not cloned):
            self.first = buffer.steps.take(np.linspace(0, len(buffer) - 1, min(len(buffer), _FIRST_ROWS)).astype(int))
        self.scouted = buffer if from_scout else None
        if not from_scout:
            self.recent = keep_recent(self.recent, buffer, self.capacity, self.rng)
        self.expert = None

    def state_dict(self) -> dict[str, Any]:
        """The negatives, as plain data."""
        buffers = {
            name: x and (tuple(x.steps), x.options) for name, x in (("recent", self.recent), ("scouted", self.scouted))
        }
        return {"first": self.first and tuple(self.first), **buffers}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a ``state_dict``."""
        self.first = state["first"] and Steps(*state["first"])
        self.recent, self.scouted = (x and StepBuffer(Steps(*x[0]), x[1]) for x in (state["recent"], state["scouted"]))

    def _log_probs(self, steps: Steps, options: np.ndarray | None) -> np.ndarray:
        algo = self.generator
        log_probs = action_log_probs(algo.policy, steps.obs, steps.acts, algo.get_vec_normalize_env()).numpy()
        return log_probs[np.arange(len(log_probs)), 0 if options is None else options]

    def _labelled(self, steps: Steps, starts: np.ndarray, known: np.ndarray) -> StepBuffer:
        policy = self.generator.policy
        if not isinstance(policy, OptionPolicy):
            return StepBuffer(steps, None, self._log_probs(steps, None))
        evidence, log_probs = option_evidence(policy, steps.obs, steps.acts, starts, known)
        options = draw_labels(evidence, self.recipe.labels).numpy()
        return StepBuffer(steps, options, log_probs.numpy()[np.arange(len(options)), options])

    def relabel(self, demos: LabelledDemos, n_rows: int) -> None:
        """Picks about ``n_rows`` demonstrated steps for the coming updates, and scores both sides' actions."""
        rows = demos.sample_rows(n_rows, self.rng)
        last, episode = demos.is_last(rows), demos.episode[rows]
        terminated = last & demos.terminal[episode]
        steps = Steps(demos.observations(rows), demos.acts[rows], demos.observations(rows, after=True), terminated)
        buffer = (
            StepBuffer(steps)
            if self.scouted is not None
            else self._labelled(steps, demos.starts(rows), demos.known[rows])
        )
        # A stand-in for the next observation would show the shaping term a step that never happened.
        real = ~last | terminated | demos.has_final_obs[episode]
        self.expert = StepBuffer(*buffer.batch(np.flatnonzero(real))[:3]) if real.any() and not real.all() else buffer
        if self.scouted is None and self.recent is not None:
            self.recent.log_probs = self._log_probs(self.recent.steps, self.recent.options)

    def _given(self, samples: Mapping[str, Any], size: int) -> Batch:
        """Rows for transitions that a caller passed. Each gets its option from its own step alone."""
        fields = (plain(samples[key]) for key in ("obs", "acts", "next_obs", "dones"))
        steps = Steps(*(x.numpy(force=True) if isinstance(x, th.Tensor) else x for x in fields))
        if len(steps.acts) != size:
            raise ValueError(
                f"Need to have exactly `demo_batch_size` = {size} samples of each kind, not {len(steps.acts)}."
            )
        return self._labelled(steps, np.ones(size, bool), np.full(size, NO_OPTION)).batch(np.arange(size))

    def batch(
        self,
        size: int,
        spec: RewardSpec,
        expert_samples: Mapping[str, Any] | None,
        gen_samples: Mapping[str, Any] | None,
    ) -> tuple[Batch, Batch, bool]:
        """``size`` expert rows, ``size`` agent rows, and whether those are the generator's and not the scout's."""

        def draw(buffer: StepBuffer | None, n_rows: int) -> Batch:
            if buffer is None:
                raise RuntimeError("No generator samples for training. Call `train_gen()` first.")
            # An expert's mistakes would be the only examples of their endings, and so look ideal.
            absorbs = buffer is not self.expert or spec.has_goals
            return buffer.sample(
                n_rows,
                absorbs * min(spec.absorbing_steps, _ABSORBING_ROWS),
                spec.final_obs_known,
                self.rng,
                start_of(self.generator.action_space),
            )

        expert = draw(self.expert, size) if expert_samples is None else self._given(expert_samples, size)
        agent = draw(self.scouted or self.recent, size) if gen_samples is None else self._given(gen_samples, size)
        from_generator = gen_samples is not None or self.scouted is None
        if self.recipe.center_log_probs and from_generator and not agent.absorbing.all():
            mean = agent.log_probs[~agent.absorbing].mean()
            expert, agent = (rows._replace(log_probs=rows.log_probs - mean) for rows in (expert, agent))
        return expert, agent, from_generator
