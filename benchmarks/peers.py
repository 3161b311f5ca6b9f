"""Time and score jitquant beside its peers, on the same models and inputs, in one run."""

import argparse
import json
import os
import statistics
import time
import warnings
from pathlib import Path

os.environ.update(
    CI="true", ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1"
)  # the peers send nothing

import torch
from engines import ENGINES, OTHER_INT8, TORCH_INT8, Runner
from inputs import Data
from workloads import EXTRA, WORKLOADS, Inputs, Workload

CACHE = Path.home() / ".cache" / "jitquant-benchmarks"
COMPARISONS = {
    "default over the fastest int8 peer": ("jitquant-default", [*TORCH_INT8, *OTHER_INT8]),
    "default over torch int8": ("jitquant-default", [*TORCH_INT8]),
    "dynamic over dynamic peers": (
        "jitquant-dynamic",
        ["torch-dynamic", "torch-eager-dynamic", "ort-dynamic"],
    ),
    "fp16 over torch fp16": ("jitquant-fp16", ["torch-fp16", "torch-eager-fp16"]),
}
ROUNDS, ROUND_SECONDS = 5, 0.15
SETTLE_SECONDS = 0.25  # lets the previous engine's spinning workers go to sleep


def median_ms(runners: dict[str, Runner], inputs: Inputs, threads: int) -> dict[str, float]:
    """Engines take turns, so that drift in the machine's speed hits all of them alike."""
    samples: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(ROUNDS):
        for name, run in runners.items():
            time.sleep(SETTLE_SECONDS if threads > 1 else 0)
            run(*inputs)
            start = last = time.perf_counter()
            while last - start < ROUND_SECONDS:
                run(*inputs)
                now = time.perf_counter()
                samples[name].append(now - last)
                last = now
    return {name: statistics.median(times) * 1e3 for name, times in samples.items()}


def output(run: Runner, inputs: Inputs) -> torch.Tensor:
    """Per-token outputs are zeroed at padding, which nobody reads."""
    out = run(*inputs).clone()
    return out * inputs[1].unsqueeze(-1) if len(inputs) == 2 and out.dim() == 3 else out


def outputs(run: Runner, work: Workload) -> torch.Tensor:
    return torch.cat([output(run, inputs) for inputs in work.test])


def sqnr_db(got: torch.Tensor, want: torch.Tensor, digits: int = 1) -> float:
    return round(float(20 * torch.log10(want.norm() / (want - got).norm().clamp_min(1e-20))), digits)


def engines_for(work: Workload, wanted: list[str]) -> list[str]:
    names = [name for name in ENGINES if not wanted or any(name.startswith(w) for w in wanted)]
    convolutional = work.calibration[0][0].dim() == 4 and not work.transformer
    return [name for name in names if not (convolutional and ("dynamic" in name or "fp16" in name))]


def measure(cache: Path, work: Workload, wanted: list[str], threads: int, accuracy: bool) -> dict[str, dict]:
    cache.mkdir(parents=True, exist_ok=True)
    rows: dict[str, dict] = {}
    runners: dict[str, Runner] = {}
    want = outputs(work.model, work) if accuracy else None
    want_timed = [output(work.model, inputs) for inputs in work.timed.values()]
    for engine in engines_for(work, wanted):
        try:
            run = ENGINES[engine](work, cache, threads)
            for inputs in [*work.timed.values()] * 3:
                run(*inputs)
            rows[engine] = {} if want is None else {"sqnr_db": sqnr_db(outputs(run, work), want)}
            timed = zip(work.timed.values(), want_timed, strict=True)
            rows[engine]["timed_db"] = min(sqnr_db(output(run, inputs), y) for inputs, y in timed)
            runners[engine] = run
        except Exception as error:  # an engine that cannot run the model is a result too
            rows[engine] = {"failed": f"{type(error).__name__}: {str(error).strip().splitlines()[-1][:90]}"}
    for shape, inputs in work.timed.items():
        for engine, ms in median_ms(runners, inputs, threads).items():
            rows[engine].setdefault("ms", {})[shape] = round(ms, 4)
    return rows


def speedups(rows: dict[str, dict], ours: str, peers: list[str]) -> dict[str, float]:
    """For each shape, the time of the fastest of `peers` over the time of `ours`."""
    theirs = [rows[name]["ms"] for name in peers if "ms" in rows.get(name, {})]
    mine = rows.get(ours, {}).get("ms", {}) if theirs else {}
    return {shape: round(min(ms[shape] for ms in theirs) / time_ms, 2) for shape, time_ms in mine.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", help=f"default: {', '.join(WORKLOADS)}; also {', '.join(EXTRA)}"
    )
    parser.add_argument(
        "--images", type=Path, metavar="DIR", help="default: photographs that scikit-image ships"
    )
    parser.add_argument(
        "--text", type=Path, metavar="FILE", help="a sentence a line; default: Python's own help"
    )
    parser.add_argument("--engines", nargs="*", default=[], help=f"name prefixes, of {', '.join(ENGINES)}")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--accuracy", action="store_true", help="also score outputs against the float model")
    parser.add_argument("--json", type=Path, help="write every figure here")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(args.threads)
    data, results = Data(args.images, args.text), {}
    ratios: dict[str, dict[str, float]] = {title: {} for title in COMPARISONS}
    for name in args.workloads or WORKLOADS:
        with torch.no_grad():
            work = (WORKLOADS | EXTRA)[name](data)
            rows = results[name] = measure(
                CACHE / data.fingerprint / name, work, args.engines, args.threads, args.accuracy
            )
        print(f"== {name}, {args.threads} thread(s)")
        for engine, row in rows.items():
            print(f"== {engine:20} {row}", flush=True)
        for title, (ours, peers) in COMPARISONS.items():
            ratios[title] |= {
                f"{name} {shape}": ratio for shape, ratio in speedups(rows, ours, peers).items()
            }
        if args.json:
            args.json.write_text(json.dumps({"engines": results, "speedups": ratios}, indent=1))
    for title, row in ratios.items():
        if row:
            print(f"== {title}: geometric mean {statistics.geometric_mean(row.values()):.2f}x, {row}")
    failed = [
        f"{e} on {name}"
        for name, rows in results.items()
        for e in rows
        if e.startswith("jitquant") and "failed" in rows[e]
    ]
    if failed:
        raise SystemExit(f"== the means do not count, since these failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
