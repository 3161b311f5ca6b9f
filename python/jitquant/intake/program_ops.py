"""Writes one op of a torch.export program as TorchScript, in the form that the passes know."""

import copy
import math
import operator
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node

from .source import Expression, literal, requirement

aten = torch.ops.aten

# Arithmetic on sizes and other numbers.
NUMBER_OPS: dict[Any, str] = {
    operator.add: "{} + {}",
    operator.sub: "{} - {}",
    operator.mul: "{} * {}",
    operator.truediv: "{} / {}",
    operator.floordiv: "{} // {}",
    operator.mod: "{} % {}",
    operator.pow: "({}) ** {}",
    operator.neg: "-{}",
    operator.abs: "abs({})",
    operator.eq: "{} == {}",
    operator.ne: "{} != {}",
    operator.lt: "{} < {}",
    operator.le: "{} <= {}",
    operator.gt: "{} > {}",
    operator.ge: "{} >= {}",
    operator.and_: "{} & {}",
    operator.or_: "{} | {}",
    math.ceil: "math.ceil({})",
    math.floor: "math.floor({})",
    math.trunc: "{}",
    torch.sym_int: "{}",
    torch.sym_float: "{}",
    torch.sym_not: "not {}",
    torch.sym_max: "max({}, {})",
    torch.sym_min: "min({}, {})",
    torch.sym_ite: "{1} if {0} else {2}",
    torch.sym_sqrt: "math.sqrt({})",
}
# Ops that TorchScript or the passes know by another name, by the names of their arguments.
RENAMED_OPS = {
    "aten::sym_size": "{self}.size({dim})",
    "aten::sym_stride": "{self}.stride({dim})",
    "aten::sym_numel": "{self}.numel()",
    "aten::_local_scalar_dense": "{self}.item()",
    "aten::lift_fresh_copy": "{self}.clone()",
    "aten::_softmax": "torch.softmax({self}, {dim})",
    "aten::_log_softmax": "torch.log_softmax({self}, {dim})",
}
# `run_decompositions` leaves ops with further results. These forms give the first alone.
FIRST_RESULTS = {
    "aten::_native_batch_norm_legit_no_training": (
        "torch.batch_norm({input}, {weight}, {bias}, {running_mean}, {running_var}, False, {momentum}, {eps},"
        " False)"
    ),
    "aten::native_layer_norm": "torch.layer_norm({input}, {normalized_shape}, {weight}, {bias}, {eps})",
    "aten::native_group_norm": "torch.group_norm({input}, {group}, {weight}, {bias}, {eps})",
    **{
        f"aten::max_pool{rank}d_with_indices": (
            f"torch.max_pool{rank}d({{self}}, {{kernel_size}}, {{stride}}, {{padding}}, {{dilation}},"
            " {ceil_mode})"
        )
        for rank in (2, 3)
    },
}
# The checks of the inputs and `_assert_scalar` imply these, and a second reader would keep ops from fusing.
IMPLIED_CHECKS = ("aten::_assert_tensor_metadata", "aten::sym_constrain_range_for_size")


def module_path(node: Node) -> str:
    """Of the innermost module that ran the op. Later calls of one module end in @1, @2 and so on."""
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    return ".".join(part.partition("@")[0] for part in paths[-1].split(".")) if paths else ""


def described(node: Node) -> str:
    name = (
        node.target if isinstance(node.target, OpOverload) else getattr(node.target, "__name__", node.target)
    )
    return f"{name} in {module_path(node)!r}" if module_path(node) else str(name)


def _repeated_matrix(node: Any) -> Node | None:
    """The matrix that `node` holds once for each sample, if it is made so."""
    shape = str(node.meta["val"].shape[1:])
    while node.target == aten.view.default:
        node = node.args[0]
    if node.target != aten.expand.default or str(node.meta["val"].shape[-2:]) != shape:
        return None
    matrix: Node = node.args[0]
    return matrix if str(matrix.meta["val"].shape) == shape else None


def recomposed(graph: Graph) -> Graph:
    """A copy with ops that `run_decompositions` took apart: SiLU, and a linear layer on a strided input."""
    result = copy.deepcopy(graph)
    result.owning_module = graph.owning_module
    for node in result.find_nodes(op="call_function", target=aten.bmm.default):
        if matrix := _repeated_matrix(node.args[1]):
            node.target, node.args = aten.matmul.default, (node.args[0], matrix)
    for node in result.find_nodes(op="call_function", target=aten.sigmoid.default):
        product = node.next
        if product.target == aten.mul.Tensor and product.args == (*node.args, node) and len(node.users) == 1:
            product.target, product.args = aten.silu.default, node.args
            result.erase_node(node)
    return result


def _is_training(arguments: dict[str, Any]) -> bool:
    if "dropout_p" in arguments:
        return bool(arguments["dropout_p"])
    if not (arguments.get("train") or arguments.get("training")):
        return False
    if "momentum" in arguments:  # a norm without stored statistics is the same in both modes
        return arguments.get("running_mean") is not None
    return bool(arguments.get("p", arguments.get("dropout", True)))


def _typed(value: Any, kind: Any) -> Any:
    """TorchScript cannot tell the type of some lists from their items."""
    if not isinstance(value, tuple | list):
        return value
    kind = kind.getElementType() if kind.kind() == "OptionalType" else kind
    if value and "Optional" not in kind.annotation_str:
        return list(value)
    return Expression(f"torch.jit.annotate({kind.annotation_str}, {literal(list(value))})")


def _plainer_form(node: Node, name: str, arguments: dict[str, Any]) -> str | None:
    """The program knows ranks and sizes, which the passes do not."""
    if name == "aten::permute" and list(arguments["dims"]) == [1, 0]:
        return "{self}.t()"
    # As text, since comparing symbolic sizes would settle them by the example.
    if name == "aten::reshape" and str(arguments["self"].example.shape) == str(node.meta["val"].shape):
        return "{self}"
    is_conv = name in ("aten::conv1d", "aten::conv2d", "aten::conv3d") and not isinstance(
        arguments["padding"], str
    )
    if is_conv and arguments["input"].example.dim() == arguments["weight"].example.dim():
        # This op takes only batches, so a batch norm after it needs no second branch.
        window = "{stride}, {padding}, {dilation}"
        return "torch.convolution({input}, {weight}, {bias}, " + window + ", False, [0], {groups})"
    return RENAMED_OPS.get(name)


def _assignment(results: list[Expression], text: str, is_sequence: bool = False) -> list[str]:
    if is_sequence and results:
        return [f"{''.join(f'{x.text}, ' for x in results)}= {text}"]
    if not results:
        return [text]
    # A number keeps the type that it has in Python, where 2 ** n is an int.
    casts = {"int": int | torch.SymInt, "float": float | torch.SymFloat}
    name, example = results[0].text, results[0].example
    if isinstance(example, bool | torch.SymBool):
        return [f"{name} = bool({text})"]
    cast = next((cast for cast, kinds in casts.items() if isinstance(example, kinds)), "")
    return [f"{name} = {cast}({text})"]


def statements(node: Node, args: Any, kwargs: Any, results: list[Expression]) -> list[str]:
    """Lines that assign `results`. The arguments are the node's, with an Expression for each other node."""
    if node.target in NUMBER_OPS:
        return _assignment(results, NUMBER_OPS[node.target].format(*map(literal, args)))
    if not isinstance(node.target, OpOverload):
        raise ValueError(f"the program calls {described(node)}, which jitquant cannot translate.")
    schema = node.target._schema
    kinds = {x.name: x.type for x in schema.arguments}
    given = dict(zip(kinds, args, strict=False)) | kwargs
    arguments = {x.name: given.get(x.name, x.default_value) for x in schema.arguments}
    if _is_training(arguments):
        raise ValueError(
            f"the program was exported in training mode: its {described(node)} is active. Call .eval() on the"
            " model, then export it again."
        )
    if schema.name in IMPLIED_CHECKS:
        return []
    if schema.name == "aten::_assert_scalar":
        return requirement(literal(arguments["self"]), arguments["assert_msg"])
    texts = {name: literal(_typed(value, kinds[name])) for name, value in arguments.items()}
    if form := _plainer_form(node, schema.name, arguments):
        return _assignment(results, form.format_map(texts))
    if schema.name in FIRST_RESULTS and all(user.args[1] == 0 or not user.users for user in node.users):
        return _assignment(results[:1], FIRST_RESULTS[schema.name].format_map(texts))
    written = [texts[name] for name in list(kinds)[: len(args)]] + [
        f"{name}={texts[name]}" for name in kwargs
    ]
    call = f"torch.ops.{schema.name.replace('::', '.')}({', '.join(written)})"
    return _assignment(results, call, isinstance(node.meta.get("val"), tuple | list))
