"""Reads a converted model: its notes on each layer, and the ops that use its packed weights."""

import collections
import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .. import _C
from ..numerics.baseline import Baseline
from ..numerics.fitting import Rounding
from ..torchscript import ScriptModule, all_nodes, method

Node = Any  # torch._C.Node, whose stubs lack most of its methods


def packed_users(graph: Any) -> Iterator[tuple[str, Node]]:
    """The name of each packed weight with each op that uses it, in execution order."""
    for node in all_nodes(graph):
        if node.kind().startswith("jitquant::") and not node.kind().endswith("_unpack"):
            for value in node.inputs():
                is_list = value.node().kind() == "prim::ListConstruct"
                for source in (item.node() for item in (value.node().inputs() if is_list else [value])):
                    if source.kind() == "prim::GetAttr" and source.s("name").startswith(_C.PACKED_PREFIX):
                        yield source.s("name"), node


def arguments(node: Node) -> dict[str, Any]:
    """The op's input values by name."""
    names = [argument.name for argument in torch._C.parse_schema(node.schema()).arguments]
    return dict(zip(names, node.inputs(), strict=True))


@dataclasses.dataclass
class ConvertedLayer:
    path: str
    op: str
    scheme: str
    reason: str
    # What the choice of its weight noted: see `Int8Layer._details`.
    details: dict[str, Any]
    folded: list[str]
    packed: dict[str, Any]
    float_bytes: int
    # The op that runs it. None for a float layer, and in a debug model.
    node: Node | None

    def fused_ops(self) -> list[str]:
        given = {} if self.node is None else arguments(self.node)
        constant = {name: value.toIValue() for name, value in given.items()}
        fused = list(self.folded)
        if constant.get("activation") not in (None, "none") and self._argument_name(given) != "down":
            fused.append(constant["activation"])
        has_residual = "residual" in given and given["residual"].type().kind() != "NoneType"
        if has_residual and self._argument_name(given) != "up":
            fused.append("add")
        bounds: Any = constant.get("min"), constant.get("max")
        if bounds != (None, None):
            fused.append({(0, None): "relu", (0, 6): "relu6"}.get(bounds, "clamp"))
        return fused

    def _argument_name(self, given: dict[str, Any]) -> str | None:
        """Tells apart the two layers of a feed_forward."""
        sources = {
            name: value.node() for name, value in given.items() if value.node().kind() == "prim::GetAttr"
        }
        return next((name for name, source in sources.items() if source.s("name") in self.packed), None)

    def rounds_by_sample(self) -> bool:
        """Whether it is a convolution that has no calibrated scale."""
        given = {} if self.node is None else arguments(self.node)
        return "x_scale" in given and given["x_scale"].toIValue() == 0

    def packed_as(self) -> str:
        """The op whose form of weight an int8 layer has."""
        return "linear" if self.scheme == "dynamic" and not self.rounds_by_sample() else self.op

    def rounding(self) -> Rounding | None:
        """How an int8 linear or convolution layer rounds its input."""
        given = {} if self.node is None else arguments(self.node)
        if "x_scale" in given and not self.rounds_by_sample():
            return Rounding(_C.QParams(given["x_scale"].toIValue(), given["x_zero_point"].toIValue()))
        if "row_params" in given and self._argument_name(given) != "down":
            given = arguments(given["q"].node())
        if "gain" not in given:
            return None
        return Rounding(None, *(given[name].toIValue() for name in ("rotate", "shift", "gain", "bits")))

    def is_winograd(self) -> bool:
        return "winograd" in self.details.get("methods", [])

    def baseline(self) -> Baseline | None:
        parts = [self.details.get(f"baseline_{name}") for name in Baseline._fields]
        return None if None in parts else Baseline(*map(torch.tensor, parts))

    def gains(self, side: str) -> Tensor | None:
        values = self.details.get(f"{side}_gains")
        return None if values is None else torch.tensor(values)


def converted_layers(model: ScriptModule) -> list[ConvertedLayer]:
    notes = getattr(model, "_jitquant_layers", None)
    if notes is None:
        raise ValueError("the model was not quantized by jitquant")
    users: dict[str, list[Node]] = collections.defaultdict(list)
    for method_name in sorted(model._c._method_names(), key=lambda name: name != "forward"):
        for name, node in packed_users(method(model, method_name).graph):
            users[name].append(node)

    layers = []
    sites: collections.Counter[tuple[str, str]] = collections.Counter()
    for note in notes:
        names = note["packed"].split()
        nodes = users[names[0]] if names else []
        # A module that is called twice has a note and an op for each call.
        site = sites[note["path"], note["packed"]]
        sites[note["path"], note["packed"]] += 1
        layers.append(
            ConvertedLayer(
                **{key: note[key] for key in ("path", "op", "scheme", "reason")},
                details=json.loads(note["details"] or "{}"),
                folded=note["folded"].split(),
                packed={name: getattr(model, name) for name in names},
                float_bytes=int(note["float_bytes"]),
                node=nodes[min(site, len(nodes) - 1)] if nodes else None,
            )
        )
    return layers
