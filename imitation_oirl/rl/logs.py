"""The loggers of the trainer and of new learners."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from imitation.util.logger import HierarchicalLogger
from stable_baselines3.common import logger as sb3_logger
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import get_latest_run_id, safe_mean

from imitation_oirl.rewards.wrapper import LearnedRewardEnv
from sb3_options import RolloutCallback
from sb3_options.deferral import find_deferrable

LEARNED_REWARD = "rollout/learned_reward"
_LOG_INTERVAL = 1000


def make_logger(
    generator: BaseAlgorithm, custom: HierarchicalLogger | None, summary_dir: Path | None
) -> HierarchicalLogger:
    """``custom``, or a logger that writes only where the generator was told to; with TensorBoard where asked for."""
    logger = custom
    if logger is None:
        outputs: list[sb3_logger.KVWriter] = []
        if generator._custom_logger:
            outputs = list(getattr(generator.logger, "default_logger", generator.logger).output_formats)
        elif generator.verbose >= 1:
            outputs = [sb3_logger.HumanOutputFormat(sys.stdout, max_length=60)]
        logger = HierarchicalLogger(sb3_logger.Logger(None, outputs), [])
        # Otherwise imitation makes a folder for each of these, and fails for want of a parent.
        logger._cached_loggers.update({name: sb3_logger.Logger(None, []) for name in ("gen", "disc", "scout")})
    folders = [] if summary_dir is None else [os.fspath(summary_dir)]
    if generator.tensorboard_log is not None:
        run = get_latest_run_id(generator.tensorboard_log, "OIRL") + 1
        folders.append(os.path.join(generator.tensorboard_log, f"OIRL_{run}"))
    logger.default_logger.output_formats += map(sb3_logger.TensorBoardOutputFormat, folders)
    return logger


def record_episodes(algo: BaseAlgorithm) -> None:
    """Logs the environment's own returns over the learner's latest episodes, where a ``Monitor`` reports them."""
    if algo.ep_info_buffer:
        algo.logger.record("rollout/ep_rew_mean", safe_mean([episode["r"] for episode in algo.ep_info_buffer]))
        algo.logger.record("rollout/ep_len_mean", safe_mean([episode["l"] for episode in algo.ep_info_buffer]))
    if algo.ep_success_buffer:
        algo.logger.record("rollout/success_rate", safe_mean(algo.ep_success_buffer))
    algo.logger.record("time/total_timesteps", algo.num_timesteps, exclude="tensorboard")


class EpisodeLog(RolloutCallback):
    """Dumps a learner's log between rollouts, at most every 1,000 steps, and calls ``then`` before each rollout."""

    def __init__(self, then: Callable[[], None] | None = None) -> None:
        super().__init__()
        self._then = then

    def _on_training_start(self) -> None:
        self._logged_at = self.model.num_timesteps

    def _dump(self, interval: int) -> None:
        if self.model.num_timesteps - self._logged_at >= interval:
            self._logged_at = self.model.num_timesteps
            record_episodes(self.model)
            source = find_deferrable(self.training_env)
            if isinstance(source, LearnedRewardEnv) and (mean := source.take_mean_reward()) is not None:
                self.model.logger.record(LEARNED_REWARD, mean)
            self.model.logger.dump(self._logged_at)

    def _on_rollout_start(self) -> None:
        self._dump(_LOG_INTERVAL)
        if self._then:
            self._then()

    def _on_training_end(self) -> None:
        self._dump(1)
