"""Training a new policy from scratch, which is the only real test of a reward."""

import copy
from typing import Any

from gymnasium import spaces
from imitation.rewards import reward_nets
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from imitation_oirl.rewards.stacks import AnyEnv, as_vec_env, split_stack
from imitation_oirl.rewards.wrapper import with_reward
from imitation_oirl.rl.presets import is_vector, learner_settings, policy_name, reward_settings, scout_settings
from sb3_options import OptionPolicy, OptionPPO


def new_learner(
    env: AnyEnv,
    reward: reward_nets.RewardNet | None,
    seed: int | None = None,
    *,
    start_from: OptionPolicy | None = None,
    **kwargs: Any,
) -> OptionPPO:
    """An untrained flat PPO with the reward's discount, on normalised rewards and vectors.

    Args:
        env: The task.
        reward: What it trains on. None is the environment's own reward.
        seed: Its seed.
        start_from: The source's policy, for policy transfer. The learner then has its options and starts from
            its actor's weights, so its success is no longer the reward's alone.
        **kwargs: Changes to OptionPPO's arguments.
    """
    venv = split_stack(as_vec_env(env))[0]
    kwargs = learner_settings(venv, **reward_settings(reward) | kwargs)
    venv = venv if reward is None else with_reward(venv, reward)
    if start_from is None:
        return cold_learner(venv, True, seed=seed, **kwargs)
    return _warm_learner(venv, start_from, seed=seed, **kwargs)


def _warm_learner(venv: VecEnv, source: OptionPolicy, **kwargs: Any) -> OptionPPO:
    """A ``cold_learner`` with a source's actor and input scaling. Its critic and its exploration start afresh."""
    if not isinstance(source, OptionPolicy):
        raise TypeError(f"start_from takes an OptionPPO's policy, not a {type(source).__name__}.")
    design = source._get_constructor_parameters()
    for name in ("observation_space", "action_space", "lr_schedule", "use_sde", "n_options"):
        del design[name]
    design["critic_activation_fn"] = kwargs["policy_kwargs"].get("critic_activation_fn")
    if not source.use_sde:
        design["log_std_init"] = kwargs["policy_kwargs"].get("log_std_init", 0.0)
    normalizer = source.vec_normalize
    statistics = normalizer is not None and normalizer.norm_obs
    keys = normalizer.norm_obs_keys if normalizer else None
    venv = VecNormalize(venv, norm_obs=statistics, norm_obs_keys=keys, gamma=kwargs.get("gamma", 0.99))
    if normalizer is not None and statistics:
        venv.obs_rms = copy.deepcopy(normalizer.obs_rms)
    given: dict[str, Any] = {"n_options": source.n_options, "use_sde": source.use_sde, "policy_kwargs": design}
    model = OptionPPO(type(source), venv, **kwargs | given)
    weights, fresh = model.policy.state_dict(), ("value_net", "mlp_extractor.value_net", "log_std")
    if {name: x.shape for name, x in source.state_dict().items()} != {name: x.shape for name, x in weights.items()}:
        raise ValueError(
            f"The source's policy maps {source.observation_space} to {source.action_space}. "
            "Its weights do not fit this environment."
        )
    model.policy.load_state_dict(weights | {k: x for k, x in source.state_dict().items() if not k.startswith(fresh)})
    return model


def cold_learner(venv: VecEnv, normalize_rewards: bool, **changes: Any) -> OptionPPO:
    """An untrained learner with ``learner_settings``, on standardised vectors."""
    space, settings = venv.observation_space, learner_settings(venv, **changes)
    keys = [key for key, part in space.items() if is_vector(part)] if isinstance(space, spaces.Dict) else None
    if normalize_rewards:
        gamma, vectors = settings.get("gamma", 0.99), is_vector(space) or bool(keys)
        venv = VecNormalize(venv, norm_obs=vectors, norm_obs_keys=keys or None, gamma=gamma)
    elif is_vector(space):
        venv = VecNormalize(venv, norm_reward=False)
    return OptionPPO(policy_name(space), venv, **settings)


def make_scout(generator: OptionPPO, env: VecEnv, changes: dict[str, Any], normalize_rewards: bool) -> OptionPPO:
    """A ``cold_learner`` with ``scout_settings``."""
    return cold_learner(env, normalize_rewards, **scout_settings(generator, **changes))
