"""The speed of single small layers in int8 over that in float, which sets the least size to quantize."""

import time
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

import jitquant

QCONFIGS = {"": jitquant.QConfig(every_layer=True)}


def cases() -> Iterator[tuple[str, nn.Module, list[tuple[int, ...]]]]:
    """Each layer, with the shapes of a small, a middling and a large input."""
    sizes = [(4, 4), (16, 16), (32, 32), (32, 64), (64, 32), (64, 64), (128, 128)]
    for inputs, outputs in [*sizes, (4, 512), (8, 512), (16, 512), (256, 4), (256, 16), (768, 2), (4096, 1)]:
        yield f"linear {inputs}x{outputs}", nn.Linear(inputs, outputs), [(n, inputs) for n in (1, 32, 1024)]
    for inputs, outputs, kernel in [
        (1, 1, 3),
        (3, 3, 1),
        (4, 4, 1),
        (8, 8, 1),
        (1, 8, 3),
        (4, 4, 3),
        (8, 8, 3),
    ]:
        shapes = [(1, inputs, side, side) for side in (8, 32, 128)]
        yield f"conv {inputs}x{outputs}x{kernel}x{kernel}", nn.Conv2d(inputs, outputs, kernel), shapes
    for width in (4, 8, 16, 32):
        yield f"lstm {width}x{width}", nn.LSTM(width, width), [(32, n, width) for n in (1, 8, 64)]


def seconds(model: Callable[[Tensor], object], x: Tensor) -> float:
    """The best of several rounds, in the process's own CPU time."""
    rounds = []
    for _ in range(5):
        start = time.process_time()
        for _ in range(30):
            model(x)
        rounds.append((time.process_time() - start) / 30)
    return min(rounds)


@torch.no_grad()
def main() -> None:
    torch.set_num_threads(1)
    for name, layer, shapes in cases():
        inputs = [torch.randn(shape) for shape in shapes]
        traced = jitquant.trace(layer.eval(), inputs[0])
        quantized = jitquant.quantize_jit(traced, QCONFIGS, lambda model, x: model(x), [inputs[1]])
        frozen = jitquant.fuse_conv_bn_jit(traced)
        print(f"{name:16}", *(f"{seconds(frozen, x) / seconds(quantized, x):6.2f}x" for x in inputs))


if __name__ == "__main__":
    main()
