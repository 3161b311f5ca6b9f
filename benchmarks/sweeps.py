"""Time each operator on odd and large shapes, beside its float form and the CPU's int8 peak.

Both forms are called from TorchScript, as they are in a model. The last rows are whole models, which
`quantize` converts. They have the shapes on which int8 has the least to gain.
"""

import argparse
import re
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import jitquant

ops = torch.ops.jitquant
SCALE = 0.03
IN, OUT = f"{SCALE}, 0", "0.5, 128"


class Case(NamedTuple):
    name: str
    ours: Callable[[], Any]
    original: Callable[[], Any]
    # Of int8. None for an op that is bound by memory or by float arithmetic.
    multiplies: int | None = None


def seconds(run: Callable[[], Any], budget: float = 0.06) -> float:
    times: list[float] = []
    while len(times) < 4 or sum(times[1:]) < budget:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def scripted(expression: str, **values: Any) -> Callable[[], Any]:
    """A call of the TorchScript function that evaluates `expression` on those `values` that it names."""
    used = {name: value for name, value in values.items() if re.search(rf"\b{name}\b", expression)}
    types = ("Tensor" if isinstance(value, Tensor) else value._type() for value in used.values())
    parameters = ", ".join(f"{name}: {kind}" for name, kind in zip(used, types, strict=True))
    unit = torch._C.CompilationUnit()
    unit.define(
        f"def run({parameters}):\n  return {expression}\n", {"jitquant": ops, "aten": torch.ops.aten}.get
    )
    return partial(unit.run, *used.values())


def case(name: str, ours: str, original: str, multiplies: int | None = None, **values: Any) -> Case:
    return Case(
        name, scripted(f"jitquant.{ours}", **values), scripted(f"aten.{original}", **values), multiplies
    )


def weight(*shape: int, channel_axis: int = 0) -> tuple[Tensor, tuple[Tensor, ...]]:
    """A float weight, and the arguments that pack it."""
    values, channels = torch.randint(-127, 128, shape, dtype=torch.int8), shape[channel_axis]
    return values / 127, (
        values,
        torch.full((channels,), 1 / 127),
        torch.zeros(channels, dtype=torch.int32),
        None,
    )


def image(*shape: int) -> tuple[Tensor, Tensor]:
    """Channels-last, which suits torch's float kernels best too."""
    q = torch.randint(0, 256, shape, dtype=torch.uint8).movedim(1, -1).contiguous().movedim(-1, 1)
    return q, q * SCALE


def linears(rows: int, inputs: int, outputs: int) -> Iterator[Case]:
    (w, parts), (q, x) = weight(outputs, inputs), image(rows, inputs)
    values = {
        "q": q,
        "x": x,
        "w": w,
        "packed": ops.linear_prepack(*parts),
        "halves": ops.linear_fp16_prepack(w),
    }
    shape, count = f"{rows}x{inputs}x{outputs}", rows * inputs * outputs
    yield case(f"linear {shape}", f"linear(q, {IN}, packed, {OUT})", "linear(x, w)", count, **values)
    yield case(f"linear_dynamic {shape}", "linear_dynamic(x, packed)", "linear(x, w)", count, **values)
    yield case(f"linear_fp16 {shape}", "linear_fp16(x, halves)", "linear(x, w)", **values)


def conv(shape: tuple[int, ...], outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> Case:
    op, (q, x) = f"conv{len(shape) - 2}d", image(*shape)
    w, parts = weight(outputs, shape[1] // groups, *[kernel] * (len(shape) - 2))
    geometry = stride, kernel // 2, 1, groups
    values = {"q": q, "x": x, "w": w, "packed": getattr(ops, f"{op}_prepack")(*parts, *geometry)}
    count = getattr(torch, op)(x, w, None, *geometry).numel() * w[0].numel()
    name = f"{op} {shape} to {outputs}, k{kernel} s{stride} g{groups}"
    original = f"{op}(x, w, None, {stride}, {kernel // 2}, 1, {groups})"
    return case(name, f"{op}(q, {IN}, packed, {OUT})", original, count, **values)


def transposed(shape: tuple[int, ...], outputs: int, kernel: int) -> Case:
    (q, x), (w, parts) = image(*shape), weight(shape[1], outputs, kernel, kernel, channel_axis=1)
    values = {"q": q, "x": x, "w": w, "packed": ops.conv_transpose2d_prepack(*parts, 2)}
    name, count = f"conv_transpose2d {shape} to {outputs}, k{kernel} s2", x.numel() * w[0].numel()
    return case(
        name, f"conv_transpose2d(q, {IN}, packed, {OUT})", "conv_transpose2d(x, w, None, 2)", count, **values
    )


def elementwise(shape: tuple[int, ...]) -> Iterator[Case]:
    (q, x), (r, y) = image(*shape), image(*shape)
    for ours, original in [
        (f"add(q, {IN}, r, {IN}, {OUT})", "add(x, y)"),
        ("relu(q, 9)", "relu(x)"),
        ("max_pool2d(q, 3, 2, 1)", "max_pool2d(x, 3, 2, 1)"),
        (f"avg_pool2d(q, {IN}, 2, scale={SCALE})", "avg_pool2d(x, 2)"),
        (f"adaptive_avg_pool2d(q, {IN}, 1, {OUT})", "adaptive_avg_pool2d(x, 1)"),
    ]:
        yield case(f"{ours.partition('(')[0]} {shape}", ours, original, q=q, r=r, x=x, y=y)


def sequence_ops(tokens: int, heads: int, width: int) -> Iterator[Case]:
    q, k, v = torch.randn(3, 1, tokens, heads, width).transpose(2, 3)
    x, gain = torch.randn(tokens, heads * width), torch.ones(heads * width)
    ours, original = "attention(q, k, v, allow_int8=True)", "scaled_dot_product_attention(q, k, v)"
    yield case(f"attention {tokens}x{heads}x{width}", ours, original, q=q, k=k, v=v)
    ours, original = "layer_norm(x, x, gain, gain, 1e-5)", f"layer_norm(x + x, [{len(gain)}], gain, gain)"
    yield case(f"layer_norm {tokens}x{len(gain)}", ours, original, x=x, gain=gain)


def cases() -> Iterator[Case]:
    for shape in [
        (1, 67, 13),
        (3, 1000, 1001),
        (17, 333, 777),
        (250, 31, 2049),
        (1000, 4099, 65),
        (1024, 2048, 2048),
    ]:
        yield from linears(*shape)
    yield conv((1, 3, 299, 299), 40, 3, 2)
    yield conv((1, 3, 97, 131), 64, 7, 2)
    yield conv((1, 1, 28, 28), 6, 5)
    yield conv((2, 37, 45, 61), 53, 3)
    yield conv((1, 200, 19, 19), 1000, 1)
    yield conv((4, 128, 128, 128), 128, 3)
    yield conv((1, 128, 30, 30), 128, 3, groups=32)
    yield conv((1, 72, 75, 75), 72, 5, 2, groups=72)
    yield conv((1, 250, 33, 33), 250, 3, groups=250)
    yield conv((1, 96, 56, 56), 96, 7, groups=96)
    yield conv((1, 80, 3001), 384, 3)
    yield conv((1, 24, 9, 33, 33), 48, 3)
    yield transposed((1, 96, 37, 37), 48, 2)
    yield transposed((1, 64, 50, 50), 3, 4)
    for shape in [(1, 3, 301, 299), (1, 37, 13, 17), (8, 256, 56, 56)]:
        yield from elementwise(shape)
    for shape in [(7, 3, 40), (77, 8, 64), (1500, 6, 64)]:
        yield from sequence_ops(*shape)


def whole(name: str, model: nn.Module, *shape: int, qconfig: Any = jitquant.default_qconfig) -> Case:
    """The float model is frozen, and both get contiguous floats."""
    x = torch.randn(shape)
    traced = jitquant.trace(model.eval(), x)
    ours = jitquant.quantize(traced, [x], qconfig_dict={"": qconfig})
    original = jitquant.fuse_conv_bn_jit(traced)
    return Case(f"model: {name} {shape}", partial(ours, x), partial(original, x))


def mlp(*widths: int) -> nn.Module:
    layers = [module for pair in pairwise(widths) for module in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def grouped(channels: int, width: int, kernel: int, **options: Any) -> nn.Module:
    return nn.Conv2d(channels, channels, kernel, padding=kernel // 2, groups=channels // width, **options)


def models() -> Iterator[Case]:
    for channels, kernel, side in [
        (3, 5, 224),
        (3, 11, 224),
        (8, 5, 128),
        (32, 3, 112),
        (96, 7, 56),
        (64, 1, 56),
    ]:
        yield whole(f"depthwise k{kernel}", grouped(channels, 1, kernel), 1, channels, side, side)
    yield whole("dilated depthwise k3", grouped(64, 1, 3, dilation=2), 1, 64, 56, 56)
    yield whole("depthwise k3 s2", grouped(64, 1, 3, stride=2), 1, 64, 112, 112)
    yield whole("depthwise k31", nn.Conv1d(256, 256, 31, padding=15, groups=256), 1, 256, 500)
    yield whole("depthwise k4", nn.Conv1d(512, 512, 4, padding=3, groups=512), 1, 512, 500)
    yield whole("depthwise k4 s2, transposed", nn.ConvTranspose2d(64, 64, 4, 2, 1, groups=64), 1, 64, 56, 56)
    for width in (2, 3, 4, 6):
        yield whole(f"groups of {width}, k3", grouped(96, width, 3), 1, 96, 56, 56)
    yield whole("groups of 2 to 1, k3", nn.Conv2d(128, 64, 3, groups=64), 1, 128, 56, 56)
    yield whole("groups of 8, k1", grouped(64, 8, 1), 1, 64, 56, 56)
    for inputs, outputs, kernel in [(1, 16, 3), (3, 64, 1), (64, 3, 1), (64, 1, 3), (16, 16, 1), (1, 1, 15)]:
        yield whole(f"conv to {outputs}, k{kernel}", nn.Conv2d(inputs, outputs, kernel), 1, inputs, 128, 128)
    yield whole("three convs k1", nn.Sequential(*(nn.Conv2d(16, 16, 1) for _ in range(3))), 1, 16, 128, 128)
    yield whole("depthwise k9", grouped(64, 1, 9), 1, 64, 56, 56)
    yield whole("conv to 1, k255", nn.Conv1d(1, 1, 255), 1, 1, 16000)
    for widths, rows in [
        ((3, 16, 1), 20000),
        ((3, 512, 4), 5000),
        ((8, 128, 8), 20000),
        ((16, 64), 5000),
        ((64, 16), 5000),
        ((32, 32, 32, 32), 1),
    ]:
        yield whole(f"mlp {'-'.join(map(str, widths))}", mlp(*widths), rows, widths[0])
    for widths in [(64, 64, 64), (256, 256, 256), (512, 1024, 512, 256, 16), (768, 3072, 768)]:
        name = f"fp16 mlp {'-'.join(map(str, widths))}"
        yield whole(name, mlp(*widths), 1, widths[0], qconfig=jitquant.float16_dynamic_qconfig)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    threads = parser.parse_args().threads
    torch.set_num_threads(threads)
    # A multiply that fits in cache and has no remainders runs at the rate of the dot-product instruction.
    ideal = next(linears(240 * threads, 2048, 256))
    peak = 240 * threads * 2048 * 256 / seconds(ideal.ours, 0.5)
    print(f"{jitquant.isa()}, {threads} thread(s), peak {peak / 1e9:.0f} GMAC/s")
    print(f"{'':58}{'ms':>9}{'vs float':>10}{'of peak':>9}")
    for row in chain(cases(), models()):
        ours, original = seconds(row.ours), seconds(row.original)
        share = f"{row.multiplies / ours / peak:9.0%}" if row.multiplies else ""
        print(f"{row.name:58}{ours * 1e3:9.4f}{original / ours:9.1f}x{share}", flush=True)


if __name__ == "__main__":
    main()
