"""Reading, checking and saving demonstrations."""

from imitation_oirl.demos.extras import SourceKeys, column_names, label_names, reading_notes, source_keys
from imitation_oirl.demos.load import load_demos
from imitation_oirl.demos.records import has_final_obs, known_options, with_known_options
from imitation_oirl.demos.save import save_demos

__all__ = [
    "SourceKeys",
    "column_names",
    "has_final_obs",
    "known_options",
    "label_names",
    "load_demos",
    "reading_notes",
    "save_demos",
    "source_keys",
    "with_known_options",
]
