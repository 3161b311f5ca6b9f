"""Reads a TorchScript file or a torch.export archive. Either can run code."""

import importlib
import logging
import re
import zipfile
from pathlib import Path

import torch
from torch.export import ExportedProgram

from ..torchscript import ScriptModule, line_of_cause, load
from .programs import translated


def _is_program(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(Path(name).name == "archive_format" for name in archive.namelist())
    except zipfile.BadZipFile:
        return path.suffix == ".pt2"


def _import_output_classes(path: Path) -> None:
    """torch reads a class of inputs or outputs only after its module has registered it."""
    with zipfile.ZipFile(path) as archive:
        graphs = [archive.read(name) for name in archive.namelist() if Path(name).match("models/*.json")]
    for module in set(re.findall(rb'\\"type\\": \\"([\w.]+)\.\w+\\"', b"".join(graphs))):
        importlib.import_module(module.decode())


def _load_program(path: Path) -> ExportedProgram:
    # torch logs the cause with a traceback, and then raises an error that does not hold it.
    def raise_cause(record: logging.LogRecord) -> bool:
        if record.exc_info and record.exc_info[1]:
            raise record.exc_info[1]
        return True

    logger = logging.getLogger("torch.export")
    logger.addFilter(raise_cause)
    try:
        _import_output_classes(path)
        with path.open("rb") as file:  # torch wants a path to end in .pt2
            return torch.export.load(file)
    except Exception as error:  # each step has its own errors for a damaged file
        raise ValueError(
            f"cannot load {path}: It must be a whole file that torch.export.save wrote, whose classes and ops"
            f" can be imported. {line_of_cause(error)[0]}"
        ) from error
    finally:
        logger.removeFilter(raise_cause)


def read_model(path: Path) -> ScriptModule:
    """In eval mode. The kind of file is told by its contents."""
    if _is_program(path):
        return translated(_load_program(path))
    try:
        return load(path, map_location="cpu").eval()
    except (RuntimeError, ValueError) as error:
        cause, _ = line_of_cause(error)
        advice = "" if "jitquant" in cause else " It must be a whole file that torch.jit.save wrote."
        raise ValueError(f"cannot load {path}:{advice} {cause}") from error
