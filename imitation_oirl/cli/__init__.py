"""The ``oirl`` command."""

import argparse
import contextlib
import os
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import torch as th

from imitation_oirl.cli import (
    adapt,
    bench,
    demo,
    evaluate,
    inspect,
    record,
    repair,
    report,
    segment,
    sweep,
    train,
    transfer,
)
from imitation_oirl.runs import Interrupted, trust

_COMMANDS = (demo, inspect, train, report, evaluate, segment, transfer, repair, adapt, record, sweep, bench)
_EXTRAS = {
    "ray": "ray",
    "imageio_ffmpeg": "video",
    **dict.fromkeys(("h5py", "minari", "pandas", "pyarrow"), "data"),
    **dict.fromkeys(("PIL", "imageio", "jinja2", "matplotlib", "minigrid", "mujoco", "scipy"), "envs"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message.rstrip('.')}. See '{self.prog} --help'.\n")


@contextlib.contextmanager
def _as_a_command() -> Iterator[None]:
    """Makes SIGTERM act as Ctrl-C and warnings take one line, and finds modules in the working folder."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        stack.callback(setattr, warnings, "formatwarning", warnings.formatwarning)
        warnings.formatwarning = _warning_line
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
            stack.callback(sys.path.remove, os.getcwd())
        yield


def _warning_line(message: Any, *_: Any, **__: Any) -> str:
    return "oirl: warning: " + re.sub(r"\x1b\[\d+m|WARN: ", "", str(message)) + "\n"  # Gymnasium colours its own.


def _explain(error: Exception) -> str:
    cause = error if isinstance(error, ImportError) else error.__cause__
    text = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else str(error)
    if isinstance(cause, ModuleNotFoundError) and (extra := _EXTRAS.get((cause.name or "").partition(".")[0])):
        text = f'{text.rstrip(".")}. The "{extra}" extra of sb3-oirl installs it.'
    return " ".join(text.split())


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a subcommand, and returns the exit status."""
    parser = _Parser(prog="oirl", description="Inverse reinforcement learning with options.")
    parser.add_argument("--traceback", action="store_true", help="show where an error came from")
    subparsers: Any = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.add_parser(subparsers)
    args = parser.parse_args(argv)
    # The networks are too small to gain from threads, which slow them many times over on a busy machine.
    th.set_num_threads(1)
    try:
        with _as_a_command():
            for module in getattr(args, "trust", ()):
                trust(module)
            args.run(args)
    except (ValueError, OSError, ImportError, FloatingPointError) as error:
        if args.traceback:
            raise
        print(f"oirl: {_explain(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        # A sweep's scratch run is gone by now.
        if isinstance(stop, Interrupted) and stop.run.path.exists():
            print(f"oirl: {stop} Add --resume to go on.", file=sys.stderr)
        return 130
    return 0
