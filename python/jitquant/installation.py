"""Where the compiled libraries lie, and whether they fit the installed torch."""

import sys
from pathlib import Path

import torch

_FOLDER = Path(__file__).resolve().parent

cmake_prefix_path = str(_FOLDER)
"""The folder to give CMake as CMAKE_PREFIX_PATH, so that `find_package(jitquant)` works."""


def _require_torch_of_build() -> None:
    """torch's C++ ABI changes with each series, so a mismatch would be an undefined symbol or a crash."""
    record = _FOLDER / "lib" / "torch_series.txt"
    if not record.exists():
        raise ImportError(
            f"jitquant in {_FOLDER} is not compiled. Run `pip install .` or `make` in its source."
        )
    series = record.read_text(encoding="utf-8").strip()
    if not torch.__version__.startswith(f"{series}."):
        pip = f"{sys.executable} -m pip install"
        raise ImportError(
            f"jitquant was built for torch {series}, but this is torch {torch.__version__}.\n"
            "Rebuild it from its source folder, sdist or git URL:\n"
            f"  {pip} --force-reinstall --no-deps --no-cache-dir SOURCE\n"
            "or go back to the torch that it was built for:\n"
            f"  {pip} 'torch=={series}.*'"
        )


_require_torch_of_build()
