"""Callbacks that act between rollouts."""

from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback


class RolloutCallback(BaseCallback):
    """A callback that is called only when training or a rollout starts or ends.

    Override SB3's ``_on_rollout_start``, ``_on_rollout_end``, ``_on_training_start`` or ``_on_training_end``.
    It works with any SB3 algorithm. OptionPPO runs as fast as with no callback, whereas for any other it
    computes each step's values and log-probabilities. ``num_timesteps`` is up to date; ``n_calls`` has no meaning.
    """

    def on_rollout_start(self) -> None:
        self.num_timesteps = self.model.num_timesteps
        super().on_rollout_start()

    def on_rollout_end(self) -> None:
        self.num_timesteps = self.model.num_timesteps
        super().on_rollout_end()

    def _on_step(self) -> bool:
        return True


def watches_steps(callback: BaseCallback) -> bool:
    """Whether a callback, or any in a list of them, has to be called after every step."""
    if type(callback) is CallbackList:
        return any(map(watches_steps, callback.callbacks))
    if type(callback) is ConvertCallback:  # What ``learn`` makes of a function, or of no callback.
        return callback.callback is not None
    return type(callback)._on_step is not RolloutCallback._on_step
