"""JITQUANT_ISA is read once per process, so each instruction set runs this file as a script."""

import hashlib
import os
import platform
import subprocess
import sys

import torch

import jitquant  # noqa: F401  (registers the operators)

ops = torch.ops.jitquant
if platform.machine() in ("aarch64", "arm64"):
    NAMES = ["neon", "neon_dot", "neon_i8mm"]
else:
    NAMES = ["portable", "avx2", "avx_vnni", "avx512_vnni", "amx"]


def digest_of_results():
    torch.manual_seed(0)

    def weight(*shape, zero_point=0):
        values = torch.randint(-128, 128, shape, dtype=torch.int8)
        scales = torch.randint(1, 9, shape[:1]) / 2048
        return values, scales, torch.tensor([zero_point]), torch.randint(-9, 9, shape[:1]) / 7

    x = torch.randint(-400, 400, (2, 3, 33, 31)) / 99
    results = [
        ops.quantize(x, 0.03, 128),
        ops.conv2d(x, 0.03, 128, ops.conv2d_prepack(*weight(70, 3, 7, 7), 2, 3), 0.2, 99),
    ]
    for kernel, groups, zero_point in [(3, 70, 0), (5, 70, 0), (5, 70, 3), (1, 1, 0), (3, 2, -7)]:
        packed = ops.conv2d_prepack(
            *weight(70, 70 // groups, kernel, kernel, zero_point=zero_point), 1, kernel // 2, 1, groups
        )
        results.append(ops.conv2d(results[1], 0.02, 0, packed, 0.2, 128))
        results.append(
            ops.conv2d(results[1], 0.02, 99, packed, 0.1, 128, residual=results[1], residual_scale=0.03)
        )
    values, scales, zero_points, bias = weight(16 * 41, 70)
    packed = ops.conv2d_winograd_prepack(values, scales, zero_points, bias[:41], 1)
    results += [ops.conv2d(results[1], 0.02, zero_point, packed) for zero_point in (0, 99)]
    results.append(ops.add(results[1], 0.3, 99, results[2], 0.1, 128, 0.4, 77))
    results.append(ops.max_pool2d(results[1], 3, 2, 1))
    results.append(ops.avg_pool2d(results[1], 0.3, 99, 3, scale=0.2, zero_point=100))
    results.append(ops.linear(results[1], 0.02, 99, ops.linear_prepack(*weight(41, 16))))
    return hashlib.sha256(b"".join(result.contiguous().numpy().tobytes() for result in results)).hexdigest()


def start(name):
    environment = {**os.environ, "JITQUANT_ISA": name}
    return subprocess.Popen(
        [sys.executable, __file__], env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def test_every_set_can_be_forced_and_gives_the_same_bits():
    processes = {name: start(name) for name in [*NAMES, "no_such_set"]}
    outputs = {name: process.communicate() for name, process in processes.items()}
    refusal = outputs.pop("no_such_set")[1]
    supported = refusal.partition("choose one of: ")[2].splitlines()[0].split(", ")
    assert {NAMES[0], ops.isa()} <= set(supported)
    expected = digest_of_results()
    for name, (output, errors) in outputs.items():
        if name in supported:
            assert output.split() == [name, expected], errors
        else:
            assert "which this CPU cannot run" in errors


if __name__ == "__main__":
    print(ops.isa(), digest_of_results())
