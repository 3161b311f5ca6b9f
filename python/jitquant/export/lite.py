"""Files for torch's lite interpreter, and the target that keeps jitquant's operators."""

import re
from pathlib import Path
from typing import Any

import torch

from .. import _C
from ..torchscript import ScriptModule
from .cleanup import clean_up
from .graphs import graphs_of
from .written import Written

RUNTIME = Path(__file__).parents[1] / "lib" / "libjitquant_runtime.so"


def _called_by_runtime() -> set[str]:
    """No graph names the operators that ours call. The library imports `at::_ops::NAME_OVERLOAD` for each."""
    mangled = re.findall(rb"_ZN2at4_ops(\d+)(\w+)", RUNTIME.read_bytes())
    symbols = {"aten::" + rest[: int(length)].decode() for length, rest in mangled}
    return {name for name in torch._C._dispatch_get_all_op_names() if name.replace(".", "_") in symbols}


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
    return Written(sorted(operators | _called_by_runtime()), lambda *args: loaded.forward(args), {})
