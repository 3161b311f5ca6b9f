"""report and compare."""

import json
import math
from collections import OrderedDict

import pytest
import torch
from torch import nn

import jitquant
from agreement import DYNAMIC, STATIC, Parts, batch_norm, compiled, conv, quantized, reloaded, sqnr_db
from jitquant.reports import timing
from touchy import centred_db, in_steps, with_touchy_branch

HOSTILE = "<script>alert(1)<_script> $x^$ [red]"


class Network(Parts):
    def forward(self, x):
        y = self.stem(x)
        y = torch.relu(self.norm(self.body(y)) + y)
        scores = self.head(self.exact(self.half_size(y.flatten(1))))
        return scores, {"features": y}


@pytest.fixture(scope="module")
def models():
    torch.manual_seed(0)
    layers = {"half_size": nn.Linear(144, 64), "exact": nn.Linear(64, 64), "head": nn.Linear(64, 10)}
    model = compiled(Network(stem=conv(), body=conv(), norm=batch_norm(), **layers))
    x = torch.randn(64, 4, 6, 6)
    qconfigs = {
        "": STATIC,
        "half_size": jitquant.float16_dynamic_qconfig,
        "exact": None,
        "head": DYNAMIC,
    }
    return model, reloaded(quantized(model, x, qconfigs=qconfigs)), x


@pytest.fixture(scope="module")
def comparison(models):
    model, converted, x = models
    return jitquant.compare(model, converted, x.split(16))


def test_the_report_of_a_loaded_file(models):
    layers = {layer.path: layer for layer in jitquant.report(models[1]).layers}
    assert [layer.scheme for layer in layers.values()] == ["static", "static", "fp16", "float", "dynamic"]
    assert layers["body"].fused_ops == ["batch_norm", "add", "relu"]
    assert layers["body"].kernel == "jitquant::conv2d"
    assert layers["exact"].reason == "its qconfig is None"
    assert layers["exact"].bytes == (64 * 64 + 64) * 4
    assert layers["half_size"].bytes == 144 * 64 * 2 + 64 * 4


def test_a_float_model_has_no_report(models):
    with pytest.raises(ValueError, match="not quantized by jitquant"):
        jitquant.report(models[0])


def test_outputs_are_scored(models, comparison):
    model, converted, x = models
    scores, features = comparison.outputs
    assert features.name == "output[1]['features']" and features.agreement is None
    assert scores.sqnr_db == pytest.approx(sqnr_db(model(x)[0], converted(x)[0]), abs=0.01)
    assert scores.agreement == (model(x)[0].argmax(1) == converted(x)[0].argmax(1)).float().mean()
    assert comparison.quantized.bytes < comparison.original.bytes


def test_each_quantized_layer_has_its_own_error_and_time(comparison):
    layers = {layer.path: layer for layer in comparison.layers}
    assert (layers["exact"].sqnr_db, layers["exact"].latency_ms) == (None, None)
    assert layers["half_size"].sqnr_db > 65
    assert all(33 < layers[path].sqnr_db < 55 for path in ("stem", "body", "head"))
    assert all(layer.latency_ms is not None for layer in comparison.layers if layer.scheme != "float")


def test_a_lone_layers_error_is_that_of_the_output():
    model, x = nn.Sequential(nn.Linear(128, 64)).eval(), torch.randn(512, 128) + 3
    result = jitquant.compare(model, jitquant.quantize(model, [x]), [x])
    assert result.layers[0].sqnr_db == pytest.approx(result.outputs[0].sqnr_db, abs=0.5)


def test_text_data_and_page(models, comparison, tmp_path):
    for result, plots in ((jitquant.report(models[1]), 1), (comparison, 2)):
        assert "half_size" in str(result) and "half_size" in result._repr_html_()
        assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["layers"][0]["path"] == "stem"
        result.save_html(tmp_path / "page.html")
        page = (tmp_path / "page.html").read_text(encoding="utf-8")
        assert page.count("<svg") == plots and "src=" not in page


def test_module_names_stay_text():
    model = nn.Sequential(OrderedDict({HOSTILE: nn.Linear(64, 64)})).eval()
    result = jitquant.report(jitquant.quantize(jitquant.trace(model, torch.ones(1, 64))))
    assert HOSTILE in str(result)
    assert "<script>" not in result.to_html() and "&lt;script&gt;" in result.to_html()


def test_the_branches_of_a_module_share_a_row():
    model, x = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval(), torch.randn(3, 9, 32)
    converted = jitquant.quantize(model, qconfig_dict={"": DYNAMIC})
    layers = jitquant.compare(model, converted, [x]).layers
    paths = ["self_attn"] * 3 + ["self_attn.out_proj", "linear1", "linear2"]
    assert (
        [layer.path for layer in layers]
        == [layer.path for layer in jitquant.report(converted).layers]
        == paths
    )
    assert all(layer.sqnr_db > 30 for layer in layers)


def test_nan_data_cannot_be_compared(models):
    model, static, x = models
    for converted in (static, jitquant.quantize(model)):
        with pytest.raises(ValueError, match="batch 1 brings NaN"):
            jitquant.compare(model, converted, [x, x * torch.nan])


def test_a_layers_effect_is_what_the_outputs_lose_to_it():
    model, x = with_touchy_branch(0.1), torch.randn(512, 32)
    converted = in_steps(model, [x])
    sound, touchy = jitquant.compare(model, converted, x.split(128)).layers
    assert abs(sound.sqnr_db - touchy.sqnr_db) < 3 and sound.effect_db > touchy.effect_db + 15
    assert touchy.effect_db == pytest.approx(centred_db(model, converted, x), abs=1.5)


def test_the_effects_of_convolutions_add_up_to_the_error_of_the_output():
    model = nn.Sequential(conv(4, 16, 1), nn.ReLU(), conv(16, 16, groups=16), nn.ReLU(), conv(16, 8)).eval()
    model[0].weight.data *= torch.logspace(-1, 0, 16).view(-1, 1, 1, 1)
    x = torch.randn(64, 4, 8, 8)
    converted = in_steps(model, [x])
    noise = sum(10 ** (-layer.effect_db / 10) for layer in jitquant.compare(model, converted, [x]).layers)
    assert -10 * math.log10(noise) == pytest.approx(jitquant.report(converted).check.sqnr_db, abs=2)


def test_ops_outside_quantized_layers_are_timed(comparison):
    counts = {x.op: x.count for x in comparison.other_ops if x.stayed_float}
    assert counts["aten::linear"] == 1 and "aten::conv2d" not in counts
    assert "stayed float" in str(comparison)


def test_each_op_runs_between_its_clocks(models):
    graph, nodes = timing._with_clocks(models[1])
    torch._C._jit_pass_dce(graph)
    kinds = [node.kind() for node in graph.nodes()]
    assert kinds.count("jitquant::conv2d") == 2 and len(nodes) == kinds.count("prim::TimePoint") / 2
    for place in (
        i for i, kind in enumerate(kinds) if kind.startswith(("jitquant::conv", "jitquant::linear"))
    ):
        assert kinds[place - 1] == kinds[place + 1] == "prim::TimePoint"


def flattening_hook(module, inputs: tuple[torch.Tensor]) -> tuple[torch.Tensor]:
    return (inputs[0].flatten(1),)


def test_compare_runs_the_hooks_of_the_model():
    model, x = nn.Sequential(nn.Linear(128, 64)).eval(), torch.randn(16, 2, 64)
    model.register_forward_pre_hook(flattening_hook)
    (layer,) = jitquant.compare(model, jitquant.quantize(model, [x]), [x]).layers
    assert layer.sqnr_db > 30 and layer.latency_ms > 0
