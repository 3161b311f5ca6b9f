"""What the examples print about a float model and its quantized form."""

import statistics
import tempfile
import timeit
from pathlib import Path

import torch
from torch import Tensor, nn

import jitquant


def sqnr_db(want: Tensor, got: Tensor) -> float:
    return float(20 * torch.log10(want.norm() / (want - got).norm()))


def print_comparison(model: nn.Module, quantized: nn.Module, inputs: tuple[Tensor, ...]) -> nn.Module:
    """Save and reload both models, print their sizes and latencies, and return the reloaded int8 one."""
    print(f"{torch.get_num_threads()} threads, {jitquant.isa()} kernels")
    with tempfile.TemporaryDirectory() as folder:
        for name, module in (("float", model), ("int8", quantized)):
            path = Path(folder) / f"{name}.pt"
            jitquant.save(module, path)
            loaded = jitquant.load(path)
            times = timeit.repeat(lambda run=loaded: run(*inputs), number=1, repeat=40)
            print(f"{name:6}{path.stat().st_size / 1e6:8.1f} MB{statistics.median(times) * 1e3:8.2f} ms")
    return loaded
