"""What a run is told to do. A field has the same name in Python, in YAML and, with hyphens, as a flag."""

import dataclasses
import inspect
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic

from imitation_oirl.algorithms import Recipe
from imitation_oirl.algorithms.adapting import adapter
from imitation_oirl.algorithms.trainer import DEFAULT_TIMESTEPS
from imitation_oirl.demos import load_demos
from imitation_oirl.runs.config import values, yaml_text
from imitation_oirl.runs.config.values import Count
from imitation_oirl.runs.store import files, imports
from imitation_oirl.runs.store.files import naming_damage

Preset = Literal["default", "thesis"]
Seed = Annotated[int, pydantic.Field(ge=0, le=2**31 - 1)]
_DEMO_KEYWORDS = [name for name, x in inspect.signature(load_demos).parameters.items() if x.kind is x.KEYWORD_ONLY]


def recipe_types() -> dict[str, Any]:
    """The type of each of ``Recipe``'s fields."""
    hints = typing.get_type_hints(Recipe)
    return {field.name: hints[field.name] for field in dataclasses.fields(Recipe)}


def check_demo_kwargs(demo_kwargs: Mapping[str, Any]) -> None:
    """Refuses keywords that ``load_demos`` does not have."""
    values.check_names(demo_kwargs, _DEMO_KEYWORDS, "keyword in demo_kwargs:")


@dataclasses.dataclass(frozen=True)
class Checked:
    """A dataclass whose fields are converted to their annotated types, or refused."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = values.conformed(field.name, values.plain(getattr(self, field.name)), field.type)
            object.__setattr__(self, field.name, value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvSettings(Checked):
    """An environment.

    Attributes:
        env: A Gymnasium id, or ``module:id`` to import the module that registers it.
        env_kwargs: For ``gymnasium.make``, such as ``max_episode_steps``.
        wrappers: From the inside out. Each is a class's full name, or a mapping from that to its keywords.
    """

    env: str
    env_kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    wrappers: list[str | dict[str, Any]] = dataclasses.field(default_factory=list)

    @classmethod
    def names(cls) -> list[str]:
        """The settings' names. Dotted ones are nested, and are there to be suggested."""
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Checks names and types, and fills in the defaults."""
        values.check_names(given, cls.names(), "setting")
        if given.get("env") is None:
            raise ValueError("No environment was given. Pass its Gymnasium id as env (--env).")
        return cls(**given)

    def as_dict(self) -> dict[str, Any]:
        """The settings as their YAML file holds them."""
        return values.plain(dataclasses.asdict(self))

    def elsewhere(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """This environment's settings with ``changes``. Another ``env`` keeps the wrappers, but not ``env_kwargs``."""
        same = changes.get("env", self.env) == self.env
        inherited = {"env": self.env, "env_kwargs": self.env_kwargs if same else {}, "wrappers": self.wrappers}
        return values.merged(inherited, changes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings(EnvSettings):
    """What all kinds of run have.

    Attributes:
        steps: Environment steps in all.
        seed: For everything that is random.
        n_envs: Copies of the environment. By default 16, or 1 for an off-policy learner.
        algo: The learner: ``OptionPPO``, a class of SB3 or sb3-contrib by its name, or ``module:Class``.
        n_options: OptionPPO's K. By default 4 in training, 1 in transfer, and the source's in adapting.
        algo_kwargs: Changes to the learner's arguments. Names that end in ``_fn`` or ``_class`` are imported.
        device: PyTorch's.
        checkpoint_interval: Environment steps between checkpoints.
    """

    steps: Count = DEFAULT_TIMESTEPS
    seed: Seed = 0
    n_envs: Count | None = None
    algo: str = "OptionPPO"
    n_options: Count | None = None
    algo_kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    device: str = "auto"
    checkpoint_interval: Count = 50_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainSettings(RunSettings):
    """A run that learns options and a reward.

    Attributes:
        demos: Where the demonstrations came from, if that was a file. The run keeps its own copy.
        demo_kwargs: The keywords of ``load_demos``, such as ``names`` and ``time_limit``.
        preset: ``"default"``, or ``"thesis"`` for the method as published.
        recipe: Changes to the preset's ``Recipe``. A run's own settings list all of its fields.
        trainer_kwargs: Further arguments of ``OIRL``, such as ``demo_batch_size``.
    """

    demos: str | None = None
    demo_kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    preset: Preset = "default"
    recipe: dict[str, Any] = dataclasses.field(default_factory=dict)
    trainer_kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def names(cls) -> list[str]:
        return [*super().names(), *(f"recipe.{name}" for name in recipe_types())]

    def __post_init__(self) -> None:
        super().__post_init__()
        check_demo_kwargs(self.demo_kwargs)
        types = recipe_types()
        values.check_names(self.recipe, types, "recipe setting")
        recipe = {name: values.conformed(name, value, types[name]) for name, value in self.recipe.items()}
        object.__setattr__(self, "recipe", recipe)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransferSettings(RunSettings):
    """A run that trains a new policy on another run's reward.

    Attributes:
        source: That run's folder. This run keeps its own copy of the reward and the demonstrations.
        from_policy: Whether the learner starts from the source's policy. That is policy transfer, and so
            no test of the reward alone.
    """

    source: str | None = None
    from_policy: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdaptSettings(RunSettings):
    """A run that carries another run's skills to a changed task.

    Attributes:
        steps: The most environment steps.
        source: That run's folder. This run keeps its own copy of the reward and the demonstrations.
    """

    steps: Count = adapter.DEFAULT_TIMESTEPS
    source: str | None = None


def read_settings(path: values.PathLike) -> dict[str, Any]:
    """What a YAML file says. The recipe in a run's own settings may be that of an earlier release."""
    content, file = yaml_text.read(path), Path(path)
    stored = file.name == files.SETTINGS and file.with_name(files.STATUS).exists()
    if stored and isinstance(content.get("recipe"), dict):
        with naming_damage(file):
            content["recipe"] = values.plain(dataclasses.asdict(Recipe.from_stored(content["recipe"])))
    return content


def trust_modules_in(given: Mapping[str, Any]) -> None:
    """Records that the user has named the modules in these settings, so that the run may name them too."""
    wrappers = values.conformed("wrappers", given.get("wrappers", []), list[str | dict[str, Any]])
    names = [name for entry in wrappers for name in ([entry] if isinstance(entry, str) else entry)]
    names += [name for _, name in imports.named_in(given)] + [str(given.get("algo", ""))]
    for module in {str(given.get("env", "")).rpartition(":")[0], *map(imports.module_of, names)}:
        if module and not imports.is_library(module):
            imports.trust(module)


def given_settings(config: values.PathLike | Mapping[str, Any] | None, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """What a YAML file or a mapping says, overridden by the keywords that are not None."""
    base = config if isinstance(config, Mapping) else {} if config is None else read_settings(config)
    given = {name: dataclasses.asdict(x) if isinstance(x, Recipe) else x for name, x in keywords.items()}
    return values.merged(values.plain(base), values.plain({name: x for name, x in given.items() if x is not None}))
