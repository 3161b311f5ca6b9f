"""Each engine turns a workload into a function from input tensors to an output tensor.

Peers are set up as their own guides advise, and their converted models are kept in `cache`.
"""

import copy
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from workloads import Workload

Runner = Callable[..., Tensor]


def calibrate(model: Runner, work: Workload) -> None:
    for inputs in work.calibration:
        model(*inputs)


def cached_script(path: Path, build: Callable[[], torch.jit.ScriptModule]) -> Runner:
    if not path.exists():
        torch.jit.save(build(), path)
    return torch.jit.load(path)


def torch_fp32(work: Workload, cache: Path, threads: int) -> Runner:
    return torch.jit.optimize_for_inference(work.scripted())


def torch_static(backend: str, work: Workload, cache: Path, threads: int) -> Runner:
    from torch.ao import quantization as q

    torch.backends.quantized.engine = backend
    qconfig = {"": q.get_default_qconfig(backend)}
    return cached_script(
        cache / f"static-{backend}.pt", lambda: q.quantize_jit(work.scripted(), qconfig, calibrate, [work])
    )


def torch_dynamic(fp16: bool, work: Workload, cache: Path, threads: int) -> Runner:
    from torch.ao import quantization as q

    torch.backends.quantized.engine = "x86"
    qconfig = {"": q.float16_dynamic_qconfig if fp16 else q.per_channel_dynamic_qconfig}
    return cached_script(
        cache / f"dynamic-{fp16}.pt", lambda: q.quantize_dynamic_jit(work.scripted(), qconfig)
    )


def torch_eager_dynamic(dtype: torch.dtype, work: Workload, cache: Path, threads: int) -> Runner:
    torch.backends.quantized.engine = "x86"
    model = torch.ao.quantization.quantize_dynamic(
        copy.deepcopy(work.model), {torch.nn.Linear, torch.nn.LSTM}, dtype
    )
    return torch.jit.freeze(torch.jit.trace(model, work.calibration[0]))


def onnx_file(work: Workload, cache: Path) -> Path:
    path, example = cache / "float.onnx", work.calibration[0]
    if not path.exists():
        names = [f"x{i}" for i in range(len(example))]
        axes = {
            n: {0: "batch"} if x.is_floating_point() else {0: "batch", 1: "tokens"}
            for n, x in zip(names, example, strict=True)
        }
        model = copy.deepcopy(work.model)
        if work.transformer:
            model.inner.set_attn_implementation("eager")
        torch.onnx.export(
            model, example, path, input_names=names, dynamic_axes=axes, opset_version=17, dynamo=False
        )
    return path


def feed(inputs: tuple[Tensor, ...]) -> dict:
    return {f"x{i}": x.numpy() for i, x in enumerate(inputs)}


def ort(static: bool, work: Workload, cache: Path, threads: int) -> Runner:
    import onnx
    import onnxruntime
    from onnxruntime import quantization as q
    from onnxruntime.transformers.optimizer import optimize_model

    class Reader(q.CalibrationDataReader):
        rows = iter(work.calibration)

        def get_next(self) -> dict | None:
            row = next(self.rows, None)
            return row and feed(row)

    path, ready = cache / f"ort-{static}.onnx", cache / "ort-ready.onnx"
    if not path.exists():
        if work.transformer and not static:
            optimize_model(str(onnx_file(work, cache)), "bert", 0, 0).save_model_to_file(str(ready))
        else:
            q.quant_pre_process(onnx_file(work, cache), ready, skip_symbolic_shape=True)
        if static:
            types = {"activation_type": q.QuantType.QUInt8, "weight_type": q.QuantType.QInt8}
            only = ["MatMul", "Gemm"] if work.transformer else None
            q.quantize_static(ready, path, Reader(), per_channel=True, op_types_to_quantize=only, **types)
        else:
            extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
            kinds = ["MatMul", "Attention", "LSTM"]
            q.quantize_dynamic(
                ready, path, kinds, per_channel=True, weight_type=q.QuantType.QInt8, extra_options=extra
            )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda *inputs: torch.from_numpy(session.run(None, feed(inputs))[0])


def openvino(work: Workload, cache: Path, threads: int) -> Runner:
    import nncf
    import openvino as ov

    path, core = cache / "openvino.xml", ov.Core()
    if not path.exists():
        model = ov.convert_model(
            torch.jit.trace(work.model, work.calibration[0]), example_input=work.calibration[0]
        )
        data = nncf.Dataset(work.calibration, lambda inputs: [x.numpy() for x in inputs])
        kind = nncf.ModelType.TRANSFORMER if work.transformer else None
        ov.save_model(
            nncf.quantize(model, data, model_type=kind, subset_size=len(work.calibration)), path, False
        )
    requests = {}

    def run(*inputs: Tensor) -> Tensor:
        shape = inputs[0].shape
        if shape not in requests:  # compiled for each shape, which is its fastest mode
            model = core.read_model(path)
            model.reshape({i: list(x.shape) for i, x in enumerate(inputs)})
            config = {
                "PERFORMANCE_HINT": "LATENCY",
                "INFERENCE_NUM_THREADS": threads,
                "ENABLE_CPU_PINNING": False,
            }
            if os.environ.get("ONEDNN_MAX_CPU_ISA") == "AVX2":  # it would still choose bf16, and then fail
                config["INFERENCE_PRECISION_HINT"] = "f32"
            requests[shape] = core.compile_model(model, "CPU", config).create_infer_request()
        return torch.from_numpy(requests[shape].infer([x.numpy() for x in inputs], share_inputs=True)[0])

    return run


def jitquant_engine(mode: str, work: Workload, cache: Path, threads: int) -> Runner:
    import jitquant

    if mode == "default":
        model = jitquant.quantize_jit(work.scripted(), {"": jitquant.default_qconfig}, calibrate, [work])
    else:
        qconfig = jitquant.float16_dynamic_qconfig if mode == "fp16" else jitquant.default_dynamic_qconfig
        model = jitquant.quantize_dynamic_jit(work.scripted(), {"": qconfig})
    torch.jit.save(model, cache / "jitquant.pt")  # what is measured is what a user would ship
    return torch.jit.load(cache / "jitquant.pt")


TORCH_INT8 = {
    "torch-static-x86": partial(torch_static, "x86"),
    "torch-static-onednn": partial(torch_static, "onednn"),
    "torch-dynamic": partial(torch_dynamic, False),
    "torch-eager-dynamic": partial(torch_eager_dynamic, torch.qint8),
}
OTHER_INT8 = {"ort-static": partial(ort, True), "ort-dynamic": partial(ort, False), "openvino": openvino}
ENGINES = {
    "torch-fp32": torch_fp32,
    "torch-fp16": partial(torch_dynamic, True),
    "torch-eager-fp16": partial(torch_eager_dynamic, torch.float16),
    **TORCH_INT8,
    **OTHER_INT8,
    **{f"jitquant-{mode}": partial(jitquant_engine, mode) for mode in ("default", "dynamic", "fp16")},
}
