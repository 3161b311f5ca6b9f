"""Whether the times that `compare` gives to layers and other ops add up to the model's."""

import argparse

import torch
from torch import nn

import jitquant
import models

MODELS = {
    "feed-forward": (
        lambda: nn.Sequential(nn.Linear(384, 1536), nn.GELU(), nn.Linear(1536, 384)),
        (1, 500, 384),
    ),
    "resnet18": (lambda: models.ResNet((2, 2, 2, 2), False), (1, 3, 224, 224)),
}


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.set_num_threads(1)
    print("| model | whole, ms | layers, ms | other ops, ms | their share |\n|---|--:|--:|--:|--:|")
    for name, (make, shape) in MODELS.items():
        torch.manual_seed(0)
        model, batches = make().eval(), [torch.randn(shape) for _ in range(4)]
        result = jitquant.compare(model, jitquant.quantize(model, batches), batches[:1])
        whole, layers = result.quantized.latency_ms, sum(x.latency_ms or 0 for x in result.layers)
        others = sum(x.latency_ms for x in result.other_ops)
        print(f"| {name} | {whole:.2f} | {layers:.2f} | {others:.2f} | {(layers + others) / whole:.0%} |")


if __name__ == "__main__":
    main()
