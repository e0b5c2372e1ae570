"""What the demonstrations say about a task's course: when it is done, and which stages lead there."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np
import torch as th
from torch.nn import functional as F

from imitation_oirl.algorithms.stages.clocks import find_clocks
from imitation_oirl.algorithms.stages.fit import candidate_terms, correlations, rms, untrained_stage
from imitation_oirl.rewards.stages import Stage

_SAMPLES = 1000
_EARLY_SHARE = 0.6
_RESTLESS, _UNMOVED = 0.25, 1e-3
_SELDOM, _FOLLOWS, _AS_CLOSELY = 0.15, 0.8, 0.03
SHARP = 5.0
"""A term is an achievement if the expert gets it this many times nearer than it was."""
_STRIDES, _SHORTEST_GAIT_HORIZON = 3, 50
_STROKES, _LONGEST_HORIZON = 20, 1000
_SHORTEST_DISCOUNT, LONGEST_DISCOUNT = 0.95, 0.995


@dataclasses.dataclass(frozen=True)
class Course:
    """Demonstrations as readings, cut into S stages.

    Attributes:
        states: The T + 1 states of each of E episodes, end to end, (N, D).
        lengths: Each episode's T, (E,).
        continuous: Which readings are measurements, (D,).
        cuts: The step at which each episode begins each stage, and then that at which it has done the last, (E, S + 1).
        has_goals: Whether the episodes terminate at a goal that is observed.
        keeps_moving: Whether the expert neither terminates at an observed goal nor comes to rest, as in a gait.
        aimless: States of an untrained policy, once there are any, (M, D).
        aimless_moves: The change that led to each of those, if it is known.
    """

    states: th.Tensor
    lengths: np.ndarray
    continuous: th.Tensor
    cuts: np.ndarray
    has_goals: bool = False
    keeps_moving: bool = False
    aimless: th.Tensor | None = None
    aimless_moves: th.Tensor | None = None

    @property
    def n_stages(self) -> int:
        """S."""
        return self.cuts.shape[1] - 1

    def at(self, steps: np.ndarray, episodes: np.ndarray | slice = slice(None)) -> th.Tensor:
        """The episodes' states at these steps, or at their ends if that is sooner."""
        firsts = (self.lengths + 1).cumsum() - self.lengths - 1
        return self.states[firsts[episodes] + np.clip(steps, 0, self.lengths[episodes])]

    def episodes(self) -> Sequence[th.Tensor]:
        """Each episode's states."""
        return self.states.split((self.lengths + 1).tolist())

    def draw(
        self, low: np.ndarray, high: np.ndarray, rng: np.random.Generator, among: np.ndarray | None = None
    ) -> th.Tensor:
        """States from step ``low`` to before ``high``, both (E,), of random episodes."""
        episodes = rng.choice(np.arange(len(low)) if among is None else among, _SAMPLES)
        return self.at(rng.integers(low[episodes], np.maximum(high, low + 1)[episodes]), episodes)

    @functools.cached_property
    def paces(self) -> th.Tensor:
        """Which readings may be the aim of an expert that keeps moving, (D,).

        One whose rate of change is another reading is a posture, such as a height. Rewarding more of that would make a
        learner stand tall in place of moving.
        """
        if not self.keeps_moving:
            return th.zeros_like(self.continuous)
        moves, values = (th.cat([x[1:] + sign * x[:-1] for x in self.episodes()]) for sign in (-1, 1))
        return correlations(moves, values).fill_diagonal_(0).amax(1) < _FOLLOWS

    @functools.cached_property
    def switches(self) -> list[th.Tensor | None]:
        """For each stage, the ``Stage.switch`` that ends it, if there is one.

        A switch is a reading that jumps to one value at the stage's end, and keeps exactly that. A gripper's gap does
        so too, but anywhere and at will: so an untrained policy must seldom get it there.
        """
        found: list[th.Tensor | None] = [None] * self.n_stages
        if self.aimless is None:
            return found
        rng = np.random.default_rng(0)
        for stage in range(self.n_stages - 1) if self.continuous.any() else ():
            start, end = self.cuts[:, stage : stage + 2].T
            before, after = self.draw(start, end, rng), self.draw(end, self.lengths + 1, rng)
            on, off = after.median(0).values, before.median(0).values
            shares = [
                th.eq(states, value).float().mean(0)
                for states, value in ((before, off), (after, on), (self.aimless, on))
            ]
            flips = (on != off) & (shares[0] > 0.9) & (shares[1] > 0.99) & (shares[2] < _SELDOM)
            for column in flips.nonzero()[:1, 0]:
                found[stage] = th.stack([column, off[column], on[column]])
        return found

    def done(self, stage: int, rng: np.random.Generator, among: np.ndarray | None = None) -> th.Tensor:
        """States in which a stage is done: those of the next stage, or after the last one the rest of the episode.

        For a stage with a switch they are the last states before it, since the expert then goes elsewhere.
        """
        end = self.cuts[:, stage + 1]
        if self.switches[stage] is not None:
            return self.draw(end - 1, end, rng, among)
        return self.draw(end, self.lengths + 1 if stage == self.n_stages - 1 else self.cuts[:, stage + 2], rng, among)

    def early(self, stage: int, rng: np.random.Generator, among: np.ndarray | None = None) -> th.Tensor:
        """States in which it is well short of done."""
        start, end = self.cuts[:, stage : stage + 2].T
        return self.draw(start, start + (_EARLY_SHARE * (end - start)).astype(int), rng, among)

    @functools.cached_property
    def objects(self) -> th.Tensor:
        """Which readings an untrained policy seldom moves, (D,). None, until one has shown it."""
        if self.aimless_moves is None:
            return th.zeros_like(self.continuous)
        return (self.aimless_moves.abs() > _UNMOVED * self.states.std(0) + 1e-6).float().mean(0) < _RESTLESS

    @functools.cached_property
    def fixed(self) -> th.Tensor:
        """Which readings keep their value through each episode, as a goal does, (D,)."""
        return th.stack([(states == states[0]).all(0) for states in self.episodes()]).all(0)

    @functools.cached_property
    def clocks(self) -> th.Tensor:
        """Which readings tell the time, (D,). See ``find_clocks``."""
        return find_clocks(self.episodes(), self.aimless, self.aimless_moves)

    def speeds(self, mix: th.Tensor) -> th.Tensor:
        """Which terms (D, P) are rates of change, (P,). None is, until an untrained policy has shown it.

        A term is one if it follows a reading's change about as closely as any does, since in a fall the height follows
        the speed too; or if it is made of such readings.
        """
        if self.aimless is None or self.aimless_moves is None:
            return th.zeros(mix.shape[1], dtype=th.bool)
        follows = correlations(self.aimless_moves, th.cat([self.aimless, self.aimless @ mix], 1)).abs()
        size, own = len(mix), (mix != 0) & ((mix != 0).sum(0) == 1)
        follows[th.cat([th.eye(size, dtype=th.bool), own], 1) | self.objects[:, None]] = 0
        found = (follows > (follows.amax(1, keepdim=True) - _AS_CLOSELY).clamp(min=_FOLLOWS)).any(0)
        return found[size:] | (mix[~found[:size]] == 0).all(0)

    def _idle_speeds(self, stage: int, mix: th.Tensor, done: th.Tensor) -> th.Tensor:
        """The ``speeds`` that a stage must not ask for.

        An earlier stage that ended at a speed would be undone by stopping. And to stay somewhere is to have no speed,
        so asking for that too would only teach a learner not to explore. A goal may well ask for a soft landing.
        """
        if stage < self.n_stages - 1 or not mix.numel():
            return self.speeds(mix)
        are_zero = (done @ mix).mean(0).abs() < (done @ mix).std(0)
        return self.speeds(mix) & are_zero & (not (self.keeps_moving or self.has_goals))

    def untrained(self, stage: int, rng: np.random.Generator, among: np.ndarray | None = None) -> Stage:
        """``untrained_stage`` for one of the stages. Until ``aimless`` states are known, early ones stand in."""
        # Some simulators settle in their first step, whatever the action.
        starts = [self.at(np.minimum(1, self.lengths - 1)), self.at(self.cuts[:, stage])][: 1 + (stage > 0)]
        aimless = self.early(0, rng) if self.aimless is None else self.aimless
        done, early = self.done(stage, rng, among), self.early(stage, rng, among)
        mix = candidate_terms(done, early, aimless, self.continuous)
        mix = mix[:, ~self._idle_speeds(stage, mix, done) & (mix[~self.clocks] != 0).any(0)]
        others = early, self.draw(self.cuts[:, 0], self.lengths + 1, rng, among), aimless
        untrained = untrained_stage(mix, done, *others, starts, self.continuous, self.paces, self.keeps_moving)
        untrained.switch = untrained.switch if (switch := self.switches[stage]) is None else switch
        return untrained

    def with_cuts(self, inner: Sequence[np.ndarray]) -> Course:
        """With other boundaries between the stages."""
        cuts = np.column_stack([self.cuts[:, 0], *inner, self.cuts[:, -1]])
        return dataclasses.replace(self, cuts=np.maximum.accumulate(np.minimum(cuts, cuts[:, -1:]), 1))

    @property
    def stride(self) -> float:
        """The steps of a cycle in the longest episode: a quarter of its readings' power is in slower swings."""
        states = self.episodes()[int(self.lengths.argmax())]
        states = states[len(states) // 10 :]
        power = th.fft.rfft(F.normalize(states - states.mean(0), dim=0), dim=0).abs().square().sum(1).cumsum(0)
        return len(states) / max(1, int((power < power[-1] / 4).sum()))

    @property
    def discount(self) -> float:
        """The discount whose horizon is an episode; or half of the way to rest; or a few of a gait's strides."""
        horizon, arrival = np.median(self.lengths), np.median(self.cuts[:, -1])
        if self.keeps_moving:
            horizon = min(horizon, max(_STRIDES * self.stride, _SHORTEST_GAIT_HORIZON))
        elif arrival < horizon:
            horizon = arrival / 2
        return round(float(np.clip(1 - 1 / horizon, _SHORTEST_DISCOUNT, LONGEST_DISCOUNT)), 3)

    def patience(self, level: Callable[[th.Tensor], th.Tensor]) -> float:
        """The discount under which a gait earns far more than its best single stroke, as a swimmer's head flick.

        A stroke gains as much as the running sum of the expert's ``level`` swings about its trend within a stride.
        """
        levels = level(self.episodes()[int(self.lengths.argmax())])
        levels, stride = levels[len(levels) // 10 :], max(1, int(self.stride))
        sums = (levels - levels.mean()).cumsum(0).unfold(0, stride, stride)
        stroke = float((sums.amax(1) - sums.amin(1)).median() / levels.mean().clamp(min=0.1))
        return round(1 - 1 / float(np.clip(_STROKES * stroke, 1, min(self.lengths.max(), _LONGEST_HORIZON))), 3)


def single_stage(
    episodes: Sequence[th.Tensor], continuous: th.Tensor, has_goals: bool, rng: np.random.Generator
) -> Course:
    """The course with one stage. It is done at the goal, or else as soon as an episode is like its own end."""
    lengths = np.array([len(states) - 1 for states in episodes])
    course = Course(th.cat(list(episodes)), lengths, continuous, np.column_stack([0 * lengths, lengths]), has_goals)
    if has_goals:
        return course
    tails = lengths - lengths // 20
    ends = dataclasses.replace(course, cuts=np.column_stack([0 * lengths, tails])).untrained(0, rng)
    importance = ends.sharpness.square() / (ends.sharpness.square() + SHARP**2)
    remoteness = [(ends.terms(states) / (ends.tolerance + 0.01)).square() @ importance for states in episodes]
    usual = th.cat([x[tail:] for x, tail in zip(remoteness, tails, strict=True)]).quantile(0.75)
    arrivals = [
        max(1, int((x <= usual.maximum(x[tail:].median())).int().argmax()))
        for x, tail in zip(remoteness, tails, strict=True)
    ]

    parts = [(states[: step + 1], states[step:]) for states, step in zip(episodes, arrivals, strict=True)]
    before = th.stack([rms(way - rest.mean(0)).square() for way, rest in parts]).mean(0)
    after = th.stack([rest.var(0, correction=0) for _, rest in parts]).mean(0)
    keeps_moving = bool((after / before)[(before > 1e-9) & ~course.clocks].median() > _RESTLESS)
    return dataclasses.replace(course, cuts=np.column_stack([0 * lengths, arrivals]), keeps_moving=keeps_moving)
