"""Counts the instructions that Arm kernels execute under qemu, and has llvm-mca model their cycles.

These are not timings: the model knows no caches and no branch misses. `make arm` builds the program.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

# For each set, the CPU that qemu emulates and the cores that llvm-mca models.
SETS = {
    "neon": ("cortex-a72", ["cortex-a53", "cortex-a72"]),
    "neon_dot": ("neoverse-n1", ["cortex-a55", "neoverse-n1"]),
    "neon_i8mm": ("max,sve=off", ["neoverse-n2", "neoverse-v2"]),
}


def output_of(*command: str | Path, text: str | None = None) -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def disassemble(program: Path) -> dict[int, str]:
    """For llvm-mca, which follows no branch: calls and returns become jumps, all to one label."""
    listing = output_of("aarch64-linux-gnu-objdump", "-d", "--no-show-raw-insn", program)
    listing = re.sub(r"\tbl(r?)\t", r"\tb\1\t", re.sub(r"\b[0-9a-f]+ <.*", "start", listing))
    listing = re.sub(r"\tret\b", "\tb\tstart", listing)
    return {int(at, 16): text for at, text in re.findall(r"^ +([0-9a-f]+):\t(.*)", listing, re.MULTILINE)}


def trace(program: Path, layer: str, name: str) -> tuple[list[int], int]:
    """The address of each instruction that the layer executes on the set `name`, and its amount of work."""
    with tempfile.NamedTemporaryFile("r") as log:
        options = ["-cpu", SETS[name][0], "-singlestep", "-d", "exec,nochain", "-D", log.name]
        chosen, work = output_of("qemu-aarch64", *options, program, layer).split()
        if chosen != name:
            raise RuntimeError(f"The CPU {SETS[name][0]} ran {chosen}, not {name}")
        _, between, _ = re.split(r"(?:^.* mark\n)+", log.read(), flags=re.MULTILINE)
    return [int(at, 16) for at in re.findall(r"\[[0-9a-f]+/([0-9a-f]+)/", between)], int(work)


def modelled_cycles(mca: str, core: str, instructions: list[str]) -> int:
    options = ["-mtriple=aarch64", f"-mcpu={core}", "-iterations=1", "-all-views=0", "-summary-view"]
    summary = output_of(mca, *options, text="\n".join(["start:", *instructions, ""]))
    return int(re.findall(r"Total Cycles: +(\d+)", summary)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=Path("build/arm/layers"))
    parser.add_argument("--layers", default="", help="a pattern for the layers' names")
    parser.add_argument("--mca", help="the llvm-mca program, version 19 or later; without it, only counts")
    args = parser.parse_args()
    code = disassemble(args.program)
    cores = {name: models if args.mca else [] for name, (_, models) in SETS.items()}
    header = ["layer", *(column for name in SETS for column in [name, *cores[name]])]
    print("Multiplies or elements: per instruction under a set, and per modelled cycle under a core.\n")
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for layer in filter(re.compile(args.layers).search, output_of("qemu-aarch64", args.program).splitlines()):
        rates = []
        for name in SETS:
            addresses, work = trace(args.program, layer, name)
            instructions = [code[address] for address in addresses]
            cycles = [modelled_cycles(args.mca, core, instructions) for core in cores[name]]
            rates += [work / cost for cost in [len(instructions), *cycles]]
        cells = [f"{rate:.2f}" if rate < 1 else f"{rate:.1f}" for rate in rates]
        print("|", " | ".join([layer, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
