"""setuptools' build backend, but it builds against the torch that the target environment has.

Naming torch among the build's requirements would download another copy, of any series.
"""

import json
import os
import subprocess
import sys
from typing import Any, NamedTuple

from packaging.version import Version
from setuptools.build_meta import (
    build_editable,
    build_sdist,
    build_wheel,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

# Also the one that is installed where there is none, since CI tests it.
OLDEST_SERIES = "2.13"

# Importing torch would take seconds, and could mix the packages of two environments.
_PROBE = """
import importlib.metadata, importlib.util, json
spec = importlib.util.find_spec("torch")
folders = spec and spec.origin and spec.submodule_search_locations
print(json.dumps(folders and [folders[0], importlib.metadata.version("torch")]))
"""


class Torch(NamedTuple):
    folder: str
    version: Version


def find_torch() -> Torch | None:
    """The torch that this build can import, or else the one that pip's build isolation hides from it."""
    # pip runs the target's own interpreter, and hides its packages through these two variables.
    target = {name: x for name, x in os.environ.items() if name not in ("PYTHONPATH", "PYTHONNOUSERSITE")}
    for environment in (os.environ, target):
        output = subprocess.check_output([sys.executable, "-c", _PROBE], env=environment, text=True)
        if found := json.loads(output.splitlines()[-1]):
            return Torch(found[0], Version(found[1]))
    return None


def torch_requirement() -> str:
    """An sdist can be made without torch. Its requirements are marked as dynamic."""
    torch = find_torch()
    return f"torch=={torch.version.major}.{torch.version.minor}.*" if torch else f"torch>={OLDEST_SERIES}"


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    torch = find_torch()
    if torch and torch.version.release < Version(OLDEST_SERIES).release:
        sys.exit(
            f"jitquant needs torch {OLDEST_SERIES} or later, but {torch.folder} is torch {torch.version}."
            " Upgrade torch first, or use another environment."
        )
    return [] if torch else [f"torch=={OLDEST_SERIES}.*"]


get_requires_for_build_editable = get_requires_for_build_wheel
