"""The settings, the guards and the notes that all readers share during one call of ``load_demos``."""

import contextlib
import dataclasses
import importlib
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType

from gymnasium import spaces

Names = Mapping[str, str | Sequence[str] | None]
_DAMAGE = (ValueError, OSError, EOFError, KeyError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclasses.dataclass
class Reading:
    """``load_demos``' arguments, and what has been read and inferred so far.

    Attributes:
        spaces: The environment's, keyed like ``Episode.arrays``. Empty if there is no environment.
        may_lack_actions: Whether a source that holds nothing unread passes without actions all the same.
        warnings: The notes that the user should act on.
    """

    names: Names
    lengths: int | Sequence[int] | None
    time_limit: float | None
    max_bytes: int
    spaces: Mapping[str, spaces.Space]
    require_actions: bool = True
    obs_after_action: bool | None = None
    encoding: str = "utf-8-sig"
    may_lack_actions: bool = False
    warnings: list[str] = dataclasses.field(default_factory=list)
    _counts: dict[tuple[str, str], int] = dataclasses.field(default_factory=dict)
    _n_bytes: int = 0

    @property
    def obs_keys(self) -> tuple[str, ...]:
        """The keys of the environment's Dict observations."""
        return tuple(key.removeprefix("obs/") for key in self.spaces if key.startswith("obs/"))

    @property
    def notes(self) -> tuple[str, ...]:
        """What has been inferred or corrected, as sentences."""
        return tuple(text.replace("{n}", counted(n, unit)) for (text, unit), n in self._counts.items())

    def note(self, text: str, count: int = 1, unit: str = "episode") -> None:
        """Records an inference, unless ``count`` is 0. Its counts add up, and take the place of ``{n}``."""
        if count:
            self._counts[text, unit] = self._counts.get((text, unit), 0) + int(count)

    def warn(self, text: str) -> None:
        """Records a doubt that the source does not settle."""
        self.note(text)
        self.warnings.append(text)

    def reserve(self, n_bytes: int, source: object) -> None:
        """Counts bytes that are about to be read, and refuses them if the total passes the limit."""
        self.check_room(n_bytes, source)
        self._n_bytes += n_bytes

    def check_room(self, n_bytes: int, source: object) -> None:
        """Refuses a source if so many more bytes would pass the limit."""
        if (total := self._n_bytes + n_bytes) > self.max_bytes:
            raise TooLargeError(
                f"{source}: the demonstrations take at least {total:,} bytes when unpacked, past the limit "
                f"of {self.max_bytes:,}. Raise max_bytes (--max-bytes) if you have the memory."
            )


class TooLargeError(ValueError):
    """The source passes ``max_bytes``."""


def counted(count: int, unit: str = "episode") -> str:
    """Such as "1 episode" or "1,200 rows"."""
    return f"{count:,} {unit}{'' if count == 1 else 's'}"


@contextlib.contextmanager
def parsing(source: object, kind: str, *also: type[Exception]) -> Iterator[None]:
    """Turns a library's complaint about a damaged file into a ValueError that names the file."""
    damage = _DAMAGE + also
    try:
        yield
    except TooLargeError:
        raise
    except UnicodeError as error:
        raise ValueError(
            f"{source} is not text in {getattr(error, 'encoding', 'that encoding')}. Name its encoding with "
            "encoding= (--encoding): Excel on Windows writes 'cp1252' for CSV and 'utf-16' for Unicode text."
        ) from error
    except damage as error:
        raise ValueError(f"{source} cannot be read as {kind}: {str(error).strip()}") from error


def require(module: str, source: object) -> ModuleType:
    """Imports an optional package, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(f"Reading {source} needs {package}: pip install {package}") from error
