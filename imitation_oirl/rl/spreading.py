"""Stepping the copies of a slow environment on several cores."""

import contextlib
import pickle
import signal
import time
from collections.abc import Callable, Sequence
from multiprocessing import util
from typing import Any

import cloudpickle
import gymnasium as gym
import loky
import numpy as np
from loky.backend import get_context
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from imitation_oirl.parallel import ONE_THREAD
from sb3_options import batches

Make = Callable[[], gym.Env]
_PROBED_STEPS, _FEWEST_STEPS = 16, 5000
_SECONDS_TO_START, _SECONDS_PER_MESSAGE = 6.0, 2e-4
_MOST_PROCESSES = 8


def probe(make: Make) -> tuple[float, bytes]:
    """The seconds that a step of a spare copy takes, and what that copy shows in a few seeded steps."""
    with contextlib.closing(make_vec_env(make, 1, 0)) as venv:
        shown, seconds = [venv.reset()], []
        for _ in range(_PROBED_STEPS):
            action, start = np.array([venv.action_space.sample()]), time.perf_counter()
            shown.append(venv.step(action)[0])
            seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)), repr(batches.map_obs(np.ndarray.tobytes, batches.stack(shown))).encode()


def best_process_count(step_seconds: float, n_steps: int, n_envs: int, n_cores: int) -> int:
    """The number of processes, this one included, with which ``n_steps`` in all should take the least time."""

    def seconds(count: int) -> float:
        rounds = n_steps / n_envs * (-(-n_envs // count) * step_seconds + (count - 1) * _SECONDS_PER_MESSAGE)
        return rounds + _SECONDS_TO_START * (count > 1)

    return min(range(1, min(n_cores, n_envs, _MOST_PROCESSES) + 1), key=seconds)


def spread_venv(make: Make, n_envs: int, seed: int | None, n_steps: int) -> VecEnv:
    """``make_vec_env``, or a ``SpreadVecEnv`` that gives the same steps if that saves time over ``n_steps``."""
    if n_steps >= _FEWEST_STEPS and n_envs > 1 and loky.cpu_count() > 1:
        step_seconds, shown = 0.0, b""
        with contextlib.suppress(Exception):  # The run's own checks and steps will say what is wrong.
            step_seconds, shown = probe(make)
        if (count := best_process_count(step_seconds, n_steps, n_envs, loky.cpu_count())) > 1:
            return SpreadVecEnv(make, n_envs, seed, count, shown)
    return make_vec_env(make, n_envs, seed)


def _reset(venv: Any, seeds: list[Any], options: list[Any]) -> Any:
    venv._seeds, venv._options = seeds, options
    return venv.reset(), venv.reset_infos


class _Local:
    """Some copies in this process. A call is carried out when its answer is asked for, so workers can start first."""

    def __init__(self, venv: VecEnv) -> None:
        self.venv, self.close = venv, venv.close

    def send(self, *call: Any) -> None:
        self._call = call

    def answer(self) -> Any:
        name, arguments, keywords = self._call
        try:
            return (
                _reset(self.venv, *arguments) if name == "reset" else getattr(self.venv, name)(*arguments, **keywords)
            )
        except Exception as error:
            return error


def _serve(pipe: Any, recipe: bytes) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The main process saves the run first.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with contextlib.suppress(EOFError, ConnectionError):
        try:
            specs, make, *arguments = pickle.loads(recipe)
            gym.registry.update(specs)
            copies, shown = _Local(make_vec_env(make, *arguments)), probe(make)[1]
        except Exception:  # The main process makes the same copies, and reports what goes wrong there.
            return
        with contextlib.closing(copies):
            pipe.send(shown)
            while True:
                copies.send(*pipe.recv())
                answer = copies.answer()
                is_foreign = isinstance(answer, Exception) and not isinstance(answer, AttributeError)
                pipe.send(RuntimeError(repr(answer)) if is_foreign else answer)  # Not every error can be pickled.


class _Worker:
    """Some copies in another process."""

    def __init__(self, recipe: bytes) -> None:
        context = get_context("loky")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, recipe), env=ONE_THREAD, daemon=True)
        self.process.start()
        theirs.close()
        util.Finalize(self, self.pipe.close, exitpriority=0)  # Or Python would wait for the worker for ever.

    def send(self, *call: Any) -> None:
        with contextlib.suppress(ConnectionError):  # The answer will say so.
            self.pipe.send(call)

    def answer(self) -> Any:
        try:
            return self.pipe.recv()
        except EOFError, ConnectionError:
            return RuntimeError("A process that steps the environment was killed, or crashed.")

    def close(self) -> None:
        self.pipe.close()
        self.process.join()


class SpreadVecEnv(VecEnv):
    """``make_vec_env``'s copies, in equal shares for this process and for workers.

    A share stays in this process if its worker cannot make the environment, or if its ``probe`` does not give what is
    ``shown`` here. That happens where the environment depends on global settings, or on unseeded random numbers.
    """

    def __init__(self, make: Make, n_envs: int, seed: int | None, n_processes: int, shown: bytes) -> None:
        self._shares = np.array_split(np.arange(n_envs), n_processes)
        arguments = [(len(share), seed, int(share[0])) for share in self._shares]
        own: Any = make_vec_env(make, *arguments[0])
        spec = own.envs[0].unwrapped.spec
        specs = {spec.id: gym.registry[spec.id]} if spec and spec.id in gym.registry else {}
        workers: list[Any] = [None] * (n_processes - 1)
        with contextlib.suppress(pickle.PicklingError, TypeError):
            workers = [_Worker(cloudpickle.dumps((specs, make, *each))) for each in arguments[1:]]
        self._parts: list[Any] = [_Local(own)]
        for worker, each in zip(workers, arguments[1:], strict=True):
            if worker is not None and worker.answer() != shown:
                worker = worker.close()
            self._parts.append(worker or _Local(make_vec_env(make, *each)))
        self.envs = own.envs
        super().__init__(n_envs, own.observation_space, own.action_space)
        self.seed(seed)

    @property
    def n_processes(self) -> int:
        """This one included."""
        return 1 + sum(isinstance(part, _Worker) for part in self._parts)

    def _each(self, name: str, arguments: Sequence[Sequence[Any]], keywords: Sequence[dict] | None = None) -> list[Any]:
        for part, own, named in zip(self._parts, arguments, keywords or [{}] * len(arguments), strict=True):
            part.send(name, own, named)
        answers = [part.answer() for part in self._parts]
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
        return answers

    def reset(self) -> Any:
        given = [[[values[x] for x in share] for values in (self._seeds, self._options)] for share in self._shares]
        obs, infos = zip(*self._each("reset", given), strict=True)
        self.reset_infos = [info for own in infos for info in own]
        self._reset_seeds()
        self._reset_options()
        return batches.concatenate(obs)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        obs, rewards, dones, infos = zip(*self._each("step", [[self._actions[x]] for x in self._shares]), strict=True)
        return batches.concatenate(obs), np.concatenate(rewards), np.concatenate(dones), [x for y in infos for x in y]

    def _ask(self, name: str, indices: VecEnvIndices, *arguments: Any, **keywords: Any) -> list[Any]:
        wanted = list(self._get_indices(indices))
        chosen = [[x for x in share.tolist() if x in wanted] for share in self._shares]
        named = [keywords | {"indices": [x - s[0] for x in own]} for own, s in zip(chosen, self._shares, strict=True)]
        answers = self._each(name, [arguments] * len(named), named)
        found = dict(zip(sorted(set(wanted)), (x for answer in answers for x in answer or ()), strict=False))
        return [found.get(x) for x in wanted]

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self._ask("get_attr", indices, attr_name)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._ask("set_attr", indices, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        return self._ask("env_method", indices, method_name, *args, **kwargs)

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return self._ask("env_is_wrapped", indices, wrapper_class)

    def close(self) -> None:
        for part in self._parts:
            part.close()
