"""Plain-data descriptions of imitation's own reward nets, so that files need no pickles to hold them."""

from typing import Any

import torch as th
from gymnasium import spaces
from imitation.rewards import reward_nets
from imitation.util import networks
from torch import nn

_INPUT_FLAGS = ("use_state", "use_action", "use_next_state", "use_done")
_NORMS: dict[str, Any] = {kind.__name__: kind for kind in (networks.RunningNorm, networks.EMANorm, nn.BatchNorm1d)}
_ACTIVATIONS = {kind.__name__: kind for kind in (nn.ReLU, nn.Tanh, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Sigmoid)}


def _settings(net: Any) -> dict[str, Any]:
    if type(net) is reward_nets.NormalizedRewardNet:
        return {"base": describe(net.base), "norm": type(net.normalize_output_layer).__name__}
    layers = dict((net.mlp if type(net) is reward_nets.BasicRewardNet else net.cnn).named_children())
    settings: dict[str, Any] = {flag: bool(getattr(net, flag)) for flag in _INPUT_FLAGS}
    settings["activation"] = type(layers["act0"]).__name__ if "act0" in layers else None
    settings["dropout_prob"] = layers["dropout0"].p if "dropout0" in layers else 0.0
    if type(net) is reward_nets.BasicRewardNet:
        settings["hid_sizes"] = [layer.out_features for layer in layers.values() if type(layer) is nn.Linear][:-1]
        settings["norm"] = type(layers["normalize_input"]).__name__ if "normalize_input" in layers else None
        return settings
    settings["hid_channels"] = [layer.out_channels for layer in layers.values() if type(layer) is nn.Conv2d]
    settings |= {name: getattr(layers["conv0"], name) for name in ("kernel_size", "stride", "padding")}
    return settings | {"hwc_format": net.hwc_format}


def describe(net: reward_nets.RewardNet) -> dict[str, Any]:
    """The net's class name, and under ``"settings"`` what ``build`` needs, if it can rebuild the net exactly."""
    description: dict[str, Any] = {"class": type(net).__name__, "settings": None}
    if type(net) in (reward_nets.NormalizedRewardNet, reward_nets.BasicRewardNet, reward_nets.CnnRewardNet):
        try:
            candidate = description | {"settings": _settings(net)}
            if _outline(build(candidate, net.observation_space, net.action_space)) == _outline(net):
                return candidate
        except KeyError, ValueError:
            pass  # It has a layer that is not listed here, so loading will ask for the net.
    return description


def _outline(net: nn.Module) -> tuple[str, list[Any]]:
    return repr(net), [getattr(module, "eps", None) for module in net.modules()]


def build(description: dict[str, Any], observation_space: spaces.Space, action_space: spaces.Space) -> Any:
    """An untrained net of the described kind."""
    if description["settings"] is None:
        raise ValueError(
            f"This reward was trained with a custom {description['class']}, and a reward file holds no code. "
            "Build that net again and pass it as load_reward(path, reward_net=...)."
        )
    settings = dict(description["settings"])
    if description["class"] == "NormalizedRewardNet":
        base = build(settings["base"], observation_space, action_space)
        return reward_nets.NormalizedRewardNet(base, _NORMS[settings["norm"]])
    settings["activation"] = settings["activation"] and _ACTIVATIONS[settings["activation"]]
    with th.random.fork_rng(devices=[]):
        if description["class"] == "CnnRewardNet":
            settings = {name: tuple(x) if isinstance(x, list) else x for name, x in settings.items()}
            return reward_nets.CnnRewardNet(observation_space, action_space, **settings)
        norm = settings.pop("norm")
        return reward_nets.BasicRewardNet(
            observation_space, action_space, normalize_input_layer=norm and _NORMS[norm], **settings
        )
