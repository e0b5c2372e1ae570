"""Snapshots of the reward, whose mean is exported."""

import copy
from typing import Any

import torch as th

from imitation_oirl.rewards import NetworkReward, OptionRewardNet


class RewardAverage:
    """Keeps up to ``limit`` snapshots, evenly spaced over a run of any length.

    The last iterate only separates the expert from the latest policy, and says little about the bad
    behaviour that a new policy starts with. The mean over training covers both.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.snapshots: list[dict[str, Any]] = []
        self.stride = 1
        self.n_rounds = 0

    @staticmethod
    def _snapshot(net: OptionRewardNet) -> dict[str, Any]:
        return copy.deepcopy({"heads": net.heads.state_dict(), "user": [x.state_dict() for x in net.user_nets]})

    def update(self, net: OptionRewardNet) -> None:
        """Counts a round, and keeps its starting reward if that is due. ``export`` adds the latest one."""
        if self.n_rounds and self.n_rounds % self.stride == 0:
            self.snapshots.append(self._snapshot(net))
            if len(self.snapshots) >= self.limit:
                self.snapshots, self.stride = self.snapshots[1::2], 2 * self.stride
        self.n_rounds += 1

    def export(self, net: OptionRewardNet, scale: float, source_terminates: bool) -> NetworkReward:
        """The mean of the snapshots and the net as it is now."""
        snapshots = [*self.snapshots, self._snapshot(net)]
        weights = {name: th.cat([x["heads"][name].cpu() for x in snapshots]) for name in snapshots[0]["heads"]}
        user_nets = []
        for snapshot in snapshots:
            for template, state in zip(net.user_nets, snapshot["user"], strict=True):
                user_nets.append(copy.deepcopy(template))
                user_nets[-1].load_state_dict(state)
        spaces = (net.observation_space, net.action_space)
        progress = copy.deepcopy(net.heads.progress)
        return NetworkReward(*spaces, net.spec, weights, user_nets, scale, source_terminates, progress).to(net.device)
