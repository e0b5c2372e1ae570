"""Options (temporally extended skills) for Stable-Baselines3."""

from sb3_options.callbacks import RolloutCallback
from sb3_options.layers import GridCNN
from sb3_options.onnx_export import export_onnx
from sb3_options.option_ppo import OptionPPO
from sb3_options.policies import CnnPolicy, MlpPolicy, MultiInputPolicy, OptionPolicy

__all__ = [
    "CnnPolicy",
    "GridCNN",
    "MlpPolicy",
    "MultiInputPolicy",
    "OptionPPO",
    "OptionPolicy",
    "RolloutCallback",
    "export_onnx",
]
