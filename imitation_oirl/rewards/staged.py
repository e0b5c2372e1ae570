"""The exported reward that is made of stages."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from imitation_oirl.rewards.exported import ExportedReward
from imitation_oirl.rewards.layers import Encoder
from imitation_oirl.rewards.nets import Heads, RewardSpec
from imitation_oirl.rewards.readings import Readings
from imitation_oirl.rewards.stages import GoalTest, Stage, ending_level, footing, level_of, part_of, stage_shares

_LEAST_GOAL_STEPS = 99.0
"""The goal is worth this many steps even under a shorter horizon, so that a learner with gamma 0.99 seeks it too."""
_MOST_NAMED = 6


class StageHeads(Heads):
    """One head per stage, the test of the goal if episodes end there, and on a long route its ``ProgressMap``.

    Attributes:
        falls: For a gait in which agents have fallen, the edges and brinks of its ``footing``, (2, 2, D).
    """

    falls: th.Tensor | None

    def __init__(
        self,
        spec: RewardSpec,
        readings: Readings,
        stages: Sequence[Stage],
        goal: GoalTest | None,
        falls: th.Tensor | None = None,
    ) -> None:
        super().__init__(spec)
        self.register_buffer("falls", falls)
        self.readings, self.goal = readings, goal
        self.stages: Any = nn.ModuleList(stages)

    @classmethod
    def restored(cls, space: spaces.Space, spec: RewardSpec, state: Mapping[str, th.Tensor]) -> StageHeads:
        """From a ``state_dict``."""
        readings = Readings.restored(Encoder(space, 1, spec.columns), part_of(state, "readings."))
        stages = [Stage(part_of(state, f"stages.{n}.")) for n in range(sum(name.endswith(".bias") for name in state))]
        goal = part_of(state, "goal.")
        return cls(spec, readings, stages, GoalTest(goal) if goal else None, state.get("falls"))

    @property
    def encoder(self) -> Encoder:  # type: ignore[override]
        return self.readings.encoder

    @property
    def is_gait(self) -> bool:
        """Whether the last stage rewards more of something."""
        return self.stages[-1].has_slopes

    def forward(self, readings: th.Tensor) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        """The logits of the stages' tests and their gains, both (B, S), and the ``level``."""
        logits, last = [stage(readings) for stage in self.stages], self.stages[-1]
        gains = th.stack([stage.gain(own) for stage, own in zip(self.stages, logits, strict=True)], 1)
        tests = th.stack([stage.test(readings, own) for stage, own in zip(self.stages, logits, strict=True)], 1)
        remaining = (last.top - logits[-1]) / last.whole_span if len(logits) > 1 and last.whole_span > 0 else None
        level = level_of(stage_shares(tests, gains), remaining)
        return tests, gains, level if self.falls is None else level.minimum(level * footing(readings, *self.falls))

    def level(self, readings: th.Tensor) -> th.Tensor:
        """0 at the start, and 1 where the demonstrations end, (B,)."""
        return self(readings)[2]


class StagedReward(ExportedReward):
    """A step earns the level of the state that it leads to: 0 at the start, and 1 where the demonstrations end."""

    heads: StageHeads

    def _unscaled(self, state: Any, next_state: Any, terminated: th.Tensor) -> th.Tensor:
        heads, spec, ended = self.heads, self.spec, terminated > 0
        after = heads.readings(next_state)
        level = heads.level(after)
        if heads.goal is not None and not heads.is_gait:
            level = level + heads.goal.bonus(after)
        if spec.absorbing and ended.any():
            before = heads.readings(state)
            at_goal, steps = None, th.full_like(level, spec.absorbing_steps)
            if heads.goal is not None:
                at_goal = heads.goal(before, after if spec.final_obs_known else before)
                steps = steps.maximum(at_goal * _LEAST_GOAL_STEPS)
            level = level + ended * steps * ending_level(
                level, at_goal, heads.is_gait, not heads.readings.continuous.any()
            )
        return level + heads.progress_reward(state, next_state, terminated)

    def forward(self, state: Any, action: th.Tensor, next_state: Any, done: th.Tensor) -> th.Tensor:
        return self.scale * self._unscaled(state, next_state, done * self.source_terminates)

    @th.no_grad()
    def _rewards(self, state: Any, action: np.ndarray, next_state: Any, terminated: np.ndarray) -> np.ndarray:
        ended = th.as_tensor(terminated, dtype=th.float32, device=self.device)
        return self.scale * self._unscaled(self.prepare_obs(state), self.prepare_obs(next_state), ended).cpu().numpy()

    def option_gaps(self, state: Any, action: th.Tensor, next_state: Any, done: th.Tensor) -> th.Tensor:
        _, gains, level = self.heads(self.heads.readings(next_state))
        return self.scale * (gains - level[:, None])

    @th.no_grad()
    def locate(self, obs: Any) -> tuple[np.ndarray, np.ndarray]:
        """For raw observations: their levels (B,), and the stage that each is working on, counted from 0."""
        logits, _, level = self.heads(self.heads.readings(self.prepare_obs(obs)))
        passed = (logits > 0) * th.arange(1, self.n_heads + 1, device=logits.device)
        stages = passed.amax(1).clamp(max=self.n_heads - 1)
        return level.cpu().numpy(), stages.cpu().numpy()

    @property
    def n_heads(self) -> int:
        return len(self.heads.stages)

    def describe(self) -> list[str]:
        """What each stage asks for, in the columns' names and units."""
        count, names = self.n_heads, self.heads.readings.names(self.entry_names)
        subjects = [f"Stage {n} of {count}" for n in range(1, count + 1)] if count > 1 else ["The reward"]
        wanted: set[str] = set()
        return [
            f"{x} wants {_wishes(stage, names, wanted)}." for x, stage in zip(subjects, self.heads.stages, strict=True)
        ]


def _wish(stage: Stage, feature: int, names: Sequence[str]) -> tuple[str, str]:
    """A weighted feature's term, and what it asks of that."""
    kind, term = divmod(feature, len(stage.center))
    subject, unit = stage.name(term, names)
    within = float(2 * stage.tolerance[term] * unit)
    value = round(float(stage.center[term] * unit), 1 - int(np.floor(np.log10(within)))) + 0.0
    is_match = (stage.mix[:, term] != 0).sum() == 2 and abs(value) <= within and subject.count(" - ") == 1
    near, aim = subject.split(" - ") if is_match else (subject, f"{value:g}")
    return subject, (f"{subject} high", f"{subject} low", f"{near} within {within:.2g} of {aim}")[kind]


def _wishes(stage: Stage, names: Sequence[str], wanted: set[str]) -> str:
    """The weightiest, beginning with terms that no earlier stage has ``wanted``. It adds its own to those."""
    order = stage.weights.argsort(descending=True, stable=True).tolist()
    found = [_wish(stage, x, names) for x in order if stage.weights[x] > stage.weights.max() / 20]
    wishes = [wish for _, wish in sorted(found, key=lambda pair: pair[0] in wanted)]
    wanted.update(subject for subject, _ in found)
    listed = ", ".join(wishes[:_MOST_NAMED]) + f" and {len(wishes) - _MOST_NAMED} more" * (len(wishes) > _MOST_NAMED)
    if stage.has_switch:
        where = f", which happens with {listed}" * bool(wishes)
        return f"{names[int(stage.switch[0])]} to turn {stage.switch[2]:g}{where}"
    return listed or "nothing yet"
