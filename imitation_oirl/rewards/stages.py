"""The equations of a reward made of ordered stages, each with a single peak.

A *term* is one reading, or the difference of two, less the value that it has once a stage is done. A stage's test is a
concave function of its terms, so it slopes everywhere and has no second peak for a learner to find.
"""

from collections.abc import Mapping, Sequence

import torch as th
from torch import nn

LAST_STAGE_WEIGHT, _HEADROOM, _DIRECT_SHARE = 2.0, 0.25, 0.25
_SURE = 6.0
GOAL_LEVEL, _PRECISION_BONUS = 2.0, 0.5
_PRICE_WITH_GOAL, _PRICE_IN_A_GAIT, _PRICE_AT_REST = 0.05, 0.25, 3.0


def distances(terms: th.Tensor, tolerance: th.Tensor) -> th.Tensor:
    """sqrt(z^2 + t^2) - t: about |z|, but flat within the tolerance t."""
    return terms.hypot(tolerance) - tolerance


def stage_gain(shortfall: th.Tensor, bend: th.Tensor) -> th.Tensor:
    """1 - log(1 + b d) / log(1 + b) for a shortfall d, which is 1 at a stage's start and 0 at its end.

    A large bend b makes the last bit of the way count most. Below d = 0 the gain goes on in a straight line.
    """
    scaled = bend * shortfall
    return 1 - (scaled.clamp(min=0).log1p() + scaled.clamp(max=0)) / bend.log1p()


def stage_shares(logits: th.Tensor, gains: th.Tensor) -> th.Tensor:
    """What each of S stages adds to the level, (B, S), from their tests' logits and their gains.

    A stage counts in full once its own test or a later one passes. Until then it earns its gain, if the stage before
    it counts. A later stage's gain starts at 0.2, so that it can fall on a wrong way and yet stay above 0: below that,
    finishing the stage before would be a loss. The shares sum to 0 at the start, and to 1 where the demonstrations end.
    """
    done = 1 - (-2 * logits).sigmoid().flip(1).cumprod(1).flip(1)
    begun = th.cat([th.ones_like(done[:, :1]), done[:, :-1]], 1)
    gains = th.cat([gains[:, :1], ((gains[:, 1:] + _HEADROOM) / (1 + _HEADROOM)).clamp(min=0)], 1)
    earlier = (done + (begun - done) * gains.clamp(max=1))[:, :-1]
    last = LAST_STAGE_WEIGHT * (begun * gains)[:, -1:]
    return th.cat([earlier, last], 1) / (earlier.shape[1] + LAST_STAGE_WEIGHT)


def footing(readings: th.Tensor, edges: th.Tensor, brinks: th.Tensor) -> th.Tensor:
    """1 within the demonstrated ``edges``, falling to 0 halfway to the ``brinks``, where episodes terminate, (B,).

    Both hold each reading's lower and upper value, (2, D). A brink is infinite where there is none. It scales a gait's
    level, or a dive would earn as much as a stride, and a learner would settle for one lunge.
    """
    return (1 - 2 * ((readings[:, None] - edges) / (brinks - edges)).amax((1, 2))).clamp(0, 1)


def level_of(shares: th.Tensor, remaining: th.Tensor | None) -> th.Tensor:
    """3/4 of the ``stage_shares``' sum, and 1/4 of 1 - ``remaining``: the last stage's shortfall from the very start.

    That quarter slopes towards the end in every stage. So a learner does not drift off in whatever its present stage
    leaves free, and a stage that is stricter than the task does not hide the rest. None leaves it out.
    """
    if remaining is None:
        return shares.sum(1)
    return th.lerp(shares.sum(1), 1 - remaining.clamp(max=2), _DIRECT_SHARE)


def ending_level(level: th.Tensor, at_goal: th.Tensor | None, is_gait: bool, is_sparse: bool = False) -> th.Tensor:
    """The level of the absorbing state after a termination. ``at_goal`` is None where no ending is a goal.

    A failure is worth less than staying put, so it is never a way out. Beyond that it is worth the same everywhere, or
    a learner would attend to where it fails in place of not failing. In balancing, not failing is most of the task. But
    a learner that dreaded it as much would never risk a step of a gait, or the way to a goal. And until it has found a
    sparse reward's goal, any price would be all that it could learn: there failing is only no better than staying put.
    """
    price = _PRICE_IN_A_GAIT if is_gait else _PRICE_AT_REST if at_goal is None else _PRICE_WITH_GOAL
    is_free = is_sparse and at_goal is not None
    failure = level.clamp(max=price) if is_free else (level - _PRICE_WITH_GOAL).clamp(max=-price)
    return failure if at_goal is None else th.where(at_goal, GOAL_LEVEL, failure)


def part_of(state: Mapping[str, th.Tensor], prefix: str) -> dict[str, th.Tensor]:
    """The entries of a ``state_dict`` that begin with a prefix, without it."""
    return {name.removeprefix(prefix): x for name, x in state.items() if name.startswith(prefix)}


class Terms(nn.Module):
    """Named arrays, among them ``mix`` (D, P) and ``center`` (P,), which turn D readings into P terms."""

    mix: th.Tensor
    center: th.Tensor

    def __init__(self, arrays: Mapping[str, th.Tensor]) -> None:
        super().__init__()
        for name in {**Terms.__annotations__, **type(self).__annotations__}:
            self.register_buffer(name, th.as_tensor(arrays[name], dtype=th.float32).clone())

    def terms(self, readings: th.Tensor) -> th.Tensor:
        """(..., P), in units of how far off a state usually is before the stage is done."""
        return readings @ self.mix - self.center

    def name(self, term: int, names: Sequence[str]) -> tuple[str, float]:
        """A term in the readings' ``names``, such as "block_x - goal_x", and its unit in the first reading's."""
        first, *others = self.mix[:, term].nonzero()[:, 0].tolist()
        unit, name = 1 / float(self.mix[first, term]), names[first]
        for other in others:
            factor = float(self.mix[other, term]) * unit
            size = f"{abs(factor):.2g} "
            name += f" {'+' if factor > 0 else '-'} {size * (size != '1 ')}{names[other]}"
        return name, unit


class Stage(Terms):
    """A test of whether one stage is done: bias + weights . (z, -z, -distances(z)), with no negative weight.

    Attributes:
        tolerance: The spread of each term among the demonstrated states in which the stage is done, (P,).
        sharpness: How many times nearer each term is there than at the start, (P,).
        weights: (3 P,).
        floor: The least that each weight may be, (3 P,).
        price: What a unit of each weight costs in the fit, (3 P,). Those that may not be used cost infinitely much.
        top: The usual logit at the stage's end.
        span: How much lower it is at the stage's start.
        whole_span: The same at the episodes' start; or 0 if the expert's way first leads away from this stage's end.
        bend: See ``stage_gain``.
        switch: A reading, its value before the stage is done, and its value from then on; or zeros. With a switch,
            that alone is the test. The logit then leads to where it is flipped, which earns half of the stage.
    """

    tolerance: th.Tensor
    sharpness: th.Tensor
    weights: th.Tensor
    floor: th.Tensor
    price: th.Tensor
    bias: th.Tensor
    top: th.Tensor
    span: th.Tensor
    whole_span: th.Tensor
    bend: th.Tensor
    switch: th.Tensor

    def __init__(self, arrays: Mapping[str, th.Tensor]) -> None:
        super().__init__({"switch": th.zeros(3), **arrays})

    @property
    def has_switch(self) -> bool:
        """Whether the stage ends by flipping one."""
        return bool(self.switch[1] != self.switch[2])

    @property
    def has_slopes(self) -> bool:
        """Whether it rewards more of something, as a gait's does, and not only being near somewhere."""
        return bool(self.weights[: 2 * len(self.center)].any())

    def features(self, readings: th.Tensor) -> th.Tensor:
        """What the weights multiply, (..., 3 P)."""
        terms = self.terms(readings)
        return th.cat([terms, -terms, -distances(terms, self.tolerance)], -1)

    def forward(self, readings: th.Tensor) -> th.Tensor:
        """The logit of "this stage is done", (B,)."""
        return self.features(readings) @ self.weights + self.bias

    def test(self, readings: th.Tensor, logits: th.Tensor | None = None) -> th.Tensor:
        """Those ``logits``, or for a stage with a switch +-6 as that is on or off."""
        if not self.has_switch:
            return self(readings) if logits is None else logits
        column, off, on = self.switch
        return _SURE * (1 - 2 * ((readings[:, int(column)] - on) / (off - on)).abs().clamp(max=1))

    def gain(self, logits: th.Tensor) -> th.Tensor:
        """``stage_gain`` for this stage's logits."""
        return stage_gain((self.top - logits) / self.span, self.bend) / (1 + self.has_switch)


class GoalTest(Terms):
    """Tells the goal from other endings: some terms must lie within bounds (2, P) before the last step and after it.

    The state before matters, since a crash stops a lander as dead as a landing does.
    """

    low: th.Tensor
    high: th.Tensor
    tolerance: th.Tensor

    def bonus(self, readings: th.Tensor) -> th.Tensor:
        """0.5 / (1 + |z / t|) for its terms z and their tolerances t, (B,).

        A goal may ask for more precision than shows in a stage's gain: a lander has landed only once it is dead still.
        """
        return _PRECISION_BONUS * bool(len(self.center)) / (1 + (self.terms(readings) / self.tolerance).norm(dim=1))

    def remoteness(self, before: th.Tensor, after: th.Tensor) -> th.Tensor:
        """How far each term is from the middle of its bounds, (B, P), given the readings on both sides of B steps.

        It is 1 at the bounds.
        """
        terms = self.terms(th.stack([before, after], 1))
        return ((2 * terms - self.low - self.high).abs() / (self.high - self.low)).amax(1)

    def forward(self, before: th.Tensor, after: th.Tensor) -> th.Tensor:
        """Whether each step would have ended at the goal, (B,)."""
        return (self.remoteness(before, after) <= 1).all(1)
