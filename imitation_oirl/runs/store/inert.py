"""Reading the numbers in a pickle without importing or calling anything that it names."""

import collections
import io
import pickle
import zipfile
from typing import IO, Any, ClassVar

import numpy as np
import torch as th

_STORAGES = {"Float": th.float32, "Double": th.float64, "Half": th.float16, "Long": th.int64, "Bool": th.bool}


class Inert:
    """Stands for an object in a pickle, and keeps what that would have been built from.

    Attributes:
        module: That of the class or function that would have built it.
        name: The name of that class or function.
        args: Its arguments.
        state: The object's attributes, or whatever else its ``__setstate__`` would have got.
    """

    module: ClassVar[str] = ""
    name: ClassVar[str] = ""
    args: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *args: Any, **_: Any) -> Inert:
        self = super().__new__(cls)
        self.args = args
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __call__(self, *args: Any) -> Inert:
        return Inert(*args)

    def __setitem__(self, key: Any, value: Any) -> None:
        pass

    def extend(self, items: Any) -> None:
        """Drops the items of a container other than a list, a dict or an OrderedDict."""


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        return type("Inert", (Inert,), {"module": module, "name": name})

    def persistent_load(self, key: Any) -> Any:
        return key


def read(content: bytes) -> Any:
    """A pickle's plain data, with ``Inert`` for each object, and a subclass of that for each class or function."""
    return _Reader(io.BytesIO(content)).load()


def full_name(stand_in: Any) -> str:
    """``module:name`` for what stands for a class or a function."""
    if stand_in.name == "_make_skeleton_class":  # cloudpickle stores a script's own classes whole.
        return f"{stand_in.args[3]['__module__']}:{stand_in.args[1]}"
    return f"{stand_in.module}:{stand_in.name}"


def array(stand_in: Any) -> np.ndarray:
    """The NumPy array or number that something stands for."""
    if not isinstance(stand_in, Inert):
        return np.asarray(stand_in)
    if stand_in.name == "scalar":
        (dtype, content), shape, order = stand_in.args, (), "C"
    elif stand_in.name == "_frombuffer":
        content, dtype, shape, order = stand_in.args
    else:
        _, shape, dtype, fortran, content = stand_in.state
        order = "F" if fortran else "C"
    return np.frombuffer(content, dtype.state[1] + dtype.args[0]).reshape(shape, order=order).copy()  # type: ignore[call-overload]


def tensors(file: IO[bytes]) -> dict[str, th.Tensor]:
    """The ``state_dict`` that ``torch.save`` wrote. PyTorch's own safe mode has had holes in supported versions."""
    with zipfile.ZipFile(file) as archive:
        root = archive.namelist()[0].partition("/")[0]
        found = {}
        for name, tensor in read(archive.read(f"{root}/data.pkl")).items():
            (_, storage, key, *_), offset, size, stride = tensor.args[:4]
            content = bytearray(archive.read(f"{root}/data/{key}"))
            dtype = _STORAGES[storage.name.removesuffix("Storage")]
            flat = th.frombuffer(content, dtype=dtype) if content else th.empty(0, dtype=dtype)
            found[name] = flat.as_strided(size, stride, offset)
    return found
