"""Gymnasium's vector environments, in each autoreset mode that the installed version has."""

from gymnasium import vector

MODES = list(vector.AutoresetMode) if hasattr(vector, "AutoresetMode") else [None]


def vector_env(make_env, mode, asynchronous=False):
    kind = vector.AsyncVectorEnv if asynchronous else vector.SyncVectorEnv
    return kind([make_env] * 2, **({} if mode is None else {"autoreset_mode": mode}))
