"""Quantization of TorchScript models for CPUs."""

import torch  # noqa: F401

from . import _C  # noqa: F401
