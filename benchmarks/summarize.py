"""Turn the JSON files of peers.py into the table and the plot of docs/performance.md."""

import argparse
import json
import statistics
from pathlib import Path

from matplotlib.figure import Figure

OURS = "jitquant-default"
PEERS = {"torch int8": "torch-", "ONNX Runtime": "ort-", "OpenVINO": "openvino"}


def best_times(engines: dict[str, dict], shape: str) -> dict[str, float]:
    """The fastest int8 engine of each peer that ran."""
    int8 = {name: row["ms"][shape] for name, row in engines.items() if "ms" in row and "-fp" not in name}
    times = {peer: [ms for name, ms in int8.items() if name.startswith(x)] for peer, x in PEERS.items()}
    return {peer: min(ms) for peer, ms in times.items() if ms}


def table(results: dict[str, dict]) -> dict[str, float]:
    """Prints it, and returns the lead over the fastest peer in each row."""
    rows = {
        f"{workload} {shape}": {
            "float": engines["torch-fp32"]["ms"][shape],
            **best_times(engines, shape),
            "jitquant": ours,
        }
        for workload, engines in results.items()
        for shape, ours in engines[OURS]["ms"].items()
    }
    columns = list(max(rows.values(), key=len))
    print(f"| workload | {' | '.join(columns)} | lead |\n|---{'|--:' * (len(columns) + 1)}|")
    leads = {
        name: min(ms[peer] for peer in PEERS if peer in ms) / ms["jitquant"] for name, ms in rows.items()
    }
    for name, ms in rows.items():
        times = " | ".join(f"{ms[x]:.3g}" if x in ms else "" for x in columns)
        print(f"| {name} | {times} | {leads[name]:.2f}x |")
    print(f"| geometric mean {'| ' * len(columns)}| {statistics.geometric_mean(leads.values()):.2f}x |\n")
    return leads


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", metavar="LABEL=FILE", help='such as "1 thread=one.json"')
    parser.add_argument("--plot", type=Path, required=True)
    args = parser.parse_args()
    figure = Figure(figsize=(7, 6), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(args.runs)
    for index, run in enumerate(args.runs):
        label, _, path = run.partition("=")
        print(label)
        leads = table(json.loads(Path(path).read_text())["engines"])
        axes.barh(
            [row + index * height for row in range(len(leads))], list(leads.values()), height, label=label
        )
        axes.set_yticks([row + 0.4 - height / 2 for row in range(len(leads))], list(leads))
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("Speed relative to the fastest of torch, ONNX Runtime and OpenVINO")
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=2)
    figure.savefig(args.plot, dpi=100)


if __name__ == "__main__":
    main()
