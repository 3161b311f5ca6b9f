"""Time and memory around a model's calls: converting it, loading it, and serving it for long. Linux only."""

import argparse
import itertools
import multiprocessing
import resource
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch import nn

import jitquant
import models

DEFAULT = {"": jitquant.default_qconfig}


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def set_up() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)


def in_new_process(function: Callable[..., str], *args: Any) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), set_up) as pool:
        print(pool.submit(function, *args).result(), flush=True)


def resnet50() -> nn.Module:
    return jitquant.script(models.pretrained(models.ResNet((3, 4, 6, 3), True), "timm/resnet50.a1_in1k"))


def conversion(name: str, model: nn.Module, batches: Any) -> str:
    start = time.perf_counter()
    prepared = jitquant.prepare_jit(model, DEFAULT)
    after_prepare = time.perf_counter()
    for batch in batches:
        prepared(batch)
    after_calibration = time.perf_counter()
    jitquant.convert_jit(prepared)
    return (
        f"{name}: prepare {after_prepare - start:.2f} s, calibrate {after_calibration - after_prepare:.1f} s,"
        f" convert {time.perf_counter() - after_calibration:.2f} s,"
        f" peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB"
    )


def by_images(count: int) -> str:
    batches = (torch.randn(8, 3, 224, 224) for _ in range(count // 8))
    return conversion(f"ResNet-50 on {count} images", resnet50(), batches)


def save_both(folder: Path) -> str:
    x = torch.randn(2, 3, 224, 224)
    jitquant.save(
        jitquant.quantize_jit(resnet50(), DEFAULT, lambda m, batch: m(batch), [x]), folder / "jitquant.pt"
    )
    theirs = {"": torch.ao.quantization.get_default_qconfig("x86")}
    jitquant.save(
        torch.ao.quantization.quantize_jit(resnet50(), theirs, lambda m, batch: m(batch), [x]),
        folder / "torch.pt",
    )
    return "ResNet-50, from a file to the first result:"


def first_result(path: Path) -> str:
    x, before, start = torch.randn(1, 3, 224, 224), resident_mb(), time.perf_counter()
    model = jitquant.load(path)
    model(x)
    elapsed, grown = time.perf_counter() - start, resident_mb() - before
    size = path.stat().st_size / 1e6
    return f"{path.stem}: {elapsed * 1e3:.0f} ms, {grown:.0f} MB more resident, file {size:.1f} MB"


def serving() -> str:
    features = [nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=1, groups=16)]
    model = nn.Sequential(
        *features, nn.AdaptiveAvgPool2d((None, 8)), nn.Linear(8, 64), nn.GELU(), nn.Linear(64, 8)
    )
    quantized = jitquant.quantize(model.eval(), [torch.randn(4, 3, 32, 32)])
    shapes = itertools.cycle(itertools.product(range(1, 4), [3], range(5, 60), range(8, 70)))
    sizes = []
    for _ in range(5):
        for shape in itertools.islice(shapes, 20_000):
            quantized(torch.zeros(shape))
        sizes.append(f"{resident_mb():.0f}")
    return f"Resident MB after each 20,000 calls of changing shape: {', '.join(sizes)}"


def main() -> None:
    parts = ["images", "load", "serving"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    wanted = parser.parse_args().only
    for count in (64, 640) if "images" in wanted else ():
        in_new_process(by_images, count)
    if "load" in wanted:
        with tempfile.TemporaryDirectory() as folder:
            in_new_process(save_both, Path(folder))
            for path in sorted(Path(folder).iterdir()):
                in_new_process(first_result, path)
    if "serving" in wanted:
        in_new_process(serving)


if __name__ == "__main__":
    main()
