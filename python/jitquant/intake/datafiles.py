"""Reads batches from .npy, .npz, .safetensors and .pt files. No file can make it run code."""

import pickle
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .batches import Signature

SUFFIXES = (".npy", ".npz", ".safetensors", ".pt", ".pth")


def _read(path: Path) -> Any:
    """An array, a tuple or a dict of arrays, or a list of those."""
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return np.load(path, mmap_mode="r")
    if suffix == ".npz":
        with np.load(path) as archive:
            return dict(archive)
    if suffix == ".safetensors":
        from safetensors.torch import load_file

        return load_file(path)
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ValueError("it must hold only tensors, and tuples, lists or dicts of them") from error


def _tensor(array: Any) -> Tensor:
    if isinstance(array, np.ndarray):
        array = torch.from_numpy(np.array(array, dtype=array.dtype.newbyteorder("="), order="C"))
    return array.float() if array.is_floating_point() else array


def _by_parameter(arrays: Any, signature: Signature) -> dict[str, Any]:
    """Arrays with the names of forward's parameters. Those past its parameters are taken for labels."""
    if not isinstance(arrays, Mapping):
        return dict(zip(signature.names, arrays if isinstance(arrays, tuple) else (arrays,), strict=False))
    required = signature.names[: signature.required]
    if all(name in arrays for name in required) and any(name in arrays for name in signature.names):
        return {name: arrays[name] for name in signature.names if name in arrays}
    # np.savez gives these names to arrays that were passed in order.
    if len(arrays) == 1 or list(arrays) == [f"arr_{i}" for i in range(len(arrays))]:
        return _by_parameter(tuple(arrays.values()), signature)
    raise ValueError(f"its arrays are named {list(arrays)}, but the model's inputs are {signature.names}")


def _split(arrays: dict[str, Any], batch_size: int) -> Iterator[dict[str, Tensor]]:
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray | Tensor) or array.ndim == 0:
            raise ValueError(f"{name} must be an array whose first dimension counts the samples")
    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) != 1 or 0 in lengths.values():
        raise ValueError(
            f"its arrays must hold the same number of samples, at least one, but they hold {lengths}"
        )
    for start in range(0, max(lengths.values()), batch_size):
        yield {name: _tensor(array[start : start + batch_size]) for name, array in arrays.items()}


def _files(path: Path) -> list[Path]:
    candidates = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
    files = [file for file in candidates if file.suffix.lower() in SUFFIXES]
    if not files:
        raise ValueError(f"{path} must be a file that ends in {', '.join(SUFFIXES)}, or a folder of them")
    return files


def read_batches(path: Path, signature: Signature, batch_size: int) -> Iterator[dict[str, Tensor]]:
    """Keyword batches from a file or a folder, cut along the first dimension. Floats become float32."""
    for file in _files(path):
        try:
            content = _read(file)
            for arrays in content if isinstance(content, list) else [content]:
                yield from _split(_by_parameter(arrays, signature), batch_size)
        except Exception as error:  # each library has its own errors for a damaged file
            raise ValueError(f"cannot read {file}: {error}") from error
