"""Bad input is refused with its cause, and nothing is lost."""

import pytest
import torch
from torch import nn

import jitquant
from agreement import STATIC, Parts, batch_norm, calibrated, compiled, conv, ops, quantized, reloaded

EVERYTHING = {"": STATIC}


def network():
    return nn.Sequential(
        conv(), batch_norm(), nn.ReLU(), nn.Dropout(), nn.Flatten(), nn.Linear(144, 3)
    ).eval()


@pytest.fixture
def x():
    return torch.randn(4, 4, 6, 6)


def test_a_model_that_is_not_scripted():
    with pytest.raises(ValueError, match=r"Sequential, not a ScriptModule.*jitquant\.script"):
        jitquant.prepare_jit(network(), EVERYTHING)


def test_a_model_in_training_mode():
    with pytest.raises(ValueError, match=r"the model is in training mode.*\.eval\(\)"):
        jitquant.prepare_jit(jitquant.script(network().train()), EVERYTHING)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("layer", [nn.Dropout(), batch_norm()])
def test_a_model_traced_in_training_mode(layer, x):
    model = jitquant.trace(nn.Sequential(conv(), layer), x, check_trace=False).eval()
    with pytest.raises(ValueError, match="'1' was traced in training mode"):
        jitquant.prepare_jit(model, EVERYTHING)


def test_a_model_on_another_device():
    with pytest.raises(ValueError, match=r"'0.weight' is on meta.*\.cpu\(\)"):
        jitquant.prepare_jit(compiled(network().to("meta")), EVERYTHING)


def test_a_model_at_the_wrong_stage(x):
    with pytest.raises(ValueError, match="not prepared"):
        jitquant.convert_jit(compiled(network()))
    with pytest.raises(ValueError, match="already prepared"):
        jitquant.prepare_jit(calibrated(network()), EVERYTHING)
    converted = reloaded(quantized(network(), x))
    with pytest.raises(ValueError, match="already quantized"):
        jitquant.prepare_jit(converted, EVERYTHING)
    with pytest.raises(ValueError, match="already quantized"):
        jitquant.convert_jit(converted)


def test_converting_without_calibration(x):
    prepared = calibrated(network(), x[:0])
    with pytest.raises(ValueError, match="not calibrated"):
        jitquant.convert_jit(prepared, inplace=True)
    prepared(x)
    assert "jitquant::conv2d" in ops(jitquant.convert_jit(prepared))


@pytest.mark.parametrize("qconfig", [STATIC, torch.ao.quantization.default_qconfig])
def test_a_refused_batch_leaves_no_trace(qconfig, x):
    model = network()
    prepared = calibrated(model, x, qconfigs={"": qconfig})
    want = jitquant.convert_jit(prepared)(x)
    with pytest.raises(torch.jit.Error, match="conv2d layer '0' holds NaN or inf"):
        prepared(torch.full_like(x, torch.nan))
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        prepared(100 * torch.randn(4, 4, 7, 7))
    assert torch.equal(jitquant.convert_jit(prepared)(x), want)


def test_a_failed_inplace_call_leaves_the_model_as_it_was(x):
    model = compiled(network())
    code, want = ops(model), model(x)
    with pytest.raises(RuntimeError):
        jitquant.quantize_jit(model, EVERYTHING, lambda m: m(x[:, :3]), [], inplace=True)
    assert ops(model) == code
    assert torch.equal(model(x), want)


def test_bad_inputs_at_run_time(x):
    converted = quantized(network(), x)
    with pytest.raises(RuntimeError, match=r"3 .*channels|channels.* 3"):
        converted(x[:, :3])
    x[1, 2, 3, 4] = torch.nan
    with pytest.raises(RuntimeError, match="NaN"):
        converted(x)


def test_an_unknown_path_suggests_the_nearest():
    model = compiled(Parts(encoder=nn.Sequential(conv()), head=conv()))
    with pytest.raises(ValueError, match=r"'encodr\.0'.*nearest are 'encoder\.0'"):
        jitquant.prepare_jit(model, {"encodr.0": None})


def test_a_frozen_model_has_no_paths():
    with pytest.raises(ValueError, match="freezing removes them"):
        jitquant.prepare_jit(torch.jit._freeze.freeze(compiled(network())), {"": STATIC, "0": None})


def test_malformed_settings(x):
    model = compiled(network())
    with pytest.raises(TypeError, match="must map module paths"):
        jitquant.prepare_jit(model, STATIC)
    with pytest.raises(TypeError, match="must be a QConfig or None, not a str"):
        jitquant.prepare_jit(model, {"": "int8"})
    with pytest.raises(ValueError, match=r"torch\.int8 or torch\.float16"):
        jitquant.QConfig(dtype=torch.int4)
    with pytest.raises(ValueError, match="unknown backend 'cuda'"):
        jitquant.get_default_qconfig("cuda")
    with pytest.raises(ValueError, match="preserved_attrs names 'nothing'"):
        quantized(model, x, preserved_attrs=["nothing"])


@pytest.mark.parametrize("role", ["weight", "activation"])
def test_a_placeholder_where_int8_needs_scales(role):
    from torch.ao import quantization as ao

    observers = {"activation": ao.MinMaxObserver, "weight": ao.default_weight_observer}
    observers[role] = ao.PlaceholderObserver.with_args(dtype=torch.qint8)
    with pytest.raises(ValueError, match=f"'0' has PlaceholderObserver as its {role} observer"):
        jitquant.prepare_jit(compiled(nn.Sequential(nn.Linear(4, 4))), {"": ao.QConfig(**observers)})


def test_a_module_from_torch_export():
    x = torch.randn(4, 4)
    exported = torch.export.export(nn.Linear(4, 4).eval(), (x,)).module()
    for model in (exported, nn.Sequential(exported)):
        with pytest.raises(ValueError, match=r"Pass the program itself"):
            jitquant.quantize(model, [x])
