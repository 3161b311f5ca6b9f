"""Quantization of TorchScript models for CPUs."""

# First, since it refuses a torch that the compiled module would not load beside.
from .installation import cmake_prefix_path  # isort: skip
from .api import (
    convert_dynamic_jit,
    convert_jit,
    fuse_conv_bn_jit,
    isa,
    prepare_dynamic_jit,
    prepare_jit,
    prepare_qat_jit,
    quantize_dynamic_jit,
    quantize_jit,
)
from .distributed import synchronize
from .export import ExportReport, export_for_mobile
from .one_call import AccuracyError, quantize
from .qat.fake_quantize import FakeQuantize, FakeQuantizeWithBackward
from .qat.switches import enable_fake_quant, enable_observers, freeze_batch_norm
from .qconfig import (
    QConfig,
    default_dynamic_qconfig,
    default_qat_qconfig,
    default_qconfig,
    float16_dynamic_qconfig,
    float16_static_qconfig,
    get_default_qconfig,
    per_channel_dynamic_qconfig,
    quantized_gradient_qat_qconfig,
)
from .reports.comparison import Comparison, compare
from .reports.reporting import Report, report
from .torchscript import load, save, script, trace

__all__ = [
    "AccuracyError",
    "Comparison",
    "ExportReport",
    "FakeQuantize",
    "FakeQuantizeWithBackward",
    "QConfig",
    "Report",
    "cmake_prefix_path",
    "compare",
    "convert_dynamic_jit",
    "convert_jit",
    "default_dynamic_qconfig",
    "default_qat_qconfig",
    "default_qconfig",
    "enable_fake_quant",
    "enable_observers",
    "export_for_mobile",
    "float16_dynamic_qconfig",
    "float16_static_qconfig",
    "freeze_batch_norm",
    "fuse_conv_bn_jit",
    "get_default_qconfig",
    "isa",
    "load",
    "per_channel_dynamic_qconfig",
    "prepare_dynamic_jit",
    "prepare_jit",
    "prepare_qat_jit",
    "quantize",
    "quantize_dynamic_jit",
    "quantize_jit",
    "quantized_gradient_qat_qconfig",
    "report",
    "save",
    "script",
    "synchronize",
    "trace",
]
