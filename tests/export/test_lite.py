"""The target that keeps jitquant's operators, and what all targets share."""

import re

import pytest
import torch
from torch import nn

import jitquant
from agreement import Parts, compiled, quantized, saved
from formats.families import FAMILIES, FOLDER, VERSION, load
from jitquant.export import TARGETS, lite

pytestmark = pytest.mark.filterwarnings("error")


def lite_module(path):
    return torch._C._load_for_lite_interpreter(str(path), None)


@pytest.fixture
def small():
    x = torch.randn(4, 8)
    return quantized(nn.Sequential(nn.Linear(8, 4)), x), x


@pytest.mark.parametrize("family", FAMILIES)
def test_the_file_gives_the_bits_of_the_model(family, tmp_path):
    model, x, _ = load(FOLDER / f"v{VERSION}" / f"{family}.pt")
    report = jitquant.export_for_mobile(model, tmp_path / "m.ptl", example_inputs=x)
    assert torch.equal(lite_module(tmp_path / "m.ptl").forward((x,)), model(x))
    assert report.check.is_exact and not report.changes
    assert (tmp_path / "m.ptl.ops.yaml").read_text().split()[1::2] == report.operators
    assert set(re.findall(r"= (jitquant::\w+)", str(model.graph))) <= set(report.operators)


def test_the_list_has_the_operators_that_ours_call(small, tmp_path):
    operators = jitquant.export_for_mobile(small[0], tmp_path / "m.ptl").operators
    assert {"aten::scaled_dot_product_attention", "aten::add.Tensor", "aten::contiguous"} <= set(operators)
    assert "aten::linear" not in operators


def test_without_examples_the_report_says_that_nothing_ran(small, tmp_path):
    report = jitquant.export_for_mobile(small[0], tmp_path / "m.ptl")
    assert report.check is None and "not checked" in repr(report)
    assert report.bytes == (tmp_path / "m.ptl").stat().st_size


def test_empty_results_do_not_count_as_a_check(small, tmp_path):
    model, x = small
    assert jitquant.export_for_mobile(model, tmp_path / "m.ptl", "stock", x[:0]).check is None


class Counting(Parts):
    def forward(self, x, offset: float = 0.0, factor: float = 1.0):
        self.calls += 1
        return {"y": (self.layer(x) + offset) * factor * self.calls}

    @torch.jit.export
    def features(self, x):
        return self.layer(x)


@pytest.mark.parametrize("ops", ["jitquant", "stock"])
def test_state_and_other_methods_are_exported_and_the_model_is_untouched(ops, tmp_path, monkeypatch):
    x = torch.randn(4, 8)
    model = quantized(Counting(layer=nn.Linear(8, 4), calls=torch.zeros(())), x)
    before, engine = saved(model), torch.backends.quantized.engine
    jitquant.export_for_mobile(model, tmp_path / "m.ptl", ops, {"x": x, "factor": 2.0})
    assert (saved(model), torch.backends.quantized.engine) == (before, engine)
    # A stock file is meant for QNNPACK. torch's x86 engine saturates on it where the CPU lacks VNNI.
    monkeypatch.setattr(torch.backends.quantized, "engine", "qnnpack")
    loaded = lite_module(tmp_path / "m.ptl")
    for _ in range(2):
        torch.testing.assert_close(loaded.forward((x,)), model(x), atol=0.1, rtol=0)
    torch.testing.assert_close(loaded.run_method("features", (x,)), model.features(x), atol=0.1, rtol=0)


@pytest.mark.parametrize(("wrong", "message"), [(torch.neg, "SQNR"), (torch.flatten, "instead of")])
def test_a_file_that_fails_its_check_replaces_nothing(wrong, message, small, tmp_path, monkeypatch):
    def write(*arguments):
        written = lite.write(*arguments)
        return written._replace(run=lambda x: wrong(written.run(x)))

    monkeypatch.setitem(TARGETS, "jitquant", write)
    (tmp_path / "m.ptl").write_text("old")
    with pytest.raises(RuntimeError, match=message):
        jitquant.export_for_mobile(small[0], tmp_path / "m.ptl", example_inputs=small[1])
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("m.ptl", "old")]


def doubled(module, inputs: tuple[torch.Tensor], output: torch.Tensor):
    return output * 2


def test_mistakes_are_named(small, tmp_path):
    model, x = small
    hooked = nn.Sequential(nn.Linear(8, 4))
    hooked.register_forward_hook(doubled)
    for arguments, message in [
        ((model, tmp_path / "m.ptl", "vulkan"), "ops must be one of"),
        ((model, tmp_path / "m.pte", "executorch"), "needs example_inputs"),
        ((compiled(nn.Linear(8, 4)), tmp_path / "m.ptl"), "not quantized by jitquant"),
        ((quantized(hooked, x), tmp_path / "m.ptl"), "forward hooks"),
        ((model, tmp_path / "nowhere" / "m.ptl"), r"m\.ptl: the folder .* does not exist"),
        ((model, tmp_path / "m.pte"), "suffix of another runtime"),
        ((model, tmp_path / "m.ptl", "executorch", x), "suffix of another runtime"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            jitquant.export_for_mobile(*arguments)
    with pytest.raises(ValueError, match="needs example inputs to measure on"):
        jitquant.export_for_mobile(model, tmp_path / "m.ptl", min_sqnr_db=30)
    assert not list(tmp_path.iterdir())
