"""The settings that decide whether a learned reward can train a new policy."""

import dataclasses
import operator
from collections.abc import Mapping
from typing import Any

from imitation_oirl.rewards.layers import ACTIVATIONS
from imitation_oirl.skills.labelled import METHODS

_DELETED = ("past_share", "gradient_penalty", "curvature_penalty")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """How OIRL trains. The defaults aim at a reward that transfers; ``Recipe.thesis()`` is the method as published.

    Attributes:
        reward: What ``reward_test`` is: ``"stages"``, or the discriminator's ``"network"``. It is the network in any
            case with images, ``use_action`` or a ``reward_net``.
        columns: The entries of a vector observation, or the keys of a Dict, that the reward sees. By default, all.
            A target then needs only these to mean the same. The policies always see everything.
        absorbing: Whether terminations lead to absorbing states.
        demo_endings: Whether the demonstrations' terminations are ``"goals"`` or ``"mistakes"``. ``"auto"`` decides
            by their time-outs, and by whether random actions end the same way.
        progress_weight: On a long route, what a step of progress at the expert's pace earns, in levels. 0 turns
            this term off.
        reward_scale: Multiplies the reward, since PPO's critic fits small returns faster. The export of your own
            ``reward_net`` keeps that net's units.
        scout_share: The share of environment steps that go to scouts: learners that start cold, and so find what is
            wrong with the reward. They run only after cloning, since a clone never shows bad behaviour.
        scout_steps: After this many of its own steps a scout gives way to a new one. 0 keeps the first.
        scout_kwargs: Changes to the arguments of a scout's one-option OptionPPO.
        cloning_updates: Gradient steps of cloning that start an untrained OptionPPO. 0 starts cold. Cloning also
            standardises the policy's inputs, without which a clone of a running robot falls over.
        anchor_updates: Further cloning steps per 2,048 steps of a cloned generator, which keep its options
            tied to the demonstrations.
        cloned_step: The share of each round's change to a cloned generator's actor that is kept. A clone's
            actions are so precise that full PPO steps would spoil them.
        learning_rate: The discriminator's, unless ``disc_opt_kwargs`` gives one.
        net_arch: Hidden widths of the discriminator's reward and of its shaping potential. On grids and small images
            they first ask which 3 x 3 patterns occur, and not where, so that they cannot memorise a route.
        activation: ``"relu"`` or ``"tanh"``.
        use_action: Whether the reward sees the action. One that does cannot move to other actions.
        input_penalty: Makes the discriminator's reward read few inputs. One that reads the source's gait fails on
            another body.
        residual_penalty: Keeps the options' rewards near their mean.
        n_snapshots: The network reward is the mean of up to this many snapshots, spread evenly over training. With 1
            it is the last iterate.
        center_reward: Whether the network reward gives an untrained policy 0 on average, where no episode
            terminates. Its constant is arbitrary there, and a new critic would first have to learn it.
        center_log_probs: Whether the policy's log-probability enters the logit less its mean over the rollout.
            Otherwise the reward takes on the policy's entropy as a constant, which favours living or dying.
        labels: How the demonstrations' options are drawn: ``"smoother"``, ``"filter"``, ``"viterbi"`` or
            ``"sample"``. The generator's are sampled, so likeliest paths would give the expert away.
    """

    reward: str = "stages"
    cloning_updates: int = 1500
    anchor_updates: int = 16
    cloned_step: float = 0.25
    scout_share: float = 0.75
    scout_steps: int = 75_000
    scout_kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    learning_rate: float = 3e-3
    input_penalty: float = 0.3
    residual_penalty: float = 1.0
    n_snapshots: int = 16
    center_reward: bool = True
    progress_weight: float = 10.0
    absorbing: bool = True
    demo_endings: str = "auto"
    center_log_probs: bool = True
    labels: str = "smoother"
    use_action: bool = False
    columns: tuple[int, ...] | tuple[str, ...] | None = None
    net_arch: tuple[int, ...] = (64, 64)
    activation: str = "relu"
    reward_scale: float = 0.1

    def __post_init__(self) -> None:
        object.__setattr__(self, "net_arch", tuple(self.net_arch))
        if self.columns is not None:
            given: Any = [self.columns] if isinstance(self.columns, str) else list(self.columns)
            by_key = all(isinstance(column, str) for column in given)
            columns = tuple(given if by_key else map(operator.index, given))
            if not columns or len(set(columns)) < len(columns) or not (by_key or min(columns) >= 0):
                raise ValueError(f"columns must be distinct keys, or distinct indices from 0 up, not {self.columns}.")
            object.__setattr__(self, "columns", columns)
        choices = {"labels": METHODS, "activation": tuple(ACTIVATIONS), "demo_endings": ("auto", "goals", "mistakes")}
        for name, allowed in (choices | {"reward": ("stages", "network")}).items():
            if getattr(self, name) not in allowed:
                raise ValueError(f"{name} must be one of {allowed}, not {getattr(self, name)!r}.")
        if not 0 <= self.scout_share < 1:
            raise ValueError(f"scout_share must be at least 0 and below 1, not {self.scout_share}.")
        for name in (
            "cloning_updates",
            "anchor_updates",
            "scout_steps",
            "input_penalty",
            "residual_penalty",
            "progress_weight",
        ):
            if not getattr(self, name) >= 0:
                raise ValueError(f"{name} must be 0 or more, not {getattr(self, name)}.")
        for name in ("cloned_step", "learning_rate", "n_snapshots", "reward_scale"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be above 0, not {getattr(self, name)}.")

    @classmethod
    def from_stored(cls, fields: Mapping[str, Any]) -> Recipe:
        """The recipe in a trainer's or a run's file.

        A field that the file predates gets the value that it had in effect, and one that has been deleted is dropped.
        """
        before: Any = {"reward": "network", "scout_steps": 0, "center_reward": False, "progress_weight": 0.0}
        return cls(**before | {name: value for name, value in fields.items() if name not in _DELETED})

    @classmethod
    def thesis(cls, grid: bool = False) -> Recipe:
        """Venuto's Algorithm 6 with the discriminator of his MuJoCo tasks, or of his grids."""
        return cls(
            reward="network",
            cloning_updates=0,
            learning_rate=1e-3,
            input_penalty=0.0,
            residual_penalty=0.0,
            n_snapshots=1,
            center_reward=False,
            progress_weight=0.0,
            absorbing=False,
            center_log_probs=False,
            labels="filter",
            net_arch=(150, 150, 150) if grid else (50, 50),
            activation="relu",
            reward_scale=1.0,
        )

    @staticmethod
    def thesis_generator(grid: bool = False) -> dict[str, Any]:
        """OptionPPO's arguments in the thesis (Tables 5.1 and 5.4), for rollouts of 2,048 steps."""
        shared = {"option_update": "ppoc", "deliberation_cost": 0.1, "ent_coef": 0.01}
        return shared | (
            {"learning_rate": 7e-4, "n_epochs": 4, "batch_size": 256} if grid else {"n_epochs": 10, "batch_size": 32}
        )
