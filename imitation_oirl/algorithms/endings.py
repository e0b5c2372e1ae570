"""Whether the demonstrations' terminations are goals or mistakes."""

from collections.abc import Callable

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from imitation_oirl.rewards.steps import Steps
from imitation_oirl.rewards.wrapper import LearnedRewardEnv
from imitation_oirl.skills import LabelledDemos

_MOST_STEPS, _ENOUGH_EPISODES = 4096, 40
_RARELY, _OFTEN = 0.1, 0.3


def time_outs_show_mistakes(demos: LabelledDemos, gamma: float) -> bool:
    """Whether the expert seems to be putting terminations off.

    That is so if most episodes run to the time limit. It is also so if some do, and the others end late: past half of
    the limit, and too late for the discount to leave 5% of any prize.
    """
    limit, ended = demos.lengths.max(), demos.lengths[demos.terminal]
    n_survived = (~demos.terminal & (demos.lengths == limit)).sum() if limit > 1 else 0
    if n_survived == 0 or n_survived > len(ended):
        return bool(n_survived)
    return bool(ended.mean() > limit / 2 and gamma ** ended.mean() < 0.05)


def chance_shows_mistakes(
    demos: LabelledDemos, venv: VecEnv, ends_alike: Callable[[Steps], np.ndarray], seed: int
) -> bool:
    """Whether random actions often reach the demonstrated ending, and in half of the time. Then it is no goal.

    Args:
        demos: Some of them terminate.
        venv: Takes at most 4,096 steps, which no learner sees.
        ends_alike: Says of steps that terminated whether they did so as the demonstrations do.
        seed: For the actions.

    Raises:
        ValueError: If that happens neither rarely nor often.
    """
    soon, endings = int(np.median(demos.lengths[demos.terminal]) // 2), []

    def note_endings(steps: Steps, _: object) -> np.ndarray:
        endings.append(steps.take(steps.terminated & running))
        return np.zeros(venv.num_envs, np.float32)

    env, actions, n_episodes, n_steps = LearnedRewardEnv(venv, note_endings), venv.action_space, 0, 0
    actions.seed(seed)
    while soon and n_episodes < _ENOUGH_EPISODES and n_steps < _MOST_STEPS:
        env.reset()
        running, n_episodes = np.ones(venv.num_envs, bool), n_episodes + venv.num_envs
        for _ in range(soon):
            running = running & ~env.step(np.array([actions.sample() for _ in running]))[2]
            n_steps += venv.num_envs
            if not running.any() or n_steps >= _MOST_STEPS:
                break
    ended = [steps for steps in endings if len(steps.acts)]
    share = ends_alike(Steps.join(ended)).sum() / n_episodes if ended else 0.0
    if _RARELY < share < _OFTEN:
        raise ValueError(
            f"The demonstrations' terminations could be goals or mistakes: random actions end the same way in "
            f"{share:.0%} of their episodes, and twice as soon. Set demo_endings (--demo-endings) to 'goals' or "
            "'mistakes'."
        )
    return bool(share >= _OFTEN)
