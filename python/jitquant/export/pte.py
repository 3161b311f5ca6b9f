"""The ExecuTorch target: from a decomposed TorchScript graph, by way of FX, to a .pte file."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves, tree_map_only

from ..torchscript import ScriptModule, method, optimized_execution, wrap
from . import lite
from .decomposition import decomposed
from .written import Written
from .xnnpack import XnnpackTarget

DATA_ERROR = (
    "the model cannot be traced for ExecuTorch, which cannot branch on a tensor's values or read them."
)
STATE_ERROR = (
    "the model keeps state between calls, which a .pte does not. Pass the state in and out of forward."
)


@contextlib.contextmanager
def _contained() -> Iterator[None]:
    """ExecuTorch and its dependencies draw random numbers, give the root logger a handler, and tell of their
    own deprecated calls and of GPU libraries that they lack."""
    handlers = list(logging.root.handlers)
    loggers = [logging.getLogger(name) for name in ("torchao", "torch.utils._pytree")]

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    for logger in loggers:
        logger.addFilter(is_error)
    try:
        with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
            warnings.simplefilter("ignore", FutureWarning)
            warnings.simplefilter("ignore", DeprecationWarning)
            yield
    finally:
        logging.root.handlers[:] = handlers
        for logger in loggers:
            logger.removeFilter(is_error)


def _contiguous(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return tree_map_only(Tensor, lambda x: x.clone(memory_format=torch.contiguous_format), arguments)


def _traced(module: ScriptModule, example: tuple[Any, ...]) -> fx.GraphModule:
    """The ops that the interpreter dispatches for these inputs. Its optimizer would fold the int8 weights."""
    from torch.fx.experimental.proxy_tensor import make_fx

    if method(module).graph.findAllNodes("prim::SetAttr"):
        raise ValueError(STATE_ERROR)
    if method(module).graph.findAllNodes("prim::tolist"):
        raise ValueError(DATA_ERROR)
    try:
        with torch.no_grad(), optimized_execution(False):
            traced = make_fx(lambda *args: tree_leaves(module(*args)), pre_dispatch=True)(*example)
    except RuntimeError as error:
        # It has just run on these inputs, and the interpreter drops the tracer's own message.
        raise ValueError(f"{DATA_ERROR}\n{error}") from error
    # The partitioner takes an op together with the dequantize before it, so each needs its own.
    for node in list(traced.graph.nodes):
        if str(node.target).startswith("quantized_decomposed.dequantize"):
            for user in list(node.users)[1:]:
                with traced.graph.inserting_before(user):
                    user.replace_input_with(node, traced.graph.node_copy(node))
    traced.recompile()
    return traced


@_contained()
def write(model: ScriptModule, path: Path, example: tuple[Any, ...] | None) -> Written:
    if example is None:
        raise ValueError("ExecuTorch needs example_inputs, which fix the shapes that its file takes")
    try:
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
        from executorch.exir import to_edge_transform_and_lower
        from executorch.runtime import Runtime
    except ImportError as error:
        raise ImportError(
            f"this target needs ExecuTorch: pip install 'jitquant[executorch]' ({error})"
        ) from error

    target = XnnpackTarget(lite.private_copy(model))
    target.note("takes only the shapes of the example inputs, and gives its outputs as a flat list")
    if others := [name for name in model._c._method_names() if name not in ("forward", "__len__")]:
        target.note(f"has only forward, and not {', '.join(others)}")
    traced = _traced(wrap(decomposed(target)), _contiguous(example))
    try:
        exported = torch.export.export(traced, _contiguous(example))
        edge = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
    except Exception as error:  # each stage has errors of its own
        raise ValueError(f"ExecuTorch cannot take the model: {str(error).strip()}") from error
    signature = edge.exported_program().graph_signature
    if signature.buffers_to_mutate:
        raise ValueError(STATE_ERROR)
    if written_inputs := len(signature.user_inputs_to_mutate):
        target.note("gives the inputs that it writes to as its first outputs")
    program = edge.to_executorch()
    with path.open("wb") as file:
        program.write_to_file(file)

    plan = program.executorch_program.execution_plan[0]
    operators = {f"{x.name}.{x.overload}".rstrip(".") for x in plan.operators}
    if missing := operators - Runtime.get().operator_registry.operator_names:
        raise ValueError(f"the model uses {', '.join(sorted(missing))}, for which ExecuTorch has no kernel")
    try:
        forward = Runtime.get().load_program(path).load_method("forward")
    except RuntimeError as error:
        raise ValueError(f"ExecuTorch's runtime cannot load the model, as its log says: {error}") from error

    def run(*args: Any) -> Any:
        try:
            return forward.execute(tree_leaves(_contiguous(args)))[written_inputs:]
        except RuntimeError as error:
            raise ValueError(f"a kernel of ExecuTorch refuses the model, as its log says: {error}") from error

    return Written(sorted(operators), run, target.changes)
