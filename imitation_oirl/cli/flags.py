"""The flags that several commands share. Each flag of a setting adds to the one mapping ``args.settings``."""

import argparse
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any

import docstring_parser

from imitation_oirl.algorithms import Recipe
from imitation_oirl.demos.endings import EARLY_ENDS
from imitation_oirl.runs import RunSettings
from imitation_oirl.runs.config import values, yaml_text
from imitation_oirl.runs.config.settings import Preset, read_settings, recipe_types

type Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]
type Flags = argparse._ActionsContainer


def _explained(read: Callable[[str], Any]) -> Callable[[str], Any]:
    """argparse drops the message of a ValueError."""

    def convert(text: str) -> Any:
        try:
            return read(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return convert


@_explained
def yaml_value(text: str) -> Any:
    """A number, true or false, [a, list], {a: mapping}, or else text."""
    return yaml_text.parse(text, repr(text))


@_explained
def whole_number(text: str) -> int:
    """Such as 300000, 300_000 or 3e5."""
    return values.conformed("the value", yaml_value(text), int)


def split_assignment(text: str) -> tuple[str, str]:
    """The two sides of NAME=VALUE."""
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, value


def _assignment(text: str) -> dict[str, Any]:
    name, value = split_assignment(text)
    return values.nested(name, yaml_value(value))


def _wrapper(text: str) -> Any:
    name, _, keywords = text.partition("=")
    return {name: yaml_value(keywords)} if keywords else name


def _selection(text: str) -> Any:
    return yaml_value(text) if text.startswith("[") else text


class _Setting(argparse.Action):
    """Puts its value at the dotted name in ``const``, or without one merges it at the top."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option_string: Any = None) -> None:
        if self.nargs == "?" and value == self.const:  # The flag alone.
            value = True
        if self.nargs == 0:  # A flag that turns a setting off.
            value = False
        if self.const == "wrappers":
            value = [*namespace.settings.get("wrappers", ()), value]
        namespace.settings = values.merged(
            namespace.settings, values.nested(self.const, value) if self.const else value
        )


def add_setting(flags: Flags, flag: str, name: str, metavar: str, help: str, **kwargs: Any) -> None:
    """Adds a flag that sets the setting with a dotted name."""
    flags.add_argument(
        flag, action=_Setting, const=name, dest="settings", default={}, metavar=metavar, help=help, **kwargs
    )


def add_environment(parser: argparse.ArgumentParser, default: str = "") -> None:
    """--env, --env-kwarg and --wrapper."""
    group = parser.add_argument_group("environment")
    add_setting(group, "--env", "env", "ID", f"a Gymnasium id, or module:id {default}")
    add_setting(group, "--env-kwarg", "env_kwargs", "NAME=VALUE", "for gymnasium.make; repeatable", type=_assignment)
    example = "such as gymnasium.wrappers.TimeLimit='{max_episode_steps: 200}'; repeatable, from the inside out"
    add_setting(group, "--wrapper", "wrappers", "CLASS[=KWARGS]", example, type=_wrapper)


def add_demo_reading(parser: argparse.ArgumentParser) -> None:
    """The keywords of ``load_demos``."""
    group = parser.add_argument_group("reading demonstrations")
    example = "the file's name for a field, such as acts=push or obs='[x, v]'; repeatable"
    add_setting(group, "--name", "demo_kwargs.names", "FIELD=KEY", example, type=_assignment)
    lengths = "rows per episode, one number or '[a, list]', if the file does not mark episodes"
    add_setting(group, "--lengths", "demo_kwargs.lengths", "N", lengths, type=yaml_value)
    limit = "the one that they were recorded under, if it is not the environment's; inf for none"
    add_setting(group, "--time-limit", "demo_kwargs.time_limit", "N", limit, type=float)
    early = "how episodes shorter than the limit ended, if the file does not tell: terminated or cut_off"
    add_setting(group, "--early-ends", "demo_kwargs.early_ends", "HOW", early, choices=EARLY_ENDS)
    after = "each row holds the observation that its action led to; 'false' if it does not"
    add_setting(group, "--obs-after-action", "demo_kwargs.obs_after_action", "BOOL", after, type=yaml_value, nargs="?")
    select = "keep some episodes: successful, failed, a mask's name, a range such as 0:10, or '[a, list]'"
    add_setting(group, "--select", "demo_kwargs.select", "WHICH", select, type=_selection)
    absent = "read a log that has no actions, whatever other fields it has"
    add_setting(group, "--no-actions", "demo_kwargs.require_actions", "", absent, nargs=0)
    add_setting(group, "--encoding", "demo_kwargs.encoding", "NAME", "of text files (default: utf-8)")
    add_setting(group, "--max-bytes", "demo_kwargs.max_bytes", "N", "when unpacked (default: 4 GiB)", type=whole_number)


def add_learning(parser: argparse.ArgumentParser, algo: str, n_options: str, steps: int = RunSettings.steps) -> Flags:
    """The settings of all kinds of run, apart from the seed. Returns their group."""
    group, number = parser.add_argument_group("learning"), {"type": whole_number}
    group.add_argument("--config", type=Path, metavar="FILE.yaml", help="settings, which flags override")
    add_setting(group, "--steps", "steps", "N", f"environment steps (default: {steps:,})", **number)
    add_setting(group, "--algo", "algo", "NAME", algo)
    add_setting(group, "--n-options", "n_options", "K", f"OptionPPO's options (default: {n_options})", **number)
    add_setting(group, "--n-envs", "n_envs", "N", "copies of the environment (default: 16; off-policy, 1)", **number)
    add_setting(group, "--device", "device", "NAME", "cpu, cuda, ... (default: auto)")
    interval = f"steps between checkpoints (default: {RunSettings.checkpoint_interval:,})"
    add_setting(group, "--checkpoint-interval", "checkpoint_interval", "N", interval, **number)
    add_setting(group, "--set", "", "NAME=VALUE", "any setting, such as algo_kwargs.gamma=0.95", type=_assignment)
    return group


def add_one_run(parser: argparse.ArgumentParser, learning: Flags) -> None:
    """Where a single run goes, and its seed."""
    parser.add_argument("--out", type=Path, required=True, metavar="RUN", help="a new or empty folder")
    parser.add_argument("--resume", action="store_true", help="continue the run in --out; more --steps extend it")
    add_json(parser)
    add_seed(learning)


def add_seed(learning: Flags) -> None:
    """--seed."""
    add_setting(learning, "--seed", "seed", "N", "(default: 0)", type=whole_number)


def add_training(parser: argparse.ArgumentParser) -> Flags:
    """The settings of a training run, apart from the seed. Returns the group of those that concern learning."""
    add_setting(parser, "--demos", "demos", "PATH", "npz, CSV, Parquet, HDF5, a folder or a Minari id")
    add_environment(parser)
    add_demo_reading(parser)
    learning = add_learning(parser, "the generator: OptionPPO (default), or a flat one such as PPO or SAC", "4")
    group = parser.add_argument_group("recipe")
    presets = typing.get_args(Preset)
    add_setting(group, "--preset", "preset", "NAME", "default, or thesis for the published method", choices=presets)
    described = {field.arg_name: field.description for field in docstring_parser.parse(Recipe.__doc__ or "").params}
    for name, kind in recipe_types().items():
        text = " ".join((described.get(name) or "").replace("``", "").replace("%", "%%").split())
        default = values.plain(getattr(Recipe(), name))
        several = any(typing.get_origin(choice) is tuple for choice in (kind, *typing.get_args(kind)))
        shape = {"nargs": "+", "type": yaml_value} if several else {"type": yaml_value}
        flag = "--" + name.replace("_", "-")
        add_setting(group, flag, f"recipe.{name}", "X", f"{text} (default: {default})", **shape)
    return learning


def add_workers(parser: Flags, ray: bool = True) -> None:
    """--workers, and --ray."""
    default = "the usable cores" + ", or all that the cluster can take" * ray
    parser.add_argument("--workers", type=int, metavar="N", help=f"jobs at once (default: {default})")
    if ray:
        parser.add_argument(
            "--ray", metavar="ADDRESS", help="a running Ray cluster: HOST:PORT, ray://HOST:PORT or auto"
        )


def add_episodes(parser: argparse.ArgumentParser, n_episodes: str, seed: int) -> None:
    """How a policy's episodes are collected."""
    parser.add_argument("--episodes", type=whole_number, metavar="N", help=f"(default: {n_episodes})")
    parser.add_argument("--stochastic", action="store_true", help="sample actions, in place of the likeliest")
    parser.add_argument("--seed", type=whole_number, default=seed, metavar="N", help="(default: %(default)s)")


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    """--overwrite."""
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")


def add_json(parser: argparse.ArgumentParser) -> None:
    """--json."""
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def add_command(subparsers: Subparsers, name: str, run: Any, help: str, description: str) -> argparse.ArgumentParser:
    """A subcommand that has --quiet and --trust."""
    parser = subparsers.add_parser(name, help=help, description=description)
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress bar")
    modules = "let a run import this module, now and from now on; repeatable"
    parser.add_argument("--trust", action="append", default=[], metavar="MODULE", help=modules)
    parser.set_defaults(run=run)
    return parser


def settings_of(args: argparse.Namespace) -> dict[str, Any]:
    """What --config says, overridden by the flags."""
    return values.merged(read_settings(args.config) if args.config else {}, args.settings)
