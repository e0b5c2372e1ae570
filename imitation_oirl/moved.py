"""Names that released docs or stored pickles know by an earlier path, and where they are now."""

import pkgutil
import sys
import types
from typing import Any

MOVED = {
    "imitation_oirl.algorithms.batched_pay": {"BatchPaidPPO": "sb3_options:OptionPPO"},
    "imitation_oirl.envs.planner": {"planner_demos": "imitation_oirl.envs.experts:expert_demos"},
    "imitation_oirl.algorithms.retraining": {
        "new_learner": "imitation_oirl.rl.learner:new_learner",
        "cautious_settings": "imitation_oirl.rl.presets:cautious_settings",
        "_decaying_rate": "imitation_oirl.rl.presets:_falling_rate",
        "_late_decaying_rate": "imitation_oirl.rl.presets:_late_falling_rate",
        "_cautious_rate": "imitation_oirl.rl.presets:_cautious_rate",
        "_fading_entropy": "imitation_oirl.rl.presets:_fading_entropy",
    },
}


class _MovedModule(types.ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in MOVED[self.__name__]:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return pkgutil.resolve_name(MOVED[self.__name__][name])


def register() -> None:
    """Makes the earlier paths importable."""
    for path in MOVED:
        parent, _, name = path.rpartition(".")
        sys.modules[path] = vars(sys.modules[parent])[name] = _MovedModule(path)
