"""The settings and the guards that all readers share during one call of ``load_demos``."""

import contextlib
import dataclasses
import importlib
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType

Names = Mapping[str, str | Sequence[str] | None]
_DAMAGE = (ValueError, OSError, EOFError, KeyError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclasses.dataclass
class Reading:
    """``load_demos``' arguments, the keys of the environment's Dict observations, and the bytes read so far."""

    names: Names
    lengths: int | Sequence[int] | None
    time_limit: float | None
    max_bytes: int
    obs_keys: tuple[str, ...]
    require_actions: bool = True
    notes: list[str] = dataclasses.field(default_factory=list)
    n_bytes: int = 0

    def reserve(self, n_bytes: int, source: object) -> None:
        """Counts bytes that are about to be read, and refuses them if the total passes the limit."""
        self.check_room(n_bytes, source)
        self.n_bytes += n_bytes

    def check_room(self, n_bytes: int, source: object) -> None:
        """Refuses a source if so many more bytes would pass the limit."""
        if (total := self.n_bytes + n_bytes) > self.max_bytes:
            raise ValueError(
                f"{source}: the demonstrations take at least {total:,} bytes when unpacked, past the limit "
                f"of {self.max_bytes:,}. Raise max_bytes if you have the memory."
            )


@contextlib.contextmanager
def parsing(source: object, kind: str) -> Iterator[None]:
    """Turns a library's complaint about a damaged file into a ValueError that names the file."""
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(f"{source} cannot be read as {kind}: {str(error).strip()}") from error


def require(module: str, source: object) -> ModuleType:
    """Imports an optional package, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(f"Reading {source} needs {package}: pip install {package}") from error
