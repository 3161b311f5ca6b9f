"""Score and time the mobile exports beside torch's own quantizer with QNNPACK, one sample in each call."""

import argparse
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from engines import Runner, calibrate
from inputs import Data
from peers import CACHE, median_ms, output, sqnr_db
from torch import Tensor
from torch.ao import quantization as ao
from workloads import WORKLOADS, Inputs, Workload

import jitquant

FOLDER = Path(__file__).parent
sys.path.append(str(FOLDER.parent / "tests"))
from export.delegates import delegated_layers  # noqa: E402

DEFAULT = ["resnet18", "mobilenetv2", "minilm", "lstm"]
NEED_ONLY_TORCH = ["stock.ptl", "torch-static.ptl", "torch-dynamic.ptl"]


def writers(work: Workload, folder: Path, example: Inputs) -> dict[str, Callable[[Path], object]]:
    def export(ops: str) -> Callable[[Path], object]:
        return lambda path: jitquant.export_for_mobile(jitquant.load(folder / "model.pt"), path, ops, example)

    def static(path: Path) -> None:
        qconfigs = {"": ao.get_default_qconfig("qnnpack")}
        ao.quantize_jit(work.scripted(), qconfigs, calibrate, [work])._save_for_lite_interpreter(str(path))

    def dynamic(path: Path) -> None:
        qconfigs = {"": ao.per_channel_dynamic_qconfig}
        ao.quantize_dynamic_jit(work.scripted(), qconfigs)._save_for_lite_interpreter(str(path))

    files = {
        "model.pt": lambda path: jitquant.save(jitquant.quantize(work.scripted(), work.calibration), path),
        "jitquant.ptl": export("jitquant"),
        "stock.ptl": export("stock"),
        "executorch.pte": export("executorch"),
        "torch-static.ptl": static,
    }
    return files if example[0].dim() == 4 else files | {"torch-dynamic.ptl": dynamic}


def runner(path: Path) -> Runner:
    if path.suffix == ".pt":
        return jitquant.load(path)
    if path.suffix == ".ptl":
        module = torch._C._load_for_lite_interpreter(str(path), None)
        return lambda *inputs: module.forward(inputs)
    from executorch.extension.pybindings.portable_lib import _unsafe_reset_threadpool
    from executorch.runtime import Runtime

    _unsafe_reset_threadpool(1)
    method = Runtime.get().load_program(path).load_method("forward")
    return lambda *inputs: method.execute(inputs)[0]


def in_other_process(program: list[str | Path], path: Path, inputs: object) -> Tensor:
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder) / "inputs.pt", Path(folder) / "outputs.pt"
        torch.save(inputs, given)
        subprocess.run([*program, path, given, result], check=True)
        return torch.load(result, weights_only=False)


def outputs(run: Runner, samples: list[Inputs]) -> Tensor:
    return torch.cat([output(run, inputs) for inputs in samples])


def measure(work: Workload, folder: Path, args: argparse.Namespace) -> None:
    rows = (zip(*(x.split(1) for x in batch), strict=True) for batch in work.test)
    samples = [tuple(x.clone() for x in row) for batch in rows for row in batch]
    runners = {}
    for name, write in writers(work, folder, samples[0]).items():
        if name not in args.skip:
            if not (folder / name).exists():
                write(folder / name)
            runners[name] = runner(folder / name)
            for _ in range(3):
                runners[name](*samples[0])

    want = outputs(work.model, samples) if args.accuracy else None
    for name, ms in median_ms(runners, samples[0], threads=1).items():
        path = folder / name
        row: dict[str, object] = {"MB": round(path.stat().st_size / 1e6, 1), "ms": round(ms, 3)}
        if want is not None and name in NEED_ONLY_TORCH:
            results = iter(in_other_process([args.python, FOLDER / "run_lite.py"], path, samples))
            row["sqnr_db"] = sqnr_db(outputs(lambda *_, results=results: next(results), samples), want, 2)
        elif want is not None:
            row["sqnr_db"] = sqnr_db(outputs(runners[name], samples), want, 2)
        if want is not None and name == "jitquant.ptl":
            model = runners["model.pt"]
            row["same bits"] = all(torch.equal(runners[name](*x), model(*x)) for x in samples)
            if args.cpp:
                row["in C++"] = torch.equal(
                    in_other_process([args.cpp], path, work.test[0]), model(*work.test[0])
                )
        if want is not None and path.suffix == ".pte":
            row["delegated"] = dict(delegated_layers(path))
        print(f"== {name:18} {row}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"default: {', '.join(DEFAULT)}")
    parser.add_argument("--images", type=Path, metavar="DIR", help="as in peers.py")
    parser.add_argument("--text", type=Path, metavar="FILE", help="as in peers.py")
    parser.add_argument("--accuracy", action="store_true", help="also score outputs against the float model")
    parser.add_argument("--python", default=sys.executable, help="scores the files that need only torch")
    parser.add_argument("--cpp", metavar="PROGRAM", help="examples/cpp's run, whose bits are then compared")
    parser.add_argument("--skip", nargs="*", default=[], metavar="FILE", help="such as executorch.pte")
    parser.add_argument("--keep", action="store_true", help="use the files of the last run again")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.backends.quantized.engine = "qnnpack"
    data = Data(args.images, args.text)
    for name in args.workloads or DEFAULT:
        folder = CACHE / data.fingerprint / name / "mobile"
        folder.mkdir(parents=True, exist_ok=True)
        for file in [] if args.keep else folder.iterdir():
            file.unlink()
        print(f"== {name}")
        with torch.no_grad():
            measure(WORKLOADS[name](data), folder, args)


if __name__ == "__main__":
    main()
