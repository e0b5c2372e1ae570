"""Learns the staged reward: from the demonstrations first, and then against the agents that train on it."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from imitation_oirl.algorithms.buffers import Reservoir
from imitation_oirl.algorithms.stages.achievements import waive_poses
from imitation_oirl.algorithms.stages.boundaries import best_cut, real_stages
from imitation_oirl.algorithms.stages.course import LONGEST_DISCOUNT, SHARP, Course, single_stage
from imitation_oirl.algorithms.stages.fit import (
    Examples,
    calibrate,
    find_falls,
    fit_weights,
    goal_test,
    near_misses,
    nearest_brinks,
)
from imitation_oirl.algorithms.stages.strays import find_strays
from imitation_oirl.rewards.layers import Encoder
from imitation_oirl.rewards.nets import Heads, RewardSpec
from imitation_oirl.rewards.readings import Readings
from imitation_oirl.rewards.staged import StageHeads
from imitation_oirl.rewards.stages import GoalTest, Stage
from imitation_oirl.rewards.steps import Steps
from imitation_oirl.skills import LabelledDemos
from imitation_oirl.skills.fitting import fit_segmenter
from sb3_options import batches
from sb3_options.spaces import preprocess

_MOST_EPISODES, _MOST_STEPS = 200, 100_000
_LONGEST_WINDOW = 32
_STEPS_PER_FIT = 8192
_KEPT_PER_ROUND, _CAPACITY, _DRAWN = 256, 8192, 2000
_PAIRS, _DETOUR = 1000, 0.25
_PRICE_OF_A_KNOWN_FAULT, _LEAST_LOSS, _MOST_GROWTH = 5.0, 0.3, 10.0
_MANY_STRIDES, _LIKE_ANY_OTHER = 5, 0.25
_FOUND = ("cuts", "keeps_moving", "aimless", "aimless_moves")
_BUFFERS = ("states", "windows", "failures")


class StageLearner:
    """Each stage's test learns to accept the expert's states and to reject the agents', with as few terms as it can.

    Its negatives come from all agents so far, so a hole that one of them has found stays shut. The last stage compares
    means over windows of steps, as a return does: single steps of a gait would be told apart by their style.

    Args:
        demos: The demonstrations.
        space: Their observations, which hold no images.
        spec: Says whether terminations are goals.
        seed: For all draws.
        most_stages: By default, the spec's ``n_options``.

    Attributes:
        strays: The demonstrations that are left out, since they miss what most achieve.
    """

    def __init__(
        self, demos: LabelledDemos, space: spaces.Space, spec: RewardSpec, seed: int, most_stages: int | None = None
    ) -> None:
        self.most_stages = most_stages or spec.n_options
        self.demos, self.space, self.spec, self.seed = demos, space, spec, seed
        self.n_fits = self.new_steps = 0
        self.buffers = {name: Reservoir(_CAPACITY) for name in _BUFFERS}
        self._heads: StageHeads | None = None
        self._adopted_falls: th.Tensor | None = None

        self._episodes = demos.typical(spec.has_goals, _MOST_STEPS, 10, _MOST_EPISODES)
        # If every episode ends in a mistake, the way into it is no example to follow, but one to avoid.
        self._always_fails = not (demos.terminal == spec.has_goals).any()
        lengths = demos.lengths[self._episodes] - self._always_fails * (demos.lengths[self._episodes] // 4)
        firsts = demos.first_rows[self._episodes] + self._episodes
        observed = [batches.take(demos.obs, slice(a, a + n + 1)) for a, n in zip(firsts, lengths, strict=True)]
        sample = [
            batches.take(x, np.unique(np.linspace(0, n, 100).astype(int)))
            for x, n in zip(observed, lengths, strict=True)
        ]
        self.readings = Readings.lasting(Encoder(space, 1, spec.columns), [self._prepared(x) for x in sample[:50]])
        self._mistakes = self.read(demos.observations(demos.first_rows[self._episodes + 1] - 1))
        states = [self.read(x) for x in observed]
        strays = find_strays(states, spec.has_goals) & (not self._always_fails)
        self._read_course([x for x, is_stray in zip(states, strays, strict=True) if not is_stray])
        if self.course.keeps_moving and strays.any():  # A gait may end in any pose.
            strays[:] = False
            self._read_course(states)
        self.strays, self._episodes = self._episodes[strays], self._episodes[~strays]

    def _read_course(self, episodes: Sequence[th.Tensor]) -> None:
        """Many strides that terminate like any other are a gait, whose finish line is not observed."""
        continuous, has_goals = self.readings.continuous, self.spec.has_goals
        self.course = course = single_stage(episodes, continuous, has_goals, self._rng())
        if has_goals and continuous.any() and course.lengths.max() > _MANY_STRIDES * course.stride:
            midway = course.draw(course.lengths // 4, 3 * course.lengths // 4, self._rng())
            if self.goal_test()(midway, midway).float().mean() > _LIKE_ANY_OTHER:
                gait = single_stage(episodes, continuous, False, self._rng())
                self.course = gait if gait.keeps_moving else course

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.n_fits, self.new_steps])

    def _prepared(self, obs: Any) -> Any:
        return preprocess(batches.to_tensor(batches.map_obs(np.array, obs), th.device("cpu")), self.space)

    def read(self, obs: Any) -> th.Tensor:
        """The readings (B, D) of raw observations."""
        return th.cat([self.readings(self._prepared(batches.take(obs, chunk))) for chunk in batches.chunks(obs)])

    @property
    def can_read_the_task(self) -> bool:
        """False for single steps in no order, and for grids whose counts do not show that the task is done."""
        if np.median(self.course.lengths) < 2:
            return False
        sharpness = dataclasses.replace(self.course.with_cuts([]), aimless=None).untrained(0, self._rng()).sharpness
        return not self.readings.encoder.only_grids or bool((sharpness > SHARP).any())

    @property
    def discount(self) -> float:
        """The course's; or more if the episodes are short only because they fail, or if a gait's reward swings."""
        if self._always_fails:
            return LONGEST_DISCOUNT
        course = self.course
        return max(course.discount, course.patience(self.heads.level) if course.keeps_moving else 0.0)

    @property
    def heads(self) -> StageHeads:
        """The reward at the latest fit. Before any agent has acted, it rests on the demonstrations alone."""
        if self._heads is None:
            self._heads = self._untrained_heads()
            self._fit(self._heads)
        return self._heads

    def _skills(self, rng: np.random.Generator) -> list[np.ndarray]:
        demos = self.demos
        logs = demos.logs(
            np.concatenate(
                [np.arange(n) + demos.first_rows[x] for x, n in zip(self._episodes, self.course.lengths, strict=True)]
            )
        )
        return fit_segmenter(logs, self.most_stages, n_searches=1, seed=int(rng.integers(2**31)))[0].label(logs)

    def _untrained_heads(self) -> StageHeads:
        rng, course = np.random.default_rng(self.seed), self.course.with_cuts([])
        if self.most_stages > 1 and not course.keeps_moving:
            course = real_stages(course, self._skills(rng), rng)
        self.course, stages = course, [course.untrained(x, rng) for x in range(course.n_stages)]
        if course.n_stages > 1:  # The earlier stages lead the body to the objects.
            waive_poses(course, stages[-1])
        return StageHeads(self.spec, self.readings, stages, self.goal_test(stages[-1]) if self.spec.has_goals else None)

    def goal_test(self, last: Stage | None = None) -> GoalTest:
        """What tells the demonstrated endings from others."""
        course, rng, known = self.course, self._rng(), self.spec.final_obs_known
        episodes = rng.integers(len(course.lengths), size=_DRAWN)
        steps = rng.integers(np.maximum(1, course.lengths[episodes] - 1))
        others = course.at(steps, episodes), course.at(steps + known, episodes)
        if course.aimless is not None:
            others = th.cat([others[0], course.aimless]), th.cat([others[1], course.aimless])
        endings = course.at(course.lengths - 1), course.at(course.lengths - 1 + known)
        return goal_test(
            last or course.untrained(course.n_stages - 1, rng), endings, None if course.keeps_moving else others
        )

    def at_goal(self, test: GoalTest, steps: Steps) -> np.ndarray:
        """Whether steps that terminated did so as the demonstrations do."""
        return test(self.read(steps.obs), self.read(steps.next_obs if self.spec.final_obs_known else steps.obs)).numpy()

    @property
    def _window(self) -> int:
        return int(np.clip(np.median(self.course.lengths - self.course.cuts[:, -1]), 1, _LONGEST_WINDOW))

    def start_from(self, before: th.Tensor, after: th.Tensor) -> None:
        """Finds the stages anew, given the readings around steps of an untrained policy.

        A trained one would not do: its moves follow its distance from the goal, which would then pass for a speed.
        """
        self.course = dataclasses.replace(self.course, aimless=after, aimless_moves=after - before)
        self._heads = self._untrained_heads()

    def observe(self, steps: Steps, n_envs: int) -> None:
        """Takes in an agent's round, time by time, as negatives. Every so many steps it fits the reward again."""
        states, rng = self.read(steps.obs), self._rng()
        if is_first := self.course.aimless is None:
            chosen = rng.permutation(len(states))[:_CAPACITY]
            self.start_from(states[chosen], self.read(steps.take(chosen).next_obs))
        heads, by_time = self.heads, states.view(-1, n_envs, states.shape[1])
        window = min(self._window, len(by_time))
        starts = rng.integers(len(by_time) - window + 1, size=min(_KEPT_PER_ROUND, len(states) // window))
        windows = by_time[starts + np.arange(window)[:, None], rng.integers(n_envs, size=len(starts))]
        failed = steps.terminated.copy()
        if heads.goal is not None and failed.any():
            failed[failed] = ~self.at_goal(heads.goal, steps.take(failed))
        kept = states[rng.permutation(len(states))[:_KEPT_PER_ROUND]]
        fell = self.course.keeps_moving and failed.any()
        failures = self.read(steps.take(failed).next_obs) if fell else states[failed]
        for name, rows in zip(_BUFFERS, (kept, heads.stages[-1].features(windows).mean(0), failures), strict=True):
            self.buffers[name].add([rows.numpy()], rng)
        self.new_steps += len(states)
        if is_first or self.new_steps >= _STEPS_PER_FIT:
            self.fit()

    def adopt(self, heads: StageHeads) -> None:
        """Goes on from another learner's reward, whose negatives are gone. No weight may fall, nor a brink recede."""
        self._heads = copy.deepcopy(heads).cpu()
        self._adopted_falls = self._heads.falls
        for stage in self._heads.stages:
            stage.floor = stage.floor.maximum(stage.weights)
        passed = [
            (self._heads(states)[0] > 0).flip(1).cummax(1).values.flip(1).numpy() for states in self.course.episodes()
        ]
        inner = [np.array([best_cut(own[:, stage]) for own in passed]) for stage in range(len(heads.stages) - 1)]
        self.course = self.course.with_cuts(inner)

    def learn_from_falls(self, episodes: Sequence[th.Tensor]) -> None:
        """Finds a gait's footing, from the readings of episodes that end in a fall.

        As negatives they would be told from the expert by their posture, and the reward would then be for standing.
        """
        rng = self._rng()
        self.buffers["states"].add([th.cat([states[:-1] for states in episodes]).numpy()], rng)
        self.buffers["failures"].add([th.stack([states[-1] for states in episodes]).numpy()], rng)
        self._fit(self.heads)

    def learn_from_failures(self, failures: Sequence[th.Tensor], successes: Sequence[th.Tensor]) -> None:
        """Fits the reward to reject where some episodes end up, and to accept where others do. Both are readings."""
        rng, states = self._rng(), th.cat(list(failures))
        heads = self.heads
        last = heads.stages[-1]
        last.price = last.price.where(last.price.isinf(), last.price.clamp(max=_PRICE_OF_A_KNOWN_FAULT))
        self.buffers["states"].add([states.numpy()], rng)
        groups = [(episodes, sign) for episodes, sign in ((failures, -1), (successes, 1)) if episodes]
        known = [Examples(self._late_windows(last, episodes, rng), sign, 1 - sign / 2) for episodes, sign in groups]
        before, span = last.weights.clone(), last.span.clone()
        self._fit(heads, known)
        # The fit stops once it tells the failures apart, but a learner heeds only a large loss of reward.
        added = (last.weights - before).clamp(min=0)
        gaps = self._expert_windows(last, rng).mean(0) - known[0].features
        missing, gained = _LEAST_LOSS * span - (gaps @ last.weights).median(), (gaps @ added).median()
        if missing > 0 and gained > 0:
            last.floor = last.weights + added * (missing / gained).clamp(max=_MOST_GROWTH)
            self._fit(heads, known)

    def _late_windows(self, stage: Stage, episodes: Sequence[th.Tensor], rng: np.random.Generator) -> th.Tensor:
        """Mean features over windows in the episodes' second halves; or of their last states, if there is a goal."""
        if self.course.has_goals:
            return stage.features(th.stack([states[-1] for states in episodes]))
        windows = [x for states in episodes for x in stage.features(states[len(states) // 2 :]).split(self._window)]
        return th.stack([windows[index].mean(0) for index in rng.permutation(len(windows))[:_DRAWN]])

    def fit(self) -> None:
        """Fits the reward to all negatives so far, if there are new ones."""
        if self.new_steps:
            self._fit(self.heads)
            self.n_fits, self.new_steps = self.n_fits + 1, 0

    def _negatives(self, name: str, width: int, rng: np.random.Generator) -> th.Tensor:
        stored = self.buffers[name].fields
        return th.zeros(0, width) if stored is None else th.tensor(stored[0][rng.permutation(len(stored[0]))[:_DRAWN]])

    def _fit(self, heads: StageHeads, known: Sequence[Examples] = ()) -> None:
        """``known`` are a repair's examples for the last stage. No scout follows it, so the others get near misses."""
        course, rng = self.course, self._rng()
        states = self._negatives("states", course.states.shape[1], rng)
        for index in reversed(range(course.n_stages)):
            stage, done, start = heads.stages[index], course.done(index, rng), course.at(course.cuts[:, index])
            if index == course.n_stages - 1:
                shown, agents = self._expert_windows(stage, rng), self._negatives("windows", len(stage.weights), rng)
                failures = self._negatives("failures", states.shape[1], rng)
                extra = [*known, *[Examples(stage.features(self._mistakes), -1, 1.0)] * self._always_fails]
                if not course.keeps_moving:  # A gait's falls have their price. As negatives they make it stand tall.
                    extra.append(Examples(stage.features(failures), -1, min(1.0, len(failures) / 20)))
                elif len(failures):
                    found = find_falls(course.states, states, failures, course.continuous & ~course.paces)
                    heads.falls = nearest_brinks(found, self._adopted_falls)
            else:
                shown, agents, extra = stage.features(done), stage.features(states), []
                if stage.has_switch:
                    agents = agents[stage.test(states) < 0]
                elif known:
                    extra.append(near_misses(stage, shown, rng))
            if course.keeps_moving:
                extra.append(Examples(stage.features(start), -1, 0.5))
            else:
                extra += [
                    Examples(stage.features(course.early(index, rng)), -1, 0.5),
                    order_examples(course, index, stage, rng),
                ]
                if index < course.n_stages - 1 or not self.spec.has_goals:
                    agents = _unlike(agents, shown, stage)
            fit_weights(stage, [Examples(shown, 1, 2.0), Examples(agents, -1, 1.0), *extra])

            start_logit = stage(start).quantile(0.1 if index else 0.5)
            if index == 0 and course.aimless is not None and not course.keeps_moving:
                start_logit = start_logit.minimum(stage(course.aimless).median())
            calibrate(stage, done, start_logit, course.keeps_moving)
            if 0 < index == course.n_stages - 1:
                stage.whole_span = _whole_span(course, stage)
            states = states[stage.test(states) < 0]  # What passes a later test need not fail an earlier one.

    def _expert_windows(self, stage: Stage, rng: np.random.Generator) -> th.Tensor:
        course, episodes = self.course, rng.integers(len(self.course.lengths), size=_PAIRS // 2)
        first, last = course.cuts[episodes, -1], course.lengths[episodes] - self._window + 1
        steps = rng.integers(first, np.maximum(first, last) + 1) + np.arange(self._window)[:, None]
        return stage.features(course.at(steps, episodes)).mean(0)

    def export(self, trained: Heads) -> StageHeads:
        """A copy of the heads, with the discount and the route that the discriminator's have now."""
        heads = copy.deepcopy(self.heads)
        heads.spec, heads.progress = (
            dataclasses.replace(trained.spec, use_action=False),
            copy.deepcopy(trained.progress),
        )
        return heads

    def state_dict(self) -> dict[str, Any]:
        """Everything but the constructor's arguments, as plain data."""
        state: dict[str, Any] = {"n_fits": self.n_fits, "new_steps": self.new_steps, "heads": self.heads.state_dict()}
        state |= {name: getattr(self.course, name) for name in _FOUND}
        return state | {name: buffer.state_dict() for name, buffer in self.buffers.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Goes on from a ``state_dict``."""
        self.n_fits, self.new_steps = state["n_fits"], state["new_steps"]
        self._heads = StageHeads.restored(self.space, self.spec, state["heads"])
        self.course = dataclasses.replace(self.course, **{name: state[name] for name in _FOUND})
        for name, buffer in self.buffers.items():
            buffer.load_state_dict(state[name])


def order_examples(course: Course, index: int, stage: Stage, rng: np.random.Generator) -> Examples:
    """Later states of a stage should outrank earlier ones, even those that already have the speeds of its end.

    Otherwise a lander would earn more by hovering than by coming down.
    """
    episodes = rng.integers(len(course.lengths), size=_PAIRS)
    start, end = course.cuts[episodes, index : index + 2].T
    end = np.maximum(start, end - stage.has_switch)
    earlier, later = stage.features(course.at(np.sort(rng.integers(start, end + 1, (2, _PAIRS)), 0), episodes))
    earlier[:, course.speeds(stage.mix).repeat(3)] = 0
    return Examples(later - earlier, 0, 1.0)


def _whole_span(course: Course, last: Stage) -> th.Tensor:
    """``Stage.whole_span``. On a detour, a pull towards the end would work against the earlier stages."""
    logits = [last(states[: step + 1]) for states, step in zip(course.episodes(), course.cuts[:, -2], strict=True)]
    starts, lowest = th.stack([th.stack([own[0], own.min()]) for own in logits]).T
    span = last.span.maximum(last.top - starts.median())
    return span * ((starts - lowest).median() < _DETOUR * span)


def _unlike(agents: th.Tensor, shown: th.Tensor, stage: Stage) -> th.Tensor:
    """The agents' features, less their successes: those as near as the expert in all that it brings nearer."""
    telling = 2 * len(stage.center) + (stage.sharpness > 2).nonzero()[:, 0]
    return agents[(agents[:, telling] < shown[:, telling].amin(0) - 1e-3).any(1)] if len(telling) else agents
