"""Reads the XNNPACK graphs inside a .pte. Results alone cannot tell int8 from a silent fp32."""

import collections
import importlib.resources
import json
import tempfile
from pathlib import Path


def _graphs(path):
    from executorch.backends.xnnpack import serialization
    from executorch.backends.xnnpack.serialization.xnnpack_graph_serialize import XNNHeader
    from executorch.exir._serialize._flatbuffer import _flatc_decompile
    from executorch.exir._serialize._program import deserialize_pte_binary

    schema = importlib.resources.files(serialization) / "schema.fbs"
    for blob in deserialize_pte_binary(path.read_bytes()).program.backend_delegate_data:
        header = XNNHeader.from_bytes(blob.data[: XNNHeader.EXPECTED_LENGTH])
        with tempfile.TemporaryDirectory() as folder:
            graph = Path(folder) / "graph.bin"
            graph.write_bytes(blob.data[header.flatbuffer_offset :][: header.flatbuffer_size])
            _flatc_decompile(folder, str(schema), str(graph), ["--raw-binary"])
            yield json.loads(graph.with_suffix(".json").read_text())


def delegated_layers(path):
    """Counts (kind of layer, type of its input, of its weight, of its output)."""
    layers = collections.Counter()
    for graph in _graphs(path):
        values = (x["xvalue_union"].get("tensor_value", x["xvalue_union"]) for x in graph["xvalues"])
        types = {x["id_out"]: x["datatype"].removeprefix("xnn_datatype_") for x in values}
        for node in graph["xnodes"]:
            if "filter_id" in (fields := node["xnode_union"]):
                ids = (fields[key] for key in ("input1_id", "filter_id", "output_id"))
                layers[(node["xnode_union_type"], *(types[x] for x in ids))] += 1
    return layers
