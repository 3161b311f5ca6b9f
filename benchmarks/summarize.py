"""Turn the JSON files of peers.py into the table and the plot of docs/performance.md."""

import argparse
import json
import statistics
from pathlib import Path

from matplotlib.figure import Figure

OURS = "jitquant-default"
PEERS = {"torch int8": "torch-", "ONNX Runtime": "ort-", "OpenVINO": "openvino"}


def best_times(engines: dict[str, dict], shape: str) -> dict[str, float]:
    """The fastest int8 engine of each peer."""
    int8 = {name: row["ms"][shape] for name, row in engines.items() if "ms" in row and "-fp" not in name}
    return {
        peer: min(ms for name, ms in int8.items() if name.startswith(prefix))
        for peer, prefix in PEERS.items()
    }


def table(results: dict[str, dict]) -> dict[str, float]:
    """Prints it, and returns the lead over the fastest peer in each row."""
    print(f"| workload | float | {' | '.join(PEERS)} | jitquant | lead |\n|---{'|--:' * (len(PEERS) + 3)}|")
    leads = {}
    for workload, engines in results.items():
        for shape, ours in engines[OURS]["ms"].items():
            peers = best_times(engines, shape).values()
            lead = leads[f"{workload} {shape}"] = min(peers) / ours
            times = " | ".join(f"{ms:.3g}" for ms in (engines["torch-fp32"]["ms"][shape], *peers, ours))
            print(f"| {workload} {shape} | {times} | {lead:.2f}x |")
    print(f"| geometric mean {'| ' * (len(PEERS) + 2)}| {statistics.geometric_mean(leads.values()):.2f}x |\n")
    return leads


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", metavar="LABEL=FILE", help='such as "1 thread=one.json"')
    parser.add_argument("--plot", type=Path, required=True)
    args = parser.parse_args()
    figure = Figure(figsize=(7, 5), layout="constrained")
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
    axes.legend()
    figure.savefig(args.plot, dpi=100)


if __name__ == "__main__":
    main()
