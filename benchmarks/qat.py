"""Time fake quantization and a ResNet-18 training step, beside torch.ao's."""

import argparse
import copy
import statistics
import time
import warnings
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.ao import quantization as ao
from torch.ao.nn.quantized import FloatFunctional

import jitquant
from models import Residual, ResNet

Steps = dict[str, Callable[[], object]]


def compare(title: str, steps: Steps, seconds: float) -> None:
    """The contestants take turns, so that a drift of the machine reaches all of them."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    warm_up, least = 3, 5
    end = time.perf_counter() + seconds
    while len(times["jitquant"]) < warm_up + least or time.perf_counter() < end:
        for name, step in steps.items():
            start = time.perf_counter()
            step()
            times[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(each[warm_up:]) for name, each in times.items()}
    print(title)
    for name, median in medians.items():
        print(f"  {name:<36} {1e3 * median:10.4f} ms  {median / medians['jitquant']:5.2f}x")


def quantizer_steps(elements: int, per_channel: bool) -> Steps:
    channels = min(elements // 100, 1000)
    x = torch.randn(channels, elements // channels, requires_grad=True)
    gradient = torch.randn_like(x)
    settings = {"observer": ao.MovingAveragePerChannelMinMaxObserver} if per_channel else {}
    modules = {
        "jitquant": jitquant.FakeQuantize(**settings),
        "jitquant, quantized gradient": jitquant.FakeQuantizeWithBackward(**settings),
        "torch FakeQuantize": ao.FakeQuantize(**settings),
        "torch FusedMovingAvgObsFakeQuantize": ao.FusedMovingAvgObsFakeQuantize(**settings),
    }
    return {name: lambda m=m: torch.autograd.grad(m(x), x, gradient) for name, m in modules.items()}


class EagerResidual(nn.Module):
    """A basic block as torch's eager quantization needs it: fused, and with a module for the sum."""

    def __init__(self, block: Residual) -> None:
        super().__init__()
        self.block, self.sum = block, FloatFunctional()
        ao.fuse_modules_qat(block, [["conv1", "bn1", "act1"], ["conv2", "bn2"]], inplace=True)
        if isinstance(block.downsample, nn.Sequential):
            ao.fuse_modules_qat(block.downsample, ["0", "1"], inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.sum.add_relu(self.block.conv2(self.block.conv1(x)), self.block.downsample(x))


def eager_qat(model: ResNet) -> nn.Module:
    model = ao.fuse_modules_qat(model, ["conv1", "bn1", "act1"])
    for stage in (model.layer1, model.layer2, model.layer3, model.layer4):
        for index, block in enumerate(stage):
            stage[index] = EagerResidual(block)
    wrapped = ao.QuantWrapper(model)
    wrapped.qconfig = ao.get_default_qat_qconfig("x86")
    return ao.prepare_qat(wrapped)


def training_steps(batch: int) -> Steps:
    model = ResNet((2, 2, 2, 2), bottleneck=False)
    images, labels = torch.randn(batch, 3, 224, 224), torch.randint(1000, [batch])

    def step_of(model: nn.Module) -> Callable[[], None]:
        optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)

        def step() -> None:
            optimizer.zero_grad()
            F.cross_entropy(model(images), labels).backward()
            optimizer.step()

        return step

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch's eager quantization is deprecated
        theirs = eager_qat(model)
    ours = jitquant.prepare_qat_jit(jitquant.script(model), {"": jitquant.default_qat_qconfig})
    models = {"jitquant": ours, "torch eager QAT": theirs, "float": copy.deepcopy(model)}
    return {name: step_of(each) for name, each in models.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["quantizer", "resnet18"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--batch", type=int, default=8, help="for ResNet-18")
    parser.add_argument("--seconds", type=float, default=5, help="at least how long each comparison runs")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    if args.only != "resnet18":
        for elements in (10**3, 10**7):
            for scheme in ("tensor", "channel"):
                steps = quantizer_steps(elements, scheme == "channel")
                compare(f"forward and backward, {elements:,} elements, per {scheme}", steps, args.seconds)
    if args.only != "quantizer":
        compare(f"ResNet-18 step, batch {args.batch}", training_steps(args.batch), args.seconds)


if __name__ == "__main__":
    main()
