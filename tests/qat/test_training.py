import copy
import os

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao import quantization as ao

import jitquant
from agreement import STATIC, Parts, batch_norm, cloned, conv, ops, reasons, reloaded, schemes, sqnr_db
from jitquant import FakeQuantize, QConfig, default_qat_qconfig
from models.random_models import SHAPE, random_model

# With 16 levels, a rounding that convert adds, drops or moves changes nearly every result.
COARSE = QConfig(FakeQuantize.with_args(quant_min=0, quant_max=15), weight_bits=4)


class Residual(Parts):
    def __init__(self):
        super().__init__(
            stem=nn.Sequential(conv(4, 8, bias=False), batch_norm(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
            body=nn.Sequential(conv(8, 8, groups=8), batch_norm(8), nn.ReLU6(), conv(8, 8, 1), batch_norm(8)),
            drop=nn.Dropout(0.2),
            has_shortcut=True,
            up=nn.Sequential(nn.ConvTranspose2d(8, 6, 2, 2), batch_norm(6), nn.Hardswish()),
            head=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.1), nn.Linear(6, 5)),
        )

    def forward(self, x):
        x = self.stem(x)
        y = self.drop(self.body(x))
        if self.has_shortcut:
            y += x
        return self.head(self.up(y.relu_()))


class Text(Parts):
    def __init__(self):
        super().__init__(
            words=nn.Embedding(20, 16, padding_idx=0),
            encoder=nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 1),
            cross=nn.MultiheadAttention(16, 2, batch_first=True),
            head=nn.Linear(16, 5),
        )

    def forward(self, tokens):
        x = self.encoder(self.words(tokens), src_key_padding_mask=tokens == 0)
        return self.head(self.cross(x[:, :1], x, x)[0][:, 0])


def images():
    return torch.randn(16, *SHAPE)


def tokens():
    return F.pad(torch.randint(1, 20, (16, 50)), (0, 2))


def prepared(model, qconfig=default_qat_qconfig, **others):
    scripted = model if isinstance(model, torch.jit.ScriptModule) else jitquant.script(model)
    return jitquant.prepare_qat_jit(scripted, {"": qconfig, **others})


def train(model, x, steps=3):
    """Returns the losses."""
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.05), []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = (model.train()(x) - 1).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def assert_nearly_all_equal(want, got):
    """Sums differ in their last bits, so a value on a tie may round the other way, and spoil its sample."""
    errors = (want - got).abs().flatten(1).amax(1)
    assert (errors <= 1e-4 * want.abs().max()).float().mean() >= 0.6


@torch.no_grad()
def assert_converts_faithfully(model, x):
    converted = reloaded(jitquant.convert_jit(model))
    want = model.eval()(x)
    assert_nearly_all_equal(want, converted(x))
    assert_nearly_all_equal(want, jitquant.convert_jit(model, debug=True)(x))
    return converted


def quantizers(model):
    return [x for name, x in model._jitquant_observers.named_children() if name.startswith("activation")]


@pytest.mark.filterwarnings("ignore:Please use quant_min and quant_max")
@pytest.mark.parametrize(
    "make_qconfig",
    [
        lambda: default_qat_qconfig,
        lambda: jitquant.quantized_gradient_qat_qconfig,
        lambda: COARSE,
        lambda: ao.get_default_qat_qconfig("x86"),
        lambda: ao.get_default_qat_qconfig("qnnpack", version=0),
        lambda: ao.QConfig(ao.HistogramObserver.with_args(bins=64), ao.MinMaxObserver),
    ],
    ids=["default", "gradients", "coarse", "x86", "qnnpack", "observers"],
)
def test_a_cnn_trains_and_converts_to_what_it_computed(make_qconfig):
    model, x = prepared(Residual(), make_qconfig()), images()
    losses = train(model, x, 5)
    assert losses[-1] < losses[0] and all(p.grad is not None for p in model.parameters())
    # Beyond the trained ranges, so that clipping must agree too.
    converted = assert_converts_faithfully(model, 1.5 * images())
    assert "float" not in schemes(converted).values()
    assert not {"aten::batch_norm", "jitquant::batch_norm", "aten::add", "jitquant::dequantize"} & set(
        ops(converted)
    )


def test_the_converted_ops_are_those_of_post_training_quantization():
    original, x = jitquant.script(Residual().eval()), images()
    model = prepared(original, STATIC)
    train(model, x, 1)
    calibrated = jitquant.quantize_jit(original, {"": STATIC}, lambda m: m(x), [])
    kernels = [[layer.kernel, layer.fused_ops] for layer in jitquant.report(calibrated).layers]
    assert [[x.kernel, x.fused_ops] for x in jitquant.report(jitquant.convert_jit(model)).layers] == kernels


@pytest.mark.parametrize("qconfig", [default_qat_qconfig, QConfig(weight_bits=4, embedding_bits=4), COARSE])
def test_a_transformer_trains_and_converts_to_what_it_computed(qconfig):
    model, x = prepared(Text(), qconfig), tokens()
    losses = train(model, x, 4)
    assert losses[-1] < losses[0] and all(p.grad.abs().sum() > 0 for p in model.parameters())
    converted = assert_converts_faithfully(model, x)
    assert "float" not in schemes(converted).values()


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(("make", "inputs"), [(Residual, images), (Text, tokens)])
def test_a_model_traced_in_eval_mode_trains_without_dropout_or_batch_statistics(make, inputs):
    x = inputs()
    model = prepared(jitquant.trace(make().eval(), x, check_trace=False), COARSE)
    statistics = {name: value.clone() for name, value in model.state_dict().items() if "running" in name}
    train(model, x)
    assert all(p.grad is not None for p in model.parameters())
    assert all(torch.equal(model.state_dict()[name], value) for name, value in statistics.items())
    assert "float" not in schemes(assert_converts_faithfully(model, x)).values()


@pytest.mark.parametrize("table", [nn.Embedding(9, 8, sparse=True), nn.EmbeddingBag(9, 8)], ids=str)
def test_sparse_tables_and_bags_train(table):
    model, x = prepared(table, QConfig(embedding_bits=4)), torch.randint(9, (16, 3))
    losses = train(model, x)
    assert losses[-1] < losses[0] and model.weight.grad.is_sparse == table.sparse
    assert schemes(assert_converts_faithfully(model, x)) == {"": "dynamic"}


def test_recurrent_weights_are_trained_rounded():
    class Recurrent(Parts):
        def forward(self, x):
            return self.cell(self.lstm(x)[0][:, -1])

    original = Recurrent(lstm=nn.LSTM(8, 8, 2, batch_first=True), cell=nn.GRUCell(8, 8))
    model, x = prepared(original, QConfig(weight_bits=4)), torch.randn(16, 5, 8)
    train(model, x)
    assert all(p.grad is not None for name, p in model.named_parameters())
    converted, want = jitquant.convert_jit(model), model.eval()(x)
    jitquant.enable_fake_quant(model, False)
    assert set(schemes(converted).values()) == {"dynamic"}
    assert sqnr_db(want, converted(x)) > sqnr_db(want, model(x)) + 12


@pytest.mark.parametrize("bits", range(4, 9))
@pytest.mark.parametrize("is_trained", [False, True])
def test_weights_have_the_levels_of_their_bits(bits, is_trained):
    layer, x, qconfig = (
        jitquant.script(nn.Linear(32, 8).eval()),
        torch.randn(64, 32),
        QConfig(weight_bits=bits, every_layer=True),
    )
    model = (jitquant.prepare_qat_jit if is_trained else jitquant.prepare_jit)(layer, {"": qconfig})
    model(x)
    (packed,) = jitquant.reports.inspection.converted_layers(jitquant.convert_jit(model))[0].packed.values()
    leaves = torch.utils._pytree.tree_leaves(packed.__getstate__())
    (levels,) = (x for x in leaves if isinstance(x, torch.Tensor) and x.shape == (8, 32))
    assert levels.abs().max() == 2 ** (bits - 1) - 1


def test_parameters_keep_their_names_ties_and_flags_and_the_original_is_untouched():
    original = nn.Sequential(nn.Embedding(8, 8), nn.Linear(8, 8), nn.Linear(8, 8))
    original[2].weight = original[0].weight
    original[1].bias.requires_grad_(False)
    before, model = copy.deepcopy(original.state_dict()), prepared(original)
    assert [(name, p.requires_grad, p.is_leaf) for name, p in model.named_parameters()] == [
        (name, p.requires_grad, True) for name, p in original.named_parameters()
    ]
    train(model, torch.arange(8))
    torch.testing.assert_close(original.state_dict(), before, rtol=0, atol=0)
    assert_converts_faithfully(model, torch.arange(8))


def test_without_rounding_it_trains_as_the_float_model_does():
    original, x = jitquant.script(Residual()), images()
    model = prepared(original)
    jitquant.enable_fake_quant(model, False)
    for each in (original, model):
        torch.manual_seed(1)
        train(each, x, 2)
    state = {name: value for name, value in model.state_dict().items() if name in original.state_dict()}
    torch.testing.assert_close(state, dict(original.state_dict()), rtol=1e-3, atol=1e-5)


def test_modes_and_switches_decide_what_changes():
    model, x = prepared(Residual()), images()
    train(model, x, 1)

    def changes(mode):
        before = copy.deepcopy(model.state_dict())
        model.train(mode)(images() * 2)
        changed = {name for name, value in model.state_dict().items() if not torch.equal(value, before[name])}
        return {kind for kind in ("running_var", "scale") if any(name.endswith(kind) for name in changed)}

    assert (changes(True), changes(False)) == ({"running_var", "scale"}, set())
    jitquant.freeze_batch_norm(model)
    assert changes(True) == {"scale"}
    jitquant.enable_observers(model, False)
    assert changes(True) == set()
    assert not torch.equal(model(x), model(x))  # dropout
    jitquant.freeze_batch_norm(model, False)
    assert changes(True) == {"running_var"}


@pytest.mark.parametrize("qconfig", [default_qat_qconfig, ao.get_default_qat_qconfig("onednn")])
def test_a_checkpoint_resumes(qconfig):
    model, x = prepared(Residual(), qconfig), images()
    train(model, x, 2)
    jitquant.freeze_batch_norm(model)
    fresh = prepared(Residual(), qconfig)
    fresh.load_state_dict(model.state_dict())
    runs = []
    for each in (reloaded(model), fresh, model):
        torch.manual_seed(1)
        runs.append(train(each, x, 2))
        assert_converts_faithfully(each, x)
    assert runs[0] == pytest.approx(runs[2]) and runs[1] == pytest.approx(runs[2])


def test_a_frozen_batch_norm_takes_a_single_value_and_counts_no_batch():
    model, x = prepared(nn.Sequential(conv(), nn.BatchNorm2d(4, momentum=None))), images()
    train(model, x, 2)
    jitquant.freeze_batch_norm(model)
    train(model, x[:1, :, :1, :1])
    assert model.state_dict()["1.num_batches_tracked"] == 2
    assert_converts_faithfully(model, x)


def test_a_batch_norm_that_starts_at_zero_learns():
    original = nn.Sequential(conv(), batch_norm())
    nn.init.zeros_(original[1].weight)
    model = prepared(original, ao.get_default_qat_qconfig("qnnpack"))
    (model(x := images()) * x).sum().backward()
    assert (dict(model.named_parameters())["1.weight"].grad.abs() > 1e-3).all()
    assert_converts_faithfully(model, x)


@pytest.mark.parametrize(("op", "low"), [(nn.Sigmoid, 0), (nn.Hardsigmoid, 0), (nn.Tanh, -1)])
def test_a_bounded_op_gets_fixed_parameters(op, low):
    model, x = prepared(nn.Sequential(conv(), op(), nn.MaxPool2d(2), conv())), images() / 10
    train(model, x)
    observed, fixed = quantizers(model)
    assert fixed.scale.item() == pytest.approx((1 - low) / 255) and observed.scale.item() < 1 / 255
    assert "observe" not in " ".join(ops(assert_converts_faithfully(model, 30 * x)))


def test_parts_can_stay_float_or_fp16_and_training_branches_get_no_quantizers():
    class Branches(Parts):
        def forward(self, x):
            y = self.b(self.a(x))
            if self.training:
                y = y + self.auxiliary(y)
            return self.c(y)

    original = Branches(a=conv(), b=conv(), auxiliary=conv(), c=nn.Linear(6, 6))
    model, x = prepared(original, COARSE, b=None, c=jitquant.float16_dynamic_qconfig), images()
    train(model, x)
    converted = assert_converts_faithfully(model, x)
    assert len(quantizers(model)) == 1 and model.auxiliary.weight.grad is not None
    assert schemes(converted) == {"a": "static", "b": "float", "c": "fp16"}


def test_a_module_that_training_calls_in_a_branch_of_its_own_is_rounded_there_too():
    class Heads(Parts):
        def forward(self, x):
            x = self.stem(x)
            if self.training:
                return self.head(x) + 0 * self.auxiliary(x).sum()
            return self.head(x)

    model, x = prepared(Heads(stem=conv(4, 4), head=Residual(), auxiliary=conv(4, 4)), COARSE), images()
    train(model, x)
    assert set(schemes(assert_converts_faithfully(model, x)).values()) == {"static"}
    jitquant.enable_observers(model, False)
    model.train().head.eval()
    assert torch.equal(model(x), model.eval()(x))


def test_a_training_branch_also_trains_the_quantizers_of_split_weights():
    class Scaled(Parts):
        def forward(self, x):
            if self.training:
                return 2 * self.text(x)
            return self.text(x)

    model, x = prepared(Scaled(text=Text()), COARSE), tokens()
    train(model, x, 1)
    assert_converts_faithfully(model, x)


def test_a_weight_that_convert_cannot_store_is_not_rounded():
    class Changing(Parts):
        def forward(self, x):
            self.weight.clamp_(-1, 1)
            return self.head(F.linear(x, self.weight))

    model, x = prepared(Changing(weight=torch.randn(6, 6), head=nn.Linear(6, 6)), COARSE), images()
    train(model, x, 1)
    assert reasons(assert_converts_faithfully(model, x)) == {"": "its weight is not a constant", "head": ""}


@pytest.mark.parametrize(("make", "inputs"), [(Residual, images), (Text, tokens)])
def test_it_trains_under_autocast(make, inputs):
    model, x = prepared(make(), jitquant.quantized_gradient_qat_qconfig), inputs()
    for _ in range(3):
        with torch.autocast("cpu"):
            y = model(x)
        y.float().square().mean().backward()
    assert y.dtype == torch.bfloat16 and all(p.grad.isfinite().all() for p in model.parameters())
    assert_converts_faithfully(model, x)


# JITQUANT_RANDOM_MODELS=500 runs the long form.
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("seed", range(int(os.environ.get("JITQUANT_RANDOM_MODELS", "12"))))
def test_a_random_model_converts_to_what_it_computed(seed, tmp_path):
    original = random_model(seed, tmp_path)
    original.spare = conv()  # some have no layer
    model = prepared(original.train(), COARSE if seed % 3 else default_qat_qconfig)
    calls = [(images(), True, 2), (images(), False, 1)]
    with torch.no_grad():
        for call in calls:
            model(*cloned(call))
        converted = jitquant.convert_jit(model.eval())
        # This kernel works in fixed point, and is often a step off.
        if "jitquant::upsample_bilinear2d" in ops(converted):
            converted = jitquant.convert_jit(model, debug=True)
        for call in calls:
            for want, got in zip(model(*cloned(call)), converted(*cloned(call)), strict=True):
                assert_nearly_all_equal(want, got)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: jitquant.prepare_qat_jit(conv(), {"": STATIC}), "not a ScriptModule"),
        (lambda: prepared(prepared(conv())), "already prepared"),
        (
            lambda: prepared(jitquant.trace(Residual(), images(), check_trace=False)),
            "traced in training mode",
        ),
        (lambda: prepared(jitquant.fuse_conv_bn_jit(jitquant.script(conv().eval()))), "no parameters"),
        (lambda: jitquant.convert_jit(prepared(conv())), "not trained"),
        (lambda: prepared(conv().bfloat16()), "torch.bfloat16, and only float32"),
        (lambda: jitquant.convert_jit(prepared(conv()).double()), "torch.float64, and only float32"),
        (lambda: prepared(conv(), jitquant.float16_static_qconfig), "cannot be trained"),
        (lambda: prepared(conv(), QConfig(ao.PerChannelMinMaxObserver)), "per channel"),
        (lambda: prepared(conv(), QConfig(FakeQuantize.with_args(dtype=torch.int16))), "over 8 bits"),
        (lambda: QConfig(weight_bits=3), "from 4 to 8"),
        (lambda: QConfig(weight=FakeQuantize, weight_bits=4), "without an observer"),
        (lambda: jitquant.freeze_batch_norm(Residual()), "prepare_qat_jit"),
    ],
)
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_mistakes_are_named(act, message):
    with pytest.raises(ValueError, match=message):
        act()
