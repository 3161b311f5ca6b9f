"""Files for torch's lite interpreter, and the target that keeps jitquant's operators."""

from pathlib import Path
from typing import Any

import torch

from .. import _C
from ..torchscript import ScriptModule
from .cleanup import clean_up
from .graphs import graphs_of
from .written import Written

# Our operators call these through the dispatcher, so no graph names them.
_CALLED = """
    abs add amax as_strided bitwise_xor bmm cat clamp clamp_min clone constant_pad_nd contiguous copy_
    detach div empty_like expand flatten floor mean movedim mul narrow new_full pad permute reshape round
    scaled_dot_product_attention select slice stack sub to transpose unbind unflatten unfold unsqueeze view
    zero_
"""
RUNTIME_OPERATORS = {f"aten::{name}" for name in _CALLED.split()}


def private_copy(model: ScriptModule) -> Any:
    """A compiled module whose graphs may be rewritten. It lacks the notes that `report` reads."""
    return _C.copy_without(model._c, {"_jitquant_layers"})


def save_and_load(module: Any, path: Path) -> tuple[Any, set[str]]:
    """The module as the lite interpreter has it, and the operators that its methods name."""
    module._save_for_mobile(str(path))
    loaded = torch._C._load_for_lite_interpreter(str(path), None)
    return loaded, torch._C._export_operator_list(loaded)


def write(model: ScriptModule, path: Path, example: tuple[Any, ...] | None) -> Written:
    module = private_copy(model)
    for graph in graphs_of(module):
        clean_up(graph)
    loaded, operators = save_and_load(module, path)
    return Written(sorted(operators | RUNTIME_OPERATORS), lambda *args: loaded.forward(args), {})
