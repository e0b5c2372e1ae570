"""Rendering MuJoCo where there is no display."""

import os
import sys
from ctypes.util import find_library


def mujoco_lacks_a_display() -> bool:
    """Whether rendering would abort the process for want of one."""
    return sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL")))


def headless_variables() -> dict[str, str]:
    """The environment variables that let it render all the same, if an off-screen library is installed."""
    libraries = ("OSMesa", "EGL") if mujoco_lacks_a_display() else ()
    return next(({"MUJOCO_GL": name.lower()} for name in libraries if find_library(name)), {})
