"""Choosing a stage's terms, and fitting its weights. All states here are readings, (N, D)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch as th
from scipy import optimize, special

from imitation_oirl.rewards.stages import GoalTest, Stage, distances

_SPARSITY = 0.01
_FLOOR, _SAME = 8.0, 0.97
_PRICE_OF_BLUNTNESS = 30.0
_PRICE_OF_SLOPES, _PRICE_OF_POSTURE = 3.0, 24.0
_LEAST_LEAD = 0.3
"""A reading may have a slope if the expert keeps it this share as far from the start's as it does any other."""
_RESOLUTION = 0.03
"""No term is taken to be more exact than this share of its unit."""
_PAIRS_PER_READING = 4
_RARE, _CREEP = 0.01, 1e-5
_NEAR_MISS = 5.0
LEAST_MISS = 0.15
"""In units of how far off a term usually is. It keeps a move that is tiny by any other measure from counting."""


class Examples(NamedTuple):
    """Features (N, 3 P) whose logit should be high (``sign`` 1) or low (-1); or gaps that should be positive (0)."""

    features: th.Tensor
    sign: int
    weight: float


def rms(values: th.Tensor) -> th.Tensor:
    """The root of each column's mean square."""
    return values.square().mean(0).sqrt()


def _spread(values: th.Tensor) -> th.Tensor:
    return values.std(0, correction=0) if values.shape[1] else values.new_zeros(0)  # std warns without columns.


def correlations(first: th.Tensor, second: th.Tensor) -> th.Tensor:
    """Of each column of ``first`` with each of ``second``. A constant one has 0 with all."""
    first, second = (th.nn.functional.normalize(x - x.mean(0), dim=0, eps=1e-6) for x in (first, second))
    return first.T @ second


def related_pairs(done: th.Tensor, earlier: th.Tensor, continuous: th.Tensor) -> th.Tensor:
    """Differences (D, n) of two readings that vary together once a stage is done, as a block and its goal do.

    One of the two must still vary as much as before, or any two readings that settle together would qualify.
    Readings with unlike spreads are in unlike units, and qualify only if they agree almost exactly.
    """
    spread, overall = _spread(done), _spread(th.cat([earlier, done]))
    varies, free = continuous & (spread > 1e-3 * overall + 1e-8), spread > overall / 2
    correlation, ratio = correlations(done, done), spread[:, None] / spread.clamp(min=1e-8)
    alike = ratio.log().abs() < 0.29
    agrees = correlation.square() > th.where(alike, 0.7, 0.98)
    strength = (correlation.abs() * (agrees & varies & varies[:, None] & (free | free[:, None]))).triu(1)
    best = strength.flatten().topk(min(strength.numel(), _PAIRS_PER_READING * len(spread)))
    chosen = best.indices[best.values > 0].sort().values
    first, second, index = chosen // len(spread), chosen % len(spread), th.arange(len(chosen))
    mix = th.zeros(len(spread), len(chosen))
    mix[first, index] = 1
    mix[second, index] = -(correlation.sign() * ratio.where(~alike, 1.0))[first, second]
    return mix


def candidate_terms(done: th.Tensor, earlier: th.Tensor, aimless: th.Tensor, continuous: th.Tensor) -> th.Tensor:
    """The readings that vary, and the ``related_pairs`` among them, (D, P).

    A simulator lets even a locked joint creep, by millionths of the other readings' sizes. That is no variation.
    """
    sizes = rms(done)
    varies = _spread(th.cat([earlier, aimless, done])) > _CREEP * (sizes + sizes.max().clamp(1e-3, 1))
    return th.cat([th.eye(len(varies))[:, varies], related_pairs(done, earlier, continuous & varies)], 1)


def untrained_stage(
    mix: th.Tensor,
    done: th.Tensor,
    earlier: th.Tensor,
    anywhere: th.Tensor,
    aimless: th.Tensor,
    starts: Sequence[th.Tensor],
    continuous: th.Tensor,
    paces: th.Tensor,
    keeps_moving: bool,
) -> Stage:
    """A stage's terms, with the floors and prices that the demonstrations suggest for their weights.

    A measured term keeps a weight whatever the agents do if the expert brings it to one value from varied starts, or
    very exactly from afar: a reward without it would have a hole that no scout may happen to find. Any other term must
    earn its weight, and the blunter it is the more that costs. An expert that keeps moving has no pose to reach, so its
    reward is made of slopes, which go on rewarding a body that can do better.

    Args:
        mix: The ``candidate_terms``.
        done: Demonstrated states in which the stage is done.
        earlier: Ones from early in the stage.
        anywhere: Ones from all stages. What moves only later must not have so small a unit that it undoes this one.
        aimless: States of an untrained policy.
        starts: Each episode's first state, and perhaps each one's first state of this stage.
        continuous: Which readings are measurements, (D,).
        paces: Which may have slopes, (D,).
        keeps_moving: Whether the expert never comes to rest.
    """
    center = (done @ mix).median(0).values if mix.numel() else mix[0]
    unit = th.stack([rms(states @ mix - center) for states in (aimless, earlier, done, anywhere)]).amax(0) + 1e-8
    mix, center = mix / unit, center / unit

    spread = th.tensor(np.quantile((done @ mix - center).abs(), 0.8, axis=0), dtype=th.float32) / 1.28
    by_chance, distance = rms(aimless @ mix - center), th.stack([rms(x @ mix - center) for x in starts]).amax(0)
    sharpness = distance.minimum(by_chance) / (spread + _RESOLUTION)
    convergence = _spread(starts[0] @ mix).minimum(by_chance) / (spread + 0.05)
    evidence = ((convergence - 2) / 2).maximum((sharpness - 10) / 5 * (not keeps_moving)).clamp(0, 1)
    measured, nothing = (mix[~continuous] == 0).all(0), th.zeros_like(center)

    price = 1 + _PRICE_OF_BLUNTNESS / sharpness.clamp(min=1) ** 2
    lead = ((done.mean(0) - starts[0].mean(0)) @ mix).abs() * ((mix != 0).sum(0) == 1) * (mix[~paces] == 0).all(0)
    slopes = th.where(lead > _LEAST_LEAD * max(lead.tolist(), default=0), _PRICE_OF_SLOPES, th.inf)
    evidence, seen = evidence * measured, th.cat([earlier, aimless]) @ mix
    copies = (correlations(seen, seen).abs() > _SAME).float() @ evidence  # Such as a stacked frame's.
    floor = th.cat([nothing, nothing, _FLOOR * evidence / copies.clamp(min=1)])
    arrays = {"mix": mix, "center": center, "tolerance": spread + 0.002, "sharpness": sharpness}
    arrays |= {"price": th.cat([slopes, slopes, price * (_PRICE_OF_POSTURE if keeps_moving else 1)])}
    numbers = {"bias": 0.0, "top": 0.0, "span": 1.0, "whole_span": 1.0, "bend": 1.0}
    return Stage(arrays | {"floor": floor, "weights": floor} | {name: th.tensor(x) for name, x in numbers.items()})


def logistic_loss(
    parameters: np.ndarray, rows: np.ndarray, weights: np.ndarray, prices: np.ndarray
) -> tuple[float, np.ndarray]:
    """sum_i weights_i log(1 + exp(-rows_i . parameters)) + prices . parameters, and its gradient."""
    margins = rows @ parameters.astype(rows.dtype)
    loss = float(weights @ np.logaddexp(0, -margins)) + prices @ parameters
    return loss, prices - (weights * special.expit(-margins)) @ rows


def fit_weights(stage: Stage, groups: Sequence[Examples]) -> None:
    """Minimises the ``logistic_loss`` of some groups of examples, starting from the stage's weights.

    A second pass raises the price of small weights and lowers that of large ones (Candes et al. 2008), so a term stays
    only if the examples need it, and those that stay are not shrunk.
    """
    usable, groups = stage.price.isfinite(), [group for group in groups if len(group.features)]
    rows = th.cat([th.nn.functional.pad(x[:, usable] * (sign or 1), (0, 1), value=sign) for x, sign, _ in groups])
    weights = th.cat([th.full((len(x),), weight / len(x)) for x, _, weight in groups])
    bounds = [*((float(low), None) for low in stage.floor[usable]), (None, None)]
    found, prices = np.append(stage.weights[usable], stage.bias).astype(float), _SPARSITY * stage.price[usable].numpy()
    for reweighted in (False, True):
        asked = prices * (2 / (1 + found[:-1]) if reweighted else 1)
        arguments = rows.numpy(), weights.numpy(), np.append(asked, np.zeros(1))
        found = optimize.minimize(
            logistic_loss, found, arguments, "L-BFGS-B", jac=True, bounds=bounds, options={"maxiter": 60}
        ).x
    stage.weights[usable] = th.tensor(found[:-1], dtype=th.float32)
    stage.bias.fill_(found[-1])


def near_misses(stage: Stage, done: th.Tensor, rng: np.random.Generator) -> Examples:
    """The features of states in which a stage is ``done``, each with one term that it must keep five tolerances off.

    A test that has only seen failures that are far off passes these, and a learner then stops just short.
    """
    size = len(stage.center)
    kept = stage.floor[2 * size :].nonzero()[:, 0]
    if not len(kept):
        return Examples(done[:0], -1, 1.0)
    missed, terms = done.clone(), kept[th.from_numpy(rng.integers(len(kept), size=len(done)))]
    offsets = (_NEAR_MISS * stage.tolerance).clamp(min=LEAST_MISS)
    missed[th.arange(len(done)), 2 * size + terms] = -distances(offsets, stage.tolerance)[terms]
    return Examples(missed, -1, 1.0)


def calibrate(stage: Stage, done: th.Tensor, start_logit: th.Tensor, keeps_moving: bool) -> None:
    """Makes the gain 0 at ``start_logit`` and 1 where ``done``, and the steeper there the more exact the expert is."""
    logits = stage(done)
    stage.top, stage.span = logits.median(), (logits.median() - start_logit).clamp(min=1)
    if stage.has_switch:  # If nothing shows the way to it, the gain stays at 0.
        stage.top = start_logit + stage.span
    blur = 4 * (stage.top - logits.quantile(0.16)) / stage.span
    # A bent gain would reward a gait for bursts.
    stage.bend = th.tensor(0.01) if keeps_moving else 1 / blur.clamp(0.02, 100)


def find_falls(shown: th.Tensor, going: th.Tensor, fallen: th.Tensor, postures: th.Tensor) -> th.Tensor | None:
    """The edges and brinks for ``footing``, (2, 2, D), if there is a brink.

    A brink is a value of one of the ``postures`` beyond which only ``fallen`` states lie, and none that are ``shown``
    or still ``going``. The fewest are taken that account for the falls.
    """
    signs = th.tensor([[-1.0], [1.0]])
    limits = (th.cat([shown, going])[:, None] * signs).amax(0)
    edges = th.tensor(np.quantile(shown, [_RARE, 1 - _RARE], axis=0), dtype=th.float32)
    brinks, left = signs * th.full_like(edges, th.inf), fallen[:, None] * signs
    while (counts := ((left > limits) & postures).sum(0)).max() > _RARE * len(fallen):
        side, column = divmod(int(counts.argmax()), len(postures))
        beyond = left[:, side, column] > limits[side, column]
        brinks[side, column], left = signs[side, 0] * left[beyond, side, column].min(), left[~beyond]
    return th.stack([edges, brinks]) if brinks.isfinite().any() else None


def nearest_brinks(first: th.Tensor | None, second: th.Tensor | None) -> th.Tensor | None:
    """Joins two results of ``find_falls`` for the same demonstrations."""
    if first is None or second is None:
        return second if first is None else first
    edges = first[0]
    return th.stack([edges, first[1].where((first[1] - edges).abs() < (second[1] - edges).abs(), second[1])])


def goal_test(
    stage: Stage, endings: tuple[th.Tensor, th.Tensor], others: tuple[th.Tensor, th.Tensor] | None
) -> GoalTest:
    """The fewest of a stage's terms whose bounds admit the demonstrated endings, and reject steps that did not end.

    A step that did not terminate is surely not at the goal, so no agent's ending has to be labelled.

    Args:
        stage: The last stage.
        endings: The states before and after each demonstration's last step.
        others: The same for steps that did not terminate. None keeps every term, for a gait that ends in its stride.
    """
    low, high = th.tensor(np.quantile(stage.terms(th.stack(endings, 1)), [0.1, 0.9], axis=0), dtype=th.float32)
    slack = high - low + 0.02
    arrays = {"mix": stage.mix, "center": stage.center, "tolerance": stage.tolerance}
    arrays |= {"low": low - slack, "high": high + slack}
    if others is None:
        return GoalTest(arrays)
    admitted, kept = GoalTest(arrays).remoteness(*others) > 1, []
    while admitted.numel() and (rejected := admitted.sum(0)).max() > 0.01 * len(others[0]):
        kept.append(int(rejected.argmax()))
        admitted = admitted[~admitted[:, kept[-1]]]
    return GoalTest({name: values[..., kept] for name, values in arrays.items()})
