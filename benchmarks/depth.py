"""How the time to prepare and convert a model grows with its number of layers."""

import argparse
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import jitquant
import models

WIDTH = 16


def residual() -> nn.Module:
    """Small weights keep the values finite at any depth."""
    block = models.Residual(8, 8, 1, False)
    for conv in (module for module in block.modules() if isinstance(module, nn.Conv2d)):
        conv.weight *= 0.1
    return block


class Block(nn.Module):
    """A transformer's block of four layers."""

    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.first, self.second = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).chunk(3, -1)
        x = self.first(x + self.out(nn.functional.scaled_dot_product_attention(q, k, v)))
        return self.second(x + self.down(nn.functional.gelu(self.up(x))))


# Each with the layers in one block, and the shape of a batch.
KINDS: dict[str, tuple[Callable[[], nn.Module], int, tuple[int, ...]]] = {
    "linear": (lambda: nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU()), 1, (64, WIDTH)),
    "convolution": (lambda: nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 1), nn.ReLU()), 1, (2, WIDTH, 8, 8)),
    "residual": (residual, 2, (2, 8, 8, 8)),
    "transformer": (Block, 4, (4, 16, WIDTH)),
}


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.process_time()
    return function(*arguments), time.process_time() - start


@torch.no_grad()
def seconds(kind: str, layers: int, is_traced: bool, repeats: int) -> float:
    """The least CPU time of prepare and convert together. Compiling and calibrating are not counted."""
    make, layers_per_block, shape = KINDS[kind]
    torch.manual_seed(0)
    model, x = nn.Sequential(*(make() for _ in range(layers // layers_per_block))).eval(), torch.randn(shape)
    compiled = jitquant.trace(model, x, check_trace=False) if is_traced else jitquant.script(model)
    times = []
    for _ in range(repeats):
        prepared, preparing = timed(jitquant.prepare_jit, compiled, {"": jitquant.default_qconfig})
        with jitquant.torchscript.optimized_execution(False):
            prepared(x)
        times.append(preparing + timed(jitquant.convert_jit, prepared)[1])
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS), help=", ".join(KINDS))
    parser.add_argument("--trace", action="store_true", help="trace the models instead of scripting them")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    print("| model | 100 layers, s | 1,000 layers, s | ratio |\n|---|--:|--:|--:|")
    for kind in options.kinds:
        few, many = (seconds(kind, layers, options.trace, options.repeats) for layers in (100, 1000))
        print(f"| {kind} | {few:.2f} | {many:.2f} | {many / few:.1f} |", flush=True)


if __name__ == "__main__":
    main()
