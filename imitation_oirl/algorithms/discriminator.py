"""The discriminator's logits, loss and update."""

from collections.abc import Callable, Mapping
from typing import Any

import torch as th
from imitation.algorithms.adversarial.common import compute_train_stats
from imitation.util import networks
from torch.nn import functional as F

from imitation_oirl.algorithms.buffers import Rows
from imitation_oirl.algorithms.recipe import Recipe
from imitation_oirl.rewards.nets import OptionRewardNet
from sb3_options import batches

_PENALTY_ROWS = 128
_EXTRAPOLATION = 1.0
_PASSED_STATES_WEIGHT = 0.5


def airl_logits(running: th.Tensor, shaping: th.Tensor, log_probs: th.Tensor) -> th.Tensor:
    """f_w(s, a, s') - log pi_w(a | s), which is high for the expert (the thesis's equation 4.27)."""
    return running + shaping - log_probs


def input_gradients(output: th.Tensor, inputs: list[th.Tensor]) -> th.Tensor:
    """Each row's gradient with respect to its own inputs, flat and side by side: (B, size)."""
    grads = th.autograd.grad(output.sum(), inputs, create_graph=True, materialize_grads=True)
    return th.cat([grad.flatten(1) for grad in grads], 1)


def simplicity_penalty(slopes: th.Tensor, recipe: Recipe) -> th.Tensor:
    """Prefers a reward that reads few inputs and is straight in them, given its gradients (B, size)."""
    sensitivities = (slopes.square().mean(0) + 1e-10).sqrt()
    # The L1 norm less the L2 norm: the first input is free, so this never flattens the reward.
    spread = sensitivities.sum() - sensitivities.norm()
    return recipe.input_penalty * spread + recipe.curvature_penalty * (slopes - slopes.mean(0)).square().mean(0).sum()


def _gradient_penalty(
    net: OptionRewardNet, rows: tuple[Any, ...], expert: th.Tensor, agent: th.Tensor, recipe: Recipe
) -> th.Tensor:
    """The squared input gradients of g and h on random points between expert rows and agent rows."""
    encoder = net.heads.encoder
    # For vectors the points also reach past the expert, where a better body will take the reward.
    reach = _EXTRAPOLATION if recipe.curvature_penalty and not encoder.picture_shapes else 0.0
    mix = th.empty(len(expert), device=expert.device).uniform_(-reach, 1)

    def between(start: th.Tensor, end: th.Tensor) -> th.Tensor:
        return th.lerp(start, end, mix.view(-1, *[1] * (start.ndim - 1))).requires_grad_()

    state, action = rows[:2]
    points = between(encoder(batches.take(state, expert))[0], encoder(batches.take(state, agent))[0])
    between_actions = between(action[expert], action[agent])
    parts = net.heads.from_encoded(points[None], between_actions)
    # One option per row, so that all heads together cost one backward pass.
    slopes = input_gradients(parts.running(th.randint_like(expert, net.spec.n_options)), [points])
    if net.user_net is None:
        others = input_gradients(net.potential(points[None]), [points])
    else:
        now, following = (between(x[expert], x[agent]) for x in (state, rows[2]))
        with networks.evaluating(net.user_net):
            shaped = net.user_net(now, between_actions, following, th.zeros_like(mix))
        others = input_gradients(shaped, [now, following]) * state.std(0).flatten().repeat(2)
    smoothness = (slopes.square().sum() + others.square().sum()) / len(mix)
    return recipe.gradient_penalty * smoothness + simplicity_penalty(slopes[:, : encoder.sizes[0]], recipe)


def discriminator_loss(
    net: OptionRewardNet, rows: Rows, n_current: int, recipe: Recipe
) -> tuple[th.Tensor, th.Tensor, th.Tensor, th.Tensor]:
    """The loss for B expert rows followed by B agent rows.

    The first ``n_current`` rows of each class set the expert against the current generator, with AIRL's
    logit for each row's own option. The others set it against other policies, whose action probabilities
    are unknown. Their logit is the exported reward itself, so shaping cannot take over g's work.

    Returns:
        The whole loss, its cross-entropy, the logits (2B,) and the labels (2B,).
    """
    inputs = net.preprocess(*rows.steps)
    device, size = net.device, len(rows.options) // 2
    options, absorbing = th.as_tensor(rows.options, device=device), th.as_tensor(rows.absorbing, device=device)
    labels = (th.arange(2 * size, device=device) < size).float()
    parts = net.parts(*inputs)
    logits = parts.running()[0]
    extras = recipe.residual_penalty * parts.residuals.square().mean()

    current = ((th.arange(2 * size, device=device) % size < n_current) & ~absorbing).nonzero().squeeze(1)
    if len(current):
        own, log_probs = parts.rows(current), th.as_tensor(rows.log_probs, device=device)[current]
        shaping = net.shaping(*(batches.take(x, current) for x in inputs))
        logits = logits.index_put((current,), airl_logits(own.running(options[current])[0], shaping, log_probs))
        extras = extras + F.cross_entropy(own.gate_logits[0], options[current])
    logits = th.where(absorbing, parts.absorbed()[0], logits)

    if recipe.absorbing:
        # States that episodes only passed through are negatives for the ending, or else an unseen
        # ending that resembles the goal would pay like it.
        had_it_ended = F.softplus(parts.shared[0].detach() + parts.ending[0])
        extras = extras + _PASSED_STATES_WEIGHT * (had_it_ended * ~absorbing * (1 - inputs[3])).mean()
    if recipe.gradient_penalty or recipe.input_penalty or recipe.curvature_penalty:
        expert, agent = th.randint(size, (2, min(size, _PENALTY_ROWS)), device=device)
        extras = extras + _gradient_penalty(net, inputs, expert, size + agent, recipe)
    cross_entropy = F.binary_cross_entropy_with_logits(logits, labels)
    return cross_entropy + extras, cross_entropy.detach(), logits.detach(), labels


def train_on_batch(
    loss_fn: Callable[[Rows, int], tuple[th.Tensor, ...]],
    optimizer: th.optim.Optimizer,
    expert: Rows,
    agent: Rows,
    n_current: int,
    n_parts: int,
) -> Mapping[str, float]:
    """One step on a ``discriminator_loss``, with gradients summed over parts. Returns imitation's statistics."""
    optimizer.zero_grad()
    results = []
    for part in range(n_parts):
        index = slice(part, None, n_parts)
        loss, *result = loss_fn(Rows.join([expert.take(index), agent.take(index)]), len(range(n_current)[index]))
        if not loss.isfinite():
            raise FloatingPointError(
                "The discriminator's loss is not finite. "
                "Look for NaN or huge values in the observations, or lower its learning rate."
            )
        (loss / n_parts).backward()
        results.append(result)
    optimizer.step()
    losses, logits, labels = zip(*results, strict=True)
    return compute_train_stats(th.cat(logits), th.cat(labels), th.stack(losses))
