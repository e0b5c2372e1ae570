import shutil

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from toy_tasks import Noise, small_generator

from sb3_options import OptionPPO, update

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")


class Normalized(FlattenExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space)
        self.flatten = th.nn.BatchNorm1d(self.features_dim)


CUSTOM = {"features_extractor_class": Normalized, "optimizer_class": th.optim.RMSprop, "net_arch": [8]}


def trained(**kwargs):
    schedules = {"learning_rate": lambda left: 1e-3 * (left + 0.1), "clip_range": lambda left: 0.02 + 0.1 * left}
    venv = make_vec_env(Noise, 2, seed=0)
    return small_generator(venv, n_steps=20, n_epochs=3, device="cpu", **schedules, **kwargs).learn(160)


@needs_compiler
@pytest.mark.filterwarnings("ignore:You have specified a mini-batch")
@pytest.mark.parametrize("policy_kwargs", [{}, CUSTOM])
def test_compiled_and_eager_give_the_same_numbers(policy_kwargs):
    settings = (th.get_num_threads(), th.is_grad_enabled(), th.get_default_dtype())
    eager, compiled = (trained(compile=flag, policy_kwargs=policy_kwargs) for flag in (False, True))
    assert [graph is not None for graph in compiled._graphs.values()] == [True]
    assert settings == (th.get_num_threads(), th.is_grad_enabled(), th.get_default_dtype())
    th.testing.assert_close(compiled.policy.state_dict(), eager.policy.state_dict(), atol=2e-4, rtol=1e-3)
    states = [model.policy.optimizer.state_dict()["state"] for model in (compiled, eager)]
    th.testing.assert_close(*states, atol=1e-4, rtol=1e-2)
    assert compiled.logger.name_to_value["train/loss"] == pytest.approx(eager.logger.name_to_value["train/loss"], 1e-3)

    again = trained(compile=True, policy_kwargs=policy_kwargs)
    np.testing.assert_array_equal(again.policy.parameters_to_vector(), compiled.policy.parameters_to_vector())
    compiled.save("model")
    th.testing.assert_close(OptionPPO.load("model", device="cpu").policy.state_dict(), compiled.policy.state_dict())


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch")
@pytest.mark.parametrize("compiler", ["no-such-compiler", (None, "no-such-compiler")])
def test_trains_without_a_compiler(compiler):
    from torch._inductor import config

    with config.patch({"cpp.cxx": compiler}), pytest.warns(UserWarning, match="without compiling.*named no-such-c"):
        model = trained(compile=True, policy_kwargs={"net_arch": [5]})
    eager = trained(compile=False, policy_kwargs={"net_arch": [5]})
    np.testing.assert_array_equal(model.policy.parameters_to_vector(), eager.policy.parameters_to_vector())


def test_only_long_runs_compile(monkeypatch):
    calls = []
    monkeypatch.setattr(update, "compile_graph", lambda *_: calls.append(1))
    model = small_generator(make_vec_env(Noise, 2), n_epochs=2).learn(64)
    assert not calls
    model.learn(1_000_000, lambda *_: model.num_timesteps < 100)
    assert calls == [1]


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch")
def test_the_direct_adam_call_is_adam():
    plain = trained(policy_kwargs={"optimizer_kwargs": {"eps": 1e-5}})
    th.testing.assert_close(trained().policy.state_dict(), plain.policy.state_dict(), atol=1e-5, rtol=1e-4)
