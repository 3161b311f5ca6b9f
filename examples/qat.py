"""Train a small CNN on handwritten digits, and quantize it after training and during it.

The data is scikit-learn's copy of the UCI optical digits (E. Alpaydin and C. Kaynak, 1998).
"""

import argparse
import copy
import statistics

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn

import jitquant

Data = tuple[Tensor, Tensor]


def block(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())


def network() -> nn.Module:
    return nn.Sequential(
        block(1, 8, 3),
        block(8, 8, 3, stride=2, groups=8),
        block(8, 16, 1),
        block(16, 16, 3, groups=16),
        block(16, 16, 1),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, 10),
    )


def halves(seed: int) -> tuple[Data, Data]:
    digits = load_digits()
    images, labels = torch.tensor(digits.images / 16).float()[:, None], torch.tensor(digits.target)
    first, second = train_test_split(range(len(labels)), test_size=0.5, stratify=labels, random_state=seed)
    return (images[first], labels[first]), (images[second], labels[second])


def train(model: nn.Module, data: Data, epochs: int, rate: float, freezes: bool = False) -> nn.Module:
    images, labels = data
    optimizer = torch.optim.Adam(model.train().parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    for epoch in range(epochs):
        # The last epochs then fit the very model that will be converted.
        if freezes and epoch == epochs // 2:
            jitquant.freeze_batch_norm(model)
            jitquant.enable_observers(model, False)
        for batch in torch.randperm(len(labels)).tensor_split(14):
            optimizer.zero_grad()
            F.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        schedule.step()
    return model.eval()


@torch.no_grad()
def accuracy(model: nn.Module, data: Data) -> float:
    return 100 * (model(data[0]).argmax(1) == data[1]).float().mean().item()


def run(seed: int, epochs: int) -> tuple[dict[str, float], float]:
    """Each model's accuracy, and the greatest gap between a converted model and its simulation."""
    torch.manual_seed(seed)
    training, test = halves(seed)
    start = train(network(), training, epochs, 0.02)
    # The float model gets the same further epochs that quantization-aware training does.
    further = epochs // 2, 0.003
    model = jitquant.script(train(copy.deepcopy(start), training, *further))
    scores, gap = {"float": accuracy(model, test)}, 0.0
    for bits in (8, 4):
        qconfig = jitquant.QConfig(weight_bits=bits)
        calibrated = jitquant.prepare_jit(model, {"": qconfig})
        calibrated(training[0])
        converted, debug = (jitquant.convert_jit(calibrated, debug=debug) for debug in (False, True))
        scores[f"{bits} bits, post-training"] = score = accuracy(converted, test)
        gap = max(gap, abs(score - accuracy(debug, test)))
        for name, quantize_backward in (("QAT", False), ("QAT, quantized gradients", True)):
            qconfig = jitquant.QConfig(weight_bits=bits, quantize_backward=quantize_backward)
            simulated = jitquant.prepare_qat_jit(jitquant.script(start), {"": qconfig})
            train(simulated, training, *further, freezes=True)
            scores[f"{bits} bits, {name}"] = score = accuracy(jitquant.convert_jit(simulated), test)
            gap = max(gap, abs(score - accuracy(simulated, test)))
    return scores, gap


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="each has its own split and initial weights")
    parser.add_argument("--epochs", type=int, default=40, help="in float; half as many follow")
    args = parser.parse_args()
    if args.seeds < 1 or args.epochs < 2:
        parser.error("it takes at least 1 seed and 2 epochs")

    torch.set_num_threads(1)  # the model is too small for more
    runs, gaps = zip(*(run(seed, args.epochs) for seed in range(args.seeds)), strict=True)
    print(f"{'test accuracy, %':<34}  mean   each seed")
    for name in runs[0]:
        scores = [scores[name] for scores in runs]
        print(f"{name:<34} {statistics.mean(scores):5.2f}  ", *(f"{score:5.2f}" for score in scores))
    print(f"Converted models differ from their simulations by at most {max(gaps):.2f} points.")


if __name__ == "__main__":
    main()
