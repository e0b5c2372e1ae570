"""The discriminator's logits, loss and update."""

from collections.abc import Callable, Mapping
from typing import Any

import torch as th
from imitation.algorithms.adversarial.common import compute_train_stats
from torch.nn import functional as F

from imitation_oirl.algorithms.buffers import Batch
from imitation_oirl.algorithms.recipe import Recipe
from imitation_oirl.rewards.nets import OptionRewardNet
from sb3_options import batches

_PENALTY_ROWS = 128
_PASSED_STATES_WEIGHT = 0.5


def airl_logits(running: th.Tensor, shaping: th.Tensor, log_probs: th.Tensor) -> th.Tensor:
    """f_w(s, a, s') - log pi_w(a | s), which is high for the expert (the thesis's equation 4.27)."""
    return running + shaping - log_probs


def input_spread(slopes: th.Tensor) -> th.Tensor:
    """|d|_1 - |d|_2, where d holds the root mean square of a reward's slopes (B, size) in each input.

    It prefers a reward that reads few inputs. The first input is free, so it never flattens the reward.
    """
    sensitivities = (slopes.square().mean(0) + 1e-10).sqrt()
    return sensitivities.sum() - sensitivities.norm()


def _input_penalty(net: OptionRewardNet, state: Any, action: th.Tensor) -> th.Tensor:
    """``input_spread`` of g in the vector inputs, at random points between B expert rows and the B agent rows."""
    encoder, size = net.heads.encoder, len(action) // 2
    expert, agent = th.randint(size, (2, min(size, _PENALTY_ROWS)), device=action.device)
    start, end = (encoder(batches.take(state, rows))[0] for rows in (expert, size + agent))
    points = th.lerp(start, end, th.rand(len(expert), 1, device=action.device)).requires_grad_()
    # One option per row, so that all heads together cost one backward pass.
    rewards = net.heads.from_encoded(points[None], action[expert]).running(th.randint_like(expert, net.spec.n_options))
    return input_spread(th.autograd.grad(rewards.sum(), points, create_graph=True)[0][:, : encoder.sizes[0]])


def discriminator_loss(
    net: OptionRewardNet, rows: Batch, from_generator: bool, recipe: Recipe, airl_logit_fn: Callable[..., th.Tensor]
) -> tuple[th.Tensor, th.Tensor, th.Tensor, th.Tensor]:
    """The loss for B expert rows followed by B agent rows.

    Against the generator the logit is ``airl_logit_fn(options, state, action, next_state, done, log_probs)``. Against
    the scout it is the unshaped reward, so shaping cannot take over that reward's work.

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

    current = (~absorbing).nonzero().squeeze(1)
    if from_generator and len(current):
        log_probs = th.as_tensor(rows.log_probs, device=device)
        own = airl_logit_fn(*(batches.take(x, current) for x in (options, *inputs, log_probs)))
        logits = logits.index_put((current,), own)
        extras = extras + F.cross_entropy(parts.gate_logits[0, current], options[current])
    logits = th.where(absorbing, parts.absorbed()[0], logits)

    if recipe.absorbing:
        # States that episodes only passed through are negatives for the ending, or else an unseen
        # ending that resembles the goal would earn as much.
        had_it_ended = F.softplus(parts.shared[0].detach() + parts.ending[0])
        extras = extras + _PASSED_STATES_WEIGHT * (had_it_ended * ~absorbing * (1 - inputs[3])).mean()
    if recipe.input_penalty and net.user_net is None and net.heads.encoder.sizes[0] > 1:
        extras = extras + recipe.input_penalty * _input_penalty(net, *inputs[:2])
    cross_entropy = F.binary_cross_entropy_with_logits(logits, labels)
    return cross_entropy + extras, cross_entropy.detach(), logits.detach(), labels


def train_on_batch(
    loss_fn: Callable[[Batch, bool], tuple[th.Tensor, ...]],
    optimizer: th.optim.Optimizer,
    expert: Batch,
    agent: Batch,
    from_generator: bool,
    n_parts: int,
) -> Mapping[str, float]:
    """One step on a ``discriminator_loss``, with gradients summed over parts. Returns imitation's statistics."""
    optimizer.zero_grad()
    results = []
    for part in range(n_parts):
        index = slice(part, None, n_parts)
        loss, *result = loss_fn(Batch.join([expert.take(index), agent.take(index)]), from_generator)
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
