"""Policies made of options."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import (
    BaseFeaturesExtractor,
    CombinedExtractor,
    NatureCNN,
)
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import get_device

from sb3_options import compat
from sb3_options.acting import actor_for
from sb3_options.layers import GridCNN, is_symbolic_grid
from sb3_options.networks import OptionNetwork
from sb3_options.option_math import NO_OPTION

_NATURE_CNN_MIN_SIZE = 36


class OptionPolicy(OptionNetwork):
    """K intra-option policies, their terminations, a policy over options and a critic Q(s, w).

    It takes the arguments of SB3's ``ActorCriticPolicy``, and with one option it has the same weights.
    All actor heads sit on the ``pi`` layers and Q on the ``vf`` layers. It is no ``ActorCriticPolicy``,
    because other libraries take any of those to be flat.

    Args:
        n_options: K.
        termination_init: Each option's chance of ending per step, before training.
    """

    def _get_constructor_parameters(self) -> dict[str, Any]:
        names = (
            "net_arch activation_fn critic_activation_fn ortho_init use_sde log_std_init full_std use_expln "
            "squash_output "
            "features_extractor_class features_extractor_kwargs share_features_extractor optimizer_class "
            "optimizer_kwargs n_options termination_init"
        )
        own = {name: getattr(self, name) for name in names.split()}
        return {**super()._get_constructor_parameters(), **own, "lr_schedule": self._dummy_schedule}

    @classmethod
    def load(cls, path: str, device: th.device | str = "auto") -> OptionPolicy:
        """Opens what ``save`` wrote. The file is a pickle, so only for trusted sources."""
        saved = compat.load_trusted(path, get_device(device))
        policy = cls(**saved["data"])
        policy.load_state_dict(saved["state_dict"])
        return policy.to(get_device(device))

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        raise NotImplementedError("An option policy has a state: call predict.")

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """Acts on one observation or a batch.

        Args:
            observation: As the environment gives it.
            state: What the last call returned. None starts afresh, whatever ``episode_start`` says.
            episode_start: Which environments have just been reset.
            deterministic: Take the likeliest actions, and end options at their median duration.

        Returns:
            The actions, and the state ``(option, survival)`` with one entry per environment.
        """
        if self.training:
            self.set_training_mode(False)
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError(
                "predict got a tuple. You are probably mixing Gym API with SB3 VecEnv API: "
                "Gymnasium's reset returns (obs, info), so pass obs alone."
            )
        actor = actor_for(self)
        obs, vectorized = actor.as_batch(self, observation)
        outputs = actor.outputs(self, obs)
        if state is None:
            prev_option, survival = np.full(len(outputs[0]), NO_OPTION), np.ones(len(outputs[0]))
        else:
            prev_option, survival = state
            if episode_start is not None:
                prev_option = np.where(episode_start, NO_OPTION, prev_option)
        if deterministic:
            actions, option, survival = actor.likeliest(outputs, prev_option, survival)
        else:
            actions, option = actor.sample(outputs, prev_option)
        actions = self.action_dist.to_env(actions)
        return actions if vectorized else actions.squeeze(0), (option, survival)


class OptionCnnPolicy(OptionPolicy):
    """For images (SB3's ``NatureCNN``), and for grids and small images (``GridCNN``)."""

    @staticmethod
    def _default_extractor(observation_space: spaces.Space) -> type[BaseFeaturesExtractor]:
        small = min((observation_space.shape or ())[1:], default=0) < _NATURE_CNN_MIN_SIZE
        return GridCNN if small or is_symbolic_grid(observation_space) else NatureCNN


class OptionMultiInputPolicy(OptionPolicy):
    """For Dict observations."""

    @staticmethod
    def _default_extractor(observation_space: spaces.Space) -> type[BaseFeaturesExtractor]:
        return CombinedExtractor


MlpPolicy = OptionPolicy
CnnPolicy = OptionCnnPolicy
MultiInputPolicy = OptionMultiInputPolicy
