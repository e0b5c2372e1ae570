"""Opening files that another version of Python wrote.

cloudpickle stores closures, lambdas and a script's own classes as bytecode, and SB3's schedules are closures. Running
another version's bytecode crashes the interpreter. So each stored function keeps its data, and takes its code from the
same definition in this program.
"""

import base64
import gc
import importlib
import io
import json
import pickle
import re
import sys
import types
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from stable_baselines3.common.save_util import open_path


def is_foreign(content: bytes) -> bool:
    """Whether something that holds SB3's ``system_info.txt`` was written by another version of Python."""
    found = re.search(rb"Python: (\d+)\.(\d+)", content)
    return found is None or tuple(map(int, found.groups())) != sys.version_info[:2]


def replacements(path: Any, given: Collection[str] = ()) -> dict[str, Any]:
    """The ``custom_objects`` with which SB3 can open an archive, apart from those that are ``given``."""
    file = open_path(path, "r", suffix="zip")
    try:
        with zipfile.ZipFile(file) as archive:
            names = archive.namelist()
            if "data" not in names or ("system_info.txt" in names and not is_foreign(archive.read("system_info.txt"))):
                return {}
            data = json.loads(archive.read("data"))
    except zipfile.BadZipFile:
        return {}  # SB3 says so.
    finally:
        if file is not path:
            file.close()
    found: dict[str, Any] = {}
    for name, value in data.items():
        if name not in given and isinstance(value, dict):
            content = base64.b64decode(value.get(":serialized:", ""))
            if b"CodeType" in content:  # SB3 builds lr_schedule anew from learning_rate.
                found[name] = None if name == "lr_schedule" else Unpickler(io.BytesIO(content)).load()
    return found


class Unpickler(pickle.Unpickler):
    """Never builds stored bytecode."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if module.startswith("cloudpickle") and name == "_builtin_type":
            return lambda kind: _StoredCode if kind == "CodeType" else found(kind)
        if module.startswith("cloudpickle") and name == "_make_function":
            return lambda code, scope, *rest: found(code.as_defined_in(scope["__name__"]), scope, *rest)
        return found


class _StoredCode:
    """What tells one function from another, from the arguments of ``CodeType``. Python 3.10 has no qualified name."""

    def __init__(self, *args: Any) -> None:
        self.co_argcount, self.co_freevars = args[0], args[-2]
        self.co_consts, self.co_names, self.co_varnames, _, self.co_name, qualified = args[7:13]
        self.co_qualname = qualified if isinstance(qualified, str) else None

    def as_defined_in(self, module: str) -> types.CodeType:
        """This interpreter's code for the function."""
        users = gc.get_referrers(vars(importlib.import_module(module)))
        defined = _with_nested(user.__code__ for user in users if isinstance(user, types.FunctionType))
        found = self._alike({code for code in defined if self.co_qualname in (None, code.co_qualname)}, _signature)
        if len(found) > 1 or self.co_name == "<lambda>":
            found = self._alike(found, _contents)
        if len(found) != 1:
            raise ValueError(
                f"This file holds {module}.{self.co_qualname or self.co_name} as another Python's bytecode, which "
                f"cannot run here. Define it once in {module}, as it was, before opening the file."
            )
        return found[0]

    def _alike(self, codes: Iterable[types.CodeType], trait: Callable[[Any], Any]) -> list[types.CodeType]:
        return [code for code in codes if trait(code) == trait(self)]


def _with_nested(values: Iterable[Any]) -> Iterator[types.CodeType]:
    for value in values:
        if isinstance(value, types.CodeType):
            yield value
            yield from _with_nested(value.co_consts)


def _signature(code: Any) -> tuple[Any, ...]:
    return code.co_name, code.co_varnames[: code.co_argcount], code.co_freevars


def _contents(code: Any) -> tuple[set[str], set[float]]:
    """The names and the floats that it uses. Versions differ in where they keep other constants."""
    return set(code.co_names), {x for x in code.co_consts if isinstance(x, float)}
