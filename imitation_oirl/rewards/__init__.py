"""Reward networks, the exported reward, its file, and giving it in another environment."""

from imitation_oirl.rewards.exported import ExportedReward, NetworkReward
from imitation_oirl.rewards.nets import OptionRewardNet
from imitation_oirl.rewards.staged import StagedReward
from imitation_oirl.rewards.storage import load_reward, save_reward
from imitation_oirl.rewards.wrapper import with_reward

__all__ = [
    "ExportedReward",
    "NetworkReward",
    "OptionRewardNet",
    "StagedReward",
    "load_reward",
    "save_reward",
    "with_reward",
]
