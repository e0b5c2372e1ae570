"""Which option was in force at each demonstrated step."""

from imitation_oirl.skills.cloning import clone_options
from imitation_oirl.skills.labelled import LabelledDemos, OptionLabels, infer_options

__all__ = ["LabelledDemos", "OptionLabels", "clone_options", "infer_options"]
