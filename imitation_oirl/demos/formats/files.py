"""What every file is checked for before it is parsed."""

from pathlib import Path

_LFS = b"version https://git-lfs"


def check_file(path: Path) -> None:
    """Refuses an empty file, and a Git LFS pointer in place of the data."""
    with path.open("rb") as file:
        head = file.read(len(_LFS))
    if not head:
        raise ValueError(f"{path} is empty.")
    if head == _LFS:
        raise ValueError(f"{path} is a Git LFS pointer, not the data. Fetch it with 'git lfs pull'.")
