"""Which skill, or which of a policy's options, was in force at each demonstrated step."""

from imitation_oirl.skills.cloning import clone_options
from imitation_oirl.skills.finding import Skills, find_skills, load_skills, with_labels
from imitation_oirl.skills.labelled import LabelledDemos, OptionLabels, infer_options

__all__ = [
    "LabelledDemos",
    "OptionLabels",
    "Skills",
    "clone_options",
    "find_skills",
    "infer_options",
    "load_skills",
    "with_labels",
]
