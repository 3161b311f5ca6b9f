"""What each target gives back for the file that it wrote."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Written(NamedTuple):
    # Those that a selective build must keep.
    operators: list[str]
    # Runs the file, as loaded again, on positional arguments.
    run: Callable[..., Any]
    # Each way in which the file differs from the model, with the packed weights that it concerns.
    changes: dict[str, list[str]]
