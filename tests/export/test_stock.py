import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import jitquant
from agreement import DYNAMIC, Parts, conv, sqnr_db
from export.cases import MODELS, converted, images
from jitquant.export.packed import Weight
from jitquant.export.rules import RULES

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")


@pytest.mark.parametrize("name", MODELS)
def test_the_file_agrees_with_the_model(name, tmp_path):
    model, inputs = MODELS[name]()
    report = jitquant.export_for_mobile(model, tmp_path / "m.ptl", "stock", inputs)
    assert report.check.sqnr_db > 30
    assert {op.split("::")[0] for op in report.operators} <= {"aten", "prim", "quantized"}


def test_every_operator_that_a_converted_model_runs_has_a_decomposition():
    ops = {
        x.name.removeprefix("jitquant::") for x in torch._C._jit_get_all_schemas() if "jitquant::" in x.name
    }
    # Weights are unpacked at export, and orders are dead once restore_layout is gone.
    suffixes = "_prepack", "_unpack", "_per_channel", "rotate", "_order", "_orders", "isa", "sequence_point"
    ops = {
        op
        for op in ops
        if not op.endswith(suffixes)
        and not op.startswith(("fake_quantize", "observe", "count_", "adds_beside"))
    }
    assert ops - set(RULES) == set(), "add a rule for each in jitquant/export"


class Residual(Parts):
    def forward(self, x):
        y = F.max_pool2d(self.stem(x).relu(), 2)
        return self.head((self.block(y) + y).relu().mean((2, 3)))


def residual():
    return images(Residual(stem=conv(), block=conv(), head=nn.Linear(4, 4)))


def test_convolutions_and_sums_stay_in_int8_and_the_report_names_what_changed(tmp_path):
    model, inputs = residual()
    report = jitquant.export_for_mobile(model, tmp_path / "m.ptl", "stock", inputs)
    ran = [x.split(".")[0] for x in report.operators]
    assert {"quantized::conv2d", "quantized::add"} <= set(ran) and "aten::conv2d" not in ran
    assert [change.layers for change in report.changes] == [["0.block"], ["0.head"]]
    assert "before its add" in repr(report)


@pytest.mark.parametrize("activation", [nn.Tanh(), nn.LeakyReLU(0.2), nn.Hardswish()], ids=str)
def test_a_convolution_before_an_activation_stays_in_int8(activation, tmp_path):
    first = conv()
    first.weight.data *= 5
    model, inputs = images(first, activation, conv())
    report = jitquant.export_for_mobile(model, tmp_path / "m.ptl", "stock", inputs)
    assert report.changes[0].layers == ["0"] and "before its activation, which" in report.changes[0].what
    assert report.check.sqnr_db > 35


def test_a_quiet_row_keeps_its_precision_beside_a_loud_one(tmp_path):
    x = torch.randn(2, 32) * torch.tensor([[1], [1e3]])
    layer = nn.Linear(32, 32, bias=False)
    model, _ = converted(layer, x, qconfig=DYNAMIC)
    written = jitquant.export.TARGETS["stock"](model, tmp_path / "m.ptl", None)
    assert sqnr_db(layer(x)[0], written.run(x)[0]) > 35


def test_a_kernel_that_is_rounded_again_keeps_its_sum():
    real = torch.randn(8, 16, 3, 3)
    weight = Weight("", real, None).rounded(real)
    errors = (weight.real() - real) / weight.scales
    assert errors.abs().max() < 1 and errors.sum((2, 3)).abs().max() <= 0.51


RUN = """
import sys, torch
from torch.jit import mobile
torch.backends.quantized.engine = "qnnpack"
assert mobile._get_model_bytecode_version("m.ptl") == 8
torch.save(mobile._load_for_lite_interpreter("m.ptl")(torch.load("x.pt")), "y.pt")
assert "jitquant" not in sys.modules
"""


def test_the_file_runs_without_jitquant_and_on_other_shapes(tmp_path):
    model, (x,) = residual()
    jitquant.export_for_mobile(model, tmp_path / "m.ptl", "stock")
    x = x[:3, :, :4].clone()
    torch.save(x, tmp_path / "x.pt")
    subprocess.run([sys.executable, "-c", RUN], cwd=tmp_path, check=True)
    assert sqnr_db(model(x), torch.load(tmp_path / "y.pt")) > 30


class Encoding(Parts):
    def forward(self, x, padding):
        return self.encoder(x, src_key_padding_mask=padding)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_the_cure_for_nested_tensors_is_named_and_works(tmp_path):
    def export(nests):
        layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
        model = Encoding(encoder=nn.TransformerEncoder(layer, 1, enable_nested_tensor=nests))
        inputs = torch.randn(2, 4, 8), torch.arange(4) >= torch.tensor([[4], [2]])
        model, _ = converted(model, *inputs, qconfig=DYNAMIC)
        return jitquant.export_for_mobile(model, tmp_path / "m.ptl", "stock", inputs)

    with pytest.raises(ValueError, match="enable_nested_tensor=False"):
        export(nests=True)
    assert export(nests=False).check.sqnr_db > 30


class TooNew(Parts):
    def forward(self, x):
        y = self.layer(F.rms_norm(x, [8]))
        return F.scaled_dot_product_attention(y, y[:, :1], y[:, :1], enable_gqa=True)


def test_what_the_2_1_runtimes_lack_is_refused(tmp_path):
    model, _ = converted(TooNew(layer=nn.Linear(8, 8)), torch.randn(1, 2, 3, 8), trace=True)
    with pytest.raises(
        ValueError, match=r"aten::rms_norm, aten::scaled_dot_product_attention with 8 arguments"
    ):
        jitquant.export_for_mobile(model, tmp_path / "m.ptl", "stock")
    assert not list(tmp_path.iterdir())
