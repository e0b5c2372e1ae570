"""RLDS and Dreamer, in any container.

Both give every observation a row, the final one too, and flag rows with ``is_first``, ``is_last`` and ``is_terminal``.
In RLDS the last row's action and reward mean nothing. In Dreamer's episode files the first row's mean nothing, and each
other row holds the action that led to it. ``is_terminal`` is true only for a termination.
"""

import numpy as np

from imitation_oirl.demos.names import plain_name
from imitation_oirl.demos.records import Layout
from imitation_oirl.demos.steps import RawRecord

_FLAGS = {"starts": "is_first", "dones": "is_last", "terminated": "is_terminal"}


def apply_conventions(steps: RawRecord) -> RawRecord:
    """Marks rows that have two of the three flags, and no other final observation, as being in this layout."""
    arrays = steps.arrays
    found = [field for field, name in _FLAGS.items() if field in arrays and plain_name(steps.label(field)) == name]
    rows = {array.shape[:1] for array in (*steps.obs.values(), arrays["acts"])}
    if len(found) > 1 and len(rows) == 1 and not any(field.startswith("next_obs") for field in arrays):
        steps.layout = Layout.STATES
        if "terminated" in found and "dones" not in arrays:
            arrays.setdefault("truncated", np.zeros(arrays["terminated"].shape, bool))
    return steps
