"""Turns a function of tensors, with its backward pass and in-place updates, into one native call."""

import shutil
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch as th

_Graph = Callable[..., Sequence[th.Tensor]]
_WHERE_KNOWN = {
    "cpp.use_decompose_tanh": True,  # By way of exp: faster, and right to about 1e-7.
    "cpp.vec_isa_ok": True,  # Trying the processor's vector instructions out takes a compilation of its own.
    "cpp_cache_precompile_headers": False,  # That pays only for several graphs.
}


def _require_compiler(configured: str | Sequence[str | None]) -> None:
    """Inductor would look for one only after many seconds of tracing and generating code. Windows has ``cl``."""
    names = [configured] if isinstance(configured, str) else list(filter(None, configured))
    if not any(map(shutil.which, [*names, "cl"])):
        raise FileNotFoundError(f"There is no C++ compiler named {' or '.join(names)}.")


def compile_graph(function: _Graph, inputs: Sequence[th.Tensor]) -> _Graph | None:
    """Compiles ``function`` for inputs of exactly these shapes and dtypes. Nothing is run or changed.

    The function is traced once and handed to Inductor directly. ``torch.compile`` would check its guards
    in Python on every call, which takes about as long as a small network's whole update.

    Returns:
        The compiled function, or None with a warning if that fails: there is no C++ compiler, say, or a
        features extractor branches on its data.
    """
    try:
        from torch._inductor import compile as inductor_compile
        from torch._inductor import config
        from torch.fx.experimental.proxy_tensor import make_fx

        options: dict[str, Any] = {}
        if inputs[0].is_cpu:
            _require_compiler(config.cpp.cxx)
            options = {"cpp_wrapper": True, "cpp.threads": 1, "compile_threads": 1, "size_asserts": False}
            known = config.get_config_copy()
            options |= {name: value for name, value in _WHERE_KNOWN.items() if name in known}
        with warnings.catch_warnings(), th.random.fork_rng(devices=[]):
            warnings.simplefilter("ignore")
            graph = make_fx(function, tracing_mode="fake", _allow_non_fake_inputs=True)(*inputs)
            with th.no_grad():
                return inductor_compile(graph, list(inputs), options)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        warnings.warn(f"Training without compiling, which is slower. {type(error).__name__}: {reason}", stacklevel=2)
        return None
