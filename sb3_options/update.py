"""Gradient steps on one rollout, eager or compiled."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch as th
from torch.utils import _pytree as pytree

from sb3_options.buffers import OptionSamples
from sb3_options.compiling import compile_graph
from sb3_options.losses import METRICS, Coefficients, LossForm, option_ppo_loss, share_gradient
from sb3_options.policies import OptionPolicy

_KL = METRICS.index("approx_kl")

GraphCache = dict[Any, Callable[..., Sequence[th.Tensor]] | None]


class Update:
    """Takes gradient steps on minibatches of one rollout.

    Args:
        policy: The policy, with its optimiser.
        samples: The rollout.
        form: Which terms the loss has.
        coefs: Their coefficients.
        max_grad_norm: Gradients are clipped to this norm.
        max_kl: A step whose approximate KL divergence is larger is not taken.
    """

    def __init__(
        self,
        policy: OptionPolicy,
        samples: OptionSamples,
        form: LossForm,
        coefs: Coefficients,
        max_grad_norm: float,
        max_kl: float | None,
    ) -> None:
        self.policy, self.samples, self.form, self.coefs = policy, samples, form, coefs
        self.max_grad_norm, self.max_kl = max_grad_norm, max_kl
        self.params = {name: param for name, param in policy.named_parameters() if param.requires_grad}
        heads = ("action_net.", "value_net.") if policy.use_sde else ("action_net.", "value_net.", "log_std")
        self._per_option = [i for i, name in enumerate(self.params) if policy.n_options > 1 and name.startswith(heads)]
        self._fused_adam = self._direct_fused_adam()
        self.metrics: list[th.Tensor] = []
        """The values of ``METRICS`` for each minibatch so far."""
        self._graph: Callable[..., Sequence[th.Tensor]] | None = None

    @property
    def is_compiled(self) -> bool:
        """Whether ``compile`` has succeeded."""
        return self._graph is not None

    def step(self, index: th.Tensor) -> bool:
        """Trains on the given samples. Returns False if the KL limit stopped the step."""
        params = list(self.params.values())
        if self._graph is not None and len(index) == self._batch_size:
            with th.no_grad():
                metrics, *grads = self._graph(*self._inputs, index)
        else:
            metrics, *grads = self._gradients(self.policy, params, self.samples, self.coefs, self.max_grad_norm, index)
        self.metrics.append(metrics)
        if self.max_kl is not None and metrics[_KL] > self.max_kl:
            return False
        if grads and self._fused_adam:
            self._fused_adam(grads)
        elif grads:
            for param, grad in zip(params, grads, strict=True):
                param.grad = grad
            self.policy.optimizer.step()
        return True

    def _gradients(
        self,
        forward: Callable[..., Any],
        params: list[Any],
        samples: OptionSamples,
        coefs: Coefficients,
        max_norm: float | th.Tensor,
        index: th.Tensor,
    ) -> list[th.Tensor]:
        """The metrics, then each parameter's clipped gradient."""
        batch = samples.take(index)
        heads, q_values = forward(batch.observations)
        loss, metrics = option_ppo_loss(heads, q_values, self.policy.action_dist, batch, self.form, coefs)
        # Fused optimisers walk the memory, so a gradient must be laid out like its parameter.
        grads = [grad.contiguous() for grad in th.autograd.grad(loss, params, materialize_grads=True)]
        for position in self._per_option:
            grads[position] = share_gradient(grads[position], self.policy.n_options, coefs.gradient_sharing)
        norm = th.cat([grad.view(-1) for grad in grads]).norm()
        return [metrics, *th._foreach_mul(grads, (max_norm / (norm + 1e-6)).clamp(max=1.0))]

    def compile(self, index: th.Tensor, cache: GraphCache) -> None:
        """Makes ``step`` one native call for minibatches as large as ``index``.

        Plain Adam is part of that call; any other optimiser takes its own step on the call's gradients.
        """
        state = {
            "params": {name: param.detach() for name, param in self.params.items()},
            "fixed": {
                name: tensor
                for name, tensor in (*self.policy.named_parameters(), *self.policy.named_buffers())
                if name not in self.params
            },
            "samples": tuple(self.samples),
            "coefs": tuple(self.coefs),
            "max_norm": self.coefs.vf_coef.new_tensor(self.max_grad_norm),
            "adam": self._adam_state() if self.max_kl is None else [],
        }
        self._inputs, layout = pytree.tree_flatten(state)
        self._batch_size = len(index)

        def whole_step(*tensors: th.Tensor) -> list[th.Tensor]:
            given = pytree.tree_unflatten(tensors[:-1], layout)
            params = {name: param.detach().requires_grad_() for name, param in given["params"].items()}
            with th.enable_grad():
                metrics, *grads = self._gradients(
                    partial(_call_with, self.policy, params | given["fixed"]),
                    list(params.values()),
                    OptionSamples(*given["samples"]),
                    Coefficients(*given["coefs"]),
                    given["max_norm"],
                    tensors[-1],
                )
            if not given["adam"]:
                return [metrics, *grads]
            _adam_step(list(given["params"].values()), grads, *given["adam"])
            return [metrics]

        inputs = [*self._inputs, index.clone()]
        key = (self.form, repr(self.policy), str(layout), *((x.shape, x.stride(), x.dtype, x.device) for x in inputs))
        if key not in cache:
            cache[key] = compile_graph(whole_step, inputs)
        self._graph = cache[key]

    def _direct_fused_adam(self) -> Callable[[list[th.Tensor]], None] | None:
        """What ``optimizer.step`` ends up calling, without its bookkeeping, which costs more than the step."""
        group, state = self.policy.optimizer.param_groups[0], self._adam_state()
        if not (state and group.get("fused")):
            return None
        (steps, means, squares, _), params = state, [param.detach() for param in self.params.values()]
        settings = {"lr": group["lr"], "beta1": group["betas"][0], "beta2": group["betas"][1], "eps": group["eps"]}

        def step(grads: list[th.Tensor]) -> None:
            th._foreach_add_(steps, 1)
            th._fused_adam_(
                params, grads, means, squares, [], steps, weight_decay=0.0, amsgrad=False, maximize=False, **settings
            )

        return step

    def _adam_state(self) -> list[Any]:
        """The arguments of ``_adam_step`` after the gradients, or none if the optimiser is not plain Adam."""
        optimizer = self.policy.optimizer
        group = optimizer.param_groups[0]
        params = list(self.params.values())
        plain = (
            type(optimizer) is th.optim.Adam
            and len(optimizer.param_groups) == 1
            and {id(param) for param in params} <= {id(param) for param in group["params"]}
            and not any(group.get(extra) for extra in ("weight_decay", "amsgrad", "maximize"))
            and not (optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks)
            and all(
                param in optimizer.state and optimizer.state[param]["step"].device == param.device for param in params
            )
        )
        if not plain:
            return []
        moments = [[optimizer.state[param][name] for param in params] for name in ("step", "exp_avg", "exp_avg_sq")]
        return [*moments, params[0].new_tensor([group["lr"], *(1 - beta for beta in group["betas"]), group["eps"]])]


def _call_with(policy: OptionPolicy, tensors: dict[str, th.Tensor], obs: Any) -> Any:
    """Calls the policy with other tensors in place of its named parameters and buffers."""
    first_names = {id(x): name for name, x in (*policy.named_parameters(), *policy.named_buffers())}
    # PyTorch's own handling of ties swaps a shared extractor's tensors once per alias, and then restores wrong ones.
    slots = {
        name: tensors[first_names[id(x)]]
        for prefix, module in policy.named_modules()
        for name, x in (*module.named_parameters(prefix, False), *module.named_buffers(prefix, False))
    }
    return th.func.functional_call(policy, slots, (obs,), tie_weights=False)


def _adam_step(
    params: list[th.Tensor],
    grads: list[th.Tensor],
    steps: list[th.Tensor],
    means: list[th.Tensor],
    squares: list[th.Tensor],
    settings: th.Tensor,
) -> None:
    """Adam on ``torch.optim.Adam``'s own state, in a form that can be traced."""
    lr, rate1, rate2, eps = settings.unbind()
    for param, grad, step, mean, square in zip(params, grads, steps, means, squares, strict=True):
        step.add_(1)
        mean.add_(rate1 * (grad - mean))
        square.add_(rate2 * (grad * grad - square))
        filled1, filled2 = (-th.expm1(step * th.log1p(-rate)) for rate in (rate1, rate2))
        param.sub_(lr / filled1 * mean / ((square / filled2).sqrt() + eps))
