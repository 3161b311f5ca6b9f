"""Accuracy and speed of convolutional models on inputs of other ranges, and without calibration."""

import argparse
from pathlib import Path

import torch
from inputs import Data
from peers import median_ms, sqnr_db
from torch import Tensor, nn
from workloads import WORKLOADS

import jitquant

FACTORS = 1, 0.1, 4


def cell(model: nn.Module, quantized: nn.Module, batches: list[Tensor]) -> str:
    refitted = samples = 0
    results = []
    for batch in batches:
        torch.ops.jitquant.count_refits()
        results.append(quantized(batch))
        counts = torch.ops.jitquant.count_refits()
        refitted, samples = refitted + counts[0], samples + counts[1]
    db = sqnr_db(torch.cat(results), torch.cat([model(batch) for batch in batches]))
    ms = median_ms({"float": model, "int8": quantized}, (batches[0][:1],), 1)
    return f"{db} dB, {ms['float'] / ms['int8']:.1f}x, {refitted / samples:.1%}"


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["resnet18", "resnet50", "mobilenetv2"])
    parser.add_argument("--images", type=Path, help="a folder of photographs")
    parser.add_argument("--batches", type=int, help="test on only so many batches of 8")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(
        "Each cell has the SQNR, the speed relative to float, and the share of samples on the slower path.\n"
    )
    print("| model |", " | ".join(f"inputs times {x}" for x in FACTORS), "| no calibration |")
    for name in options.workloads:
        work = WORKLOADS[name](Data(options.images, None))
        model, test = torch.jit.freeze(work.scripted()), [x for (x,) in work.test[: options.batches]]
        calibrated = jitquant.quantize(work.model, work.calibration)
        cells = [cell(model, calibrated, [factor * x for x in test]) for factor in FACTORS]
        print(
            f"| {name} |",
            " | ".join(cells),
            "|",
            cell(model, jitquant.quantize(work.model), test),
            "|",
            flush=True,
        )


if __name__ == "__main__":
    main()
