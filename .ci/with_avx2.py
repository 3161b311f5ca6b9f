"""Runs a command with jitquant and torch held to AVX2, as on a CPU without VNNI."""

import os
import subprocess
import sys

# torch's three libraries each read a variable of their own.
LIMITS = {
    "JITQUANT_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
}


def saturates(torch, engine):
    """Without VNNI, torch's x86 engines cut the sum of two of the largest products off at 16 bits."""
    torch.backends.quantized.engine = engine
    weight = torch.quantize_per_tensor(torch.full((16, 64), 127.0), 1.0, 0, torch.qint8)
    x = torch.quantize_per_tensor(torch.full((4, 64), 255.0), 1.0, 0, torch.quint8)
    y = torch.ops.quantized.linear(x, torch.ops.quantized.linear_prepack(weight, None), 64 * 127.0, 0)
    return y.int_repr().max() < 255


def main():
    os.environ.update(LIMITS)
    import torch

    import jitquant  # noqa: F401  (registers the operators)

    if not torch.cpu._is_avx2_supported():
        print("Skipped: this CPU has no AVX2.")
        return 0
    # A library ignores a variable that it no longer knows, and the command would then prove nothing.
    obeys = {
        "jitquant": torch.ops.jitquant.isa() == "avx2",
        "ATen": torch.backends.cpu.get_cpu_capability() == "AVX2",
        "oneDNN": saturates(torch, "onednn"),
        "FBGEMM": saturates(torch, "fbgemm"),
    }
    if not all(obeys.values()):
        return f"Not held to AVX2: {', '.join(name for name in obeys if not obeys[name])}"
    return subprocess.call(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
