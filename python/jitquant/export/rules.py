"""The register of decompositions."""

from collections.abc import Callable
from typing import Any

# Takes the target, the operator's name and its arguments by name. Gives a value for each result.
# Constants but for lists come as Python values, and packed weights unpacked.
Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}


def rule(*ops: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return register
