"""The conventions of robomimic's HDF5 layout, which Isaac Lab and LIBERO share.

Each ``data/demo_<n>`` is one episode, and ``mask/<name>`` lists some of them. ``dones`` is on wherever the task is
solved, or at the end of every episode, or both, so it does not mark terminations. The reward is 1 where the task is
solved. Isaac Lab has a ``success`` attribute on each episode. LIBERO stores ``obs`` after each action, but ``states``
before it.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from imitation_oirl.demos.reading import Reading
from imitation_oirl.demos.records import Layout
from imitation_oirl.demos.steps import RawRecord


def read_masks(file: Any, reading: Reading) -> dict[str, set[str]]:
    """Returns the names of the episodes in each mask."""
    group = file.get("mask")
    masks = {name: data for name, data in group.items() if hasattr(data, "nbytes")} if hasattr(group, "items") else {}
    reading.reserve(sum(data.nbytes for data in masks.values()), file.filename)
    return {name: set(np.ravel(data[()]).astype("S").astype(str).tolist()) for name, data in masks.items()}


def apply_conventions(steps: RawRecord, attrs: Mapping, file_attrs: Mapping, reading: Reading) -> None:
    """Reads one episode's success, and lets it stand in for ``dones``."""
    arrays = steps.arrays
    if "success" not in reading.names and "success" in attrs and np.asarray(attrs["success"]).dtype.kind in "biuf":
        arrays["success"] = np.asarray(attrs["success"]).ravel()[-1:].reshape(())
    if not str(steps.name).startswith("demo_"):
        return
    if "success" not in arrays and "success" not in reading.names and (solved := _solved(arrays)) is not None:
        arrays["success"] = np.asarray(solved)
    if "success" in arrays and "dones" not in reading.names:
        arrays.pop("dones", None)
    replayed = any(not steps.columns[key][0].startswith("states") for key in steps.obs)
    if replayed and not any(key.startswith("next_obs") for key in arrays) and "bddl_file_name" in file_attrs:
        steps.layout = Layout.OBS_AFTER_ACTION


def _solved(arrays: Mapping[str, np.ndarray]) -> bool | None:
    dones, rews = (arrays.get(field, np.zeros(0)).ravel() for field in ("dones", "rews"))
    if len(dones) and not dones[-1]:
        return False
    if len(dones) > 1 and dones[-2]:
        return True
    return bool(rews[-1] == 1) if len(rews) and rews.min() >= 0 and rews.max() <= 1 else None
