"""Writing a file so that a failure leaves the old one as it was."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` if the block succeeds."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {target.parent} does not exist")
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {target}: it is a folder")
    if target.exists() and not target.is_file():  # a device or a pipe must not be replaced
        yield Path(path)
        return
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".jitquant-") as folder:
        temporary = Path(folder) / target.name
        yield temporary
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
