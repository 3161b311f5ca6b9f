"""Holds a lite-interpreter file against what torch 2.1's Android and iOS runtimes can run."""

import importlib.resources
import zipfile
from pathlib import Path

from torch.utils.show_pickle import DumpUnpickler

BYTECODE_VERSION = 8


def _argument_counts() -> dict[str, int]:
    lines = (
        importlib.resources.files(__package__).joinpath("operators_2_1.txt").read_text("utf-8").splitlines()
    )
    entries = (entry.split("/") for line in lines if not line.startswith("#") for entry in line.split())
    return {name if "::" in name else f"aten::{name}": int(count) for name, count in entries}


def require_runtime_2_1(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        member = next(name for name in archive.namelist() if name.endswith("/bytecode.pkl"))
        with archive.open(member) as file:
            version, *methods = DumpUnpickler(file).load()
    if version != BYTECODE_VERSION:
        raise RuntimeError(
            f"this torch writes bytecode version {version}, but stock files need {BYTECODE_VERSION}"
        )
    counts, missing = _argument_counts(), set()
    for _, code, *_ in methods:
        # A call leaves out the trailing arguments that have their defaults.
        for op, overload, given in dict(code)["operators"]:
            name = f"{op}.{overload}" if overload else op
            if name not in counts:
                missing.add(name)
            elif given > counts[name]:
                missing.add(f"{name} with {given} arguments")
    if missing:
        advice = "Trace it instead of scripting it, or write that part with older operators."
        if "prim::is_nested" in missing:
            advice = "Make its nn.TransformerEncoder with enable_nested_tensor=False."
        raise ValueError(
            f"the model uses {', '.join(sorted(missing))}, which the 2.1 mobile runtimes lack. {advice}"
        )
