"""What differs between the supported versions of Stable-Baselines3 and PyTorch."""

from typing import Any

import torch as th


def load_trusted(path: Any, device: th.device, pickle_module: Any = None) -> Any:
    """``torch.load`` with pickles allowed. SB3 2.2 relies on that default, which PyTorch 2.6 changed."""
    return th.load(path, map_location=device, pickle_module=pickle_module, weights_only=False)
