"""Each op between two convolutions: its results, its strides, and whether it ran in int8."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import jitquant
from agreement import AUTO, STATIC, Parts, assert_agrees, batch_norm, calibrated, conv, ops, reloaded, schemes

CHANNELS, SIZE = 8, 6
CONVS = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
FUSED, FLOAT = "fused", "float"


class Between(nn.Module):
    """`op` reads the results of one or two convolutions, and the last one reads it."""

    def __init__(self, op, inputs, dims):
        super().__init__()
        self.op = op
        self.first = nn.ModuleList(CONVS[dims](CHANNELS, CHANNELS, 3, padding=1) for _ in range(inputs))
        self.last = nn.Identity()
        self.last = CONVS[dims](self.eval()(torch.zeros(2, CHANNELS, *[SIZE] * dims)).size(1), 4, 1)

    def forward(self, x):
        return self.last(self.op(*[layer(x) for layer in self.first]))


class Excite(nn.Module):
    def __init__(self, apply):
        super().__init__()
        self.gate, self.combine = nn.Sequential(conv(CHANNELS, 4, 1), nn.SiLU(), conv(4, CHANNELS, 1)), apply

    def forward(self, x):
        return self.combine(x, self.gate(x.mean((2, 3), keepdim=True)).sigmoid())


def case(name, op, runs_as, inputs=1, dims=2):
    """`runs_as` is the one operator left between the convolutions, all of which pass uint8, or else
    FUSED for none, or FLOAT for any that keep channels-last. A list gives the operators exactly."""
    return pytest.param(op, runs_as, inputs, dims, id=name)


def resize(**options):
    return lambda x: F.interpolate(x, **options)


def prelu(slopes):
    module = nn.PReLU(slopes)
    module.weight.data = torch.linspace(-0.3, 0.6, slopes)
    return module


CASES = [
    case("relu6", nn.ReLU6(), FUSED),
    case("silu", nn.SiLU(inplace=True), FUSED),
    case("hardswish", nn.Hardswish(), FUSED),
    case("hardsigmoid", nn.Hardsigmoid(), FUSED),
    case("sigmoid", nn.Sigmoid(), FUSED),
    case("tanh", nn.Tanh(), FUSED),
    case("gelu", nn.GELU(), FUSED),
    case("gelu_tanh", nn.GELU("tanh"), FUSED),
    case("mish", nn.Mish(), FUSED),
    case("elu", nn.ELU(0.7), FUSED),
    case("leaky_relu", nn.LeakyReLU(0.2, inplace=True), FUSED, dims=1),
    case("silu_then_add", lambda a, b: F.silu(a) + b, FUSED, inputs=2),
    case("celu", nn.CELU(0.5), "apply_table"),
    case("softplus", nn.Softplus(), "apply_table"),
    case("scalars", lambda x: (1 - x * 2) / 3 + 0.5, FUSED),
    case("scalars_after_abs", lambda x: (1 - x.abs() * 2) / 3 + 0.5, "apply_table"),
    case("written_swish", lambda x: x * torch.sigmoid(x), "apply_table"),
    case("written_hardswish", lambda x: x * F.relu6(x + 3) / 6, "apply_table"),
    case("steep_function", lambda x: (x.abs() * 100).tanh(), FLOAT),
    case("add_alpha", lambda a, b: torch.add(a, b, alpha=-2), "add_scaled", inputs=2),
    case("sub", lambda a, b: (a - b).relu(), "sub", inputs=2),
    case("mul", lambda a, b: a * b, "mul", inputs=2),
    case("mul_gate", lambda a, b: a * b.sigmoid(), ["mul"], inputs=2),
    case("excite", Excite(lambda x, gate: x * gate), ["mean", "mul"]),
    case("excite_gate_first", Excite(lambda x, gate: gate * x), ["mean", "mul"]),
    case("excite_expanded", Excite(lambda x, gate: x * gate.expand_as(x)), ["mean", "expand_as", "mul"]),
    case("mean", lambda x: x.mean((-1, -2), keepdim=True), "mean"),
    *(case(f"max_pool{d}d", getattr(nn, f"MaxPool{d}d")(2), f"max_pool{d}d", dims=d) for d in CONVS),
    *(case(f"avg_pool{d}d", getattr(nn, f"AvgPool{d}d")(2), f"avg_pool{d}d", dims=d) for d in CONVS),
    case("adaptive_pool", nn.AdaptiveAvgPool2d(4), "adaptive_avg_pool2d"),
    case("batch_norm", nn.Sequential(nn.ReLU(), batch_norm(CHANNELS), nn.ReLU()), "batch_norm"),
    case("group_norm", nn.Sequential(nn.GroupNorm(2, CHANNELS), nn.SiLU()), ["group_norm"]),
    case(
        "instance_norm", nn.Sequential(nn.InstanceNorm2d(CHANNELS, affine=True), nn.ReLU()), ["instance_norm"]
    ),
    case("layer_norm", lambda x: F.layer_norm(x.permute(0, 2, 3, 1), [CHANNELS]).permute(0, 3, 1, 2), FLOAT),
    case("prelu", prelu(CHANNELS), ["prelu"]),
    case("prelu_one_slope", prelu(1), ["prelu"], dims=1),
    case("prelu_then_pool", nn.Sequential(prelu(CHANNELS), nn.MaxPool2d(2)), ["prelu", "max_pool2d"]),
    *(case(f"nearest{d}d", resize(scale_factor=2), f"upsample_nearest{d}d", dims=d) for d in CONVS),
    case("bilinear", resize(scale_factor=1.5, mode="bilinear"), "upsample_bilinear2d"),
    case("bilinear_corners", resize(size=(9, 4), mode="bilinear", align_corners=True), "upsample_bilinear2d"),
    case("bicubic", resize(scale_factor=2, mode="bicubic"), FLOAT),
    case("trilinear", resize(scale_factor=2, mode="trilinear"), FLOAT, dims=3),
    *(
        case(f"pad_{mode}{d}d", lambda x, mode=mode, d=d: F.pad(x, [1, 2] * d, mode), "pad", dims=d)
        for mode in ["constant", "reflect", "replicate", "circular"]
        for d in CONVS
    ),
    case("crop", lambda x: F.pad(x, [-1, 0, 0, -2]), "pad"),
    case("pad_with_value", lambda x: F.pad(x, [1, 1, 1, 1], value=0.5), FLOAT),
    case("cat", lambda a, b: torch.cat([a, b.relu()], 1), "cat", inputs=2),
    case("cat_rows", lambda a, b: torch.cat([a, b], -2), "cat", inputs=2),
    case("slice", lambda x: x[:, 2:], "slice"),
    case("chunk", lambda x: torch.cat(x.chunk(2, 1)[::-1], 1), ["chunk", "cat"]),
    case("split", lambda x: x.split([3, 5], 1)[1], "split_with_sizes"),
    case("pixel_shuffle", nn.PixelShuffle(2), "pixel_shuffle"),
    case("pixel_unshuffle", nn.PixelUnshuffle(2), "pixel_unshuffle"),
    case("channel_shuffle", nn.ChannelShuffle(2), "channel_shuffle"),
]


def between_convs(model):
    names = [op.split("::")[1] for op in ops(model) if "order" not in op]
    last = max(i for i, name in enumerate(names) if name.startswith("conv"))
    return [name for name in names[:last] if not name.startswith("conv")]


def float_convs(model):
    """For each convolution, whether its result is float."""
    nodes = (node for node in model.graph.nodes() if node.kind().startswith("jitquant::conv"))
    return [node.inputsAt(4).toIValue() is None for node in nodes]


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(("op", "runs_as", "inputs", "dims"), CASES)
@torch.no_grad()
def test_an_op_between_convolutions(op, runs_as, inputs, dims):
    x = torch.randn(8, CHANNELS, *[SIZE] * dims)
    model = jitquant.trace(Between(op, inputs, dims).eval(), x)
    prepared = calibrated(model, x)
    converted = reloaded(jitquant.convert_jit(prepared))
    # For a single small volume, torch's conv3d does not follow the layout of its input.
    for batch in (x, channels_last(x), channels_last(x[: 2 if dims == 3 else 1])):
        assert_agrees(model(batch), converted(batch), min_db=22)
    assert_agrees(jitquant.convert_jit(prepared, debug=True)(x), converted(x), min_db=40)

    found = [name for name in between_convs(converted) if name != "quantize"]
    if runs_as == FLOAT:
        assert "restore_layout" not in found
        assert all(float_convs(converted))
    elif isinstance(runs_as, list):
        assert [name for name in found if name != "restore_layout"] == runs_as
        assert "restore_layout" not in found or "expand_as" in found
        assert between_convs(converted)[-1] != "quantize"
    else:
        assert found == ([] if runs_as == FUSED else [runs_as])
        assert not any(float_convs(converted)[:-1])


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(("op", "runs_as", "inputs", "dims"), CASES)
@torch.no_grad()
def test_an_op_that_ends_the_model_has_the_strides_of_float(op, runs_as, inputs, dims):
    x = torch.randn(4, CHANNELS, *[SIZE] * dims)
    model = Between(op, inputs, dims)
    model.last = nn.Identity()
    model = jitquant.trace(model.eval(), x)
    converted = jitquant.convert_jit(calibrated(model, x))
    for batch in (x, channels_last(x)):
        assert_agrees(model(batch), converted(batch), min_db=15)


@pytest.mark.parametrize(
    "options",
    [
        {"scale_factor": 2},
        {"scale_factor": 1.7},
        {"size": (9, 4)},
        {"scale_factor": 1.7, "mode": "bilinear"},
        {"scale_factor": (2, 3), "mode": "bilinear", "align_corners": True},
        {"size": 7, "mode": "bilinear"},
    ],
)
@torch.no_grad()
def test_scripted_upsampling_stays_in_int8(options):
    model, x = nn.Sequential(conv(), nn.Upsample(**options), conv()).eval(), torch.randn(8, 4, 6, 6)
    converted = reloaded(jitquant.convert_jit(calibrated(model, x)))
    assert_agrees(model(x), converted(x), min_db=30)
    assert float_convs(converted) == [False, True]


@torch.no_grad()
def test_a_kernel_that_starts_the_model_leaves_the_strides_of_float():
    model, x = nn.Sequential(prelu(4), conv()).eval(), torch.randn(8, 4, 6, 6)
    converted = jitquant.convert_jit(calibrated(model, x))
    assert "jitquant::prelu" in ops(converted)
    for batch in (x, channels_last(x), x.mT):
        assert_agrees(model(batch), converted(batch), min_db=30)


@torch.no_grad()
def test_a_small_part_of_a_cat_keeps_its_precision():
    class Model(Parts):
        def forward(self, x):
            return self.last(torch.cat([self.large(x), self.small(x)], 1))

    model, x = Model(large=conv(), small=conv(), last=conv(8)).eval(), torch.randn(32, 4, 6, 6)
    for tensor in model.small.parameters():
        tensor /= 50
    model.last.weight[:, 4:] *= 10
    model.last.weight[:, :4] /= 5
    model.last.bias.zero_()
    assert_agrees(model(x), jitquant.convert_jit(calibrated(model, x))(x), min_db=30)


@torch.no_grad()
def test_gains_leave_room_for_what_a_short_calibration_missed():
    model = nn.Sequential(
        conv(32, 32, 1, groups=32, bias=False), nn.LeakyReLU(0.5), conv(32, 32, 1, groups=32, bias=False)
    )
    model[0].weight.fill_(1)
    model[2].weight.fill_(1)
    # Each image has a few loud channels, so four images show the range of only some.
    x = torch.randn(64, 32, 6, 6) * torch.where(torch.rand(64, 32, 1, 1) < 0.1, 8, 1)
    assert_agrees(model(x), jitquant.convert_jit(calibrated(model, x[:4]))(x), min_db=22)


@pytest.mark.parametrize("qconfig", [STATIC, AUTO], ids=["static", "default"])
@torch.no_grad()
def test_an_inverted_residual_block_with_uneven_channels(qconfig):
    expand, depthwise = conv(4, CHANNELS, 1), conv(CHANNELS, CHANNELS, groups=CHANNELS)
    for tensor in expand.parameters():
        tensor[0] *= 100
    depthwise.weight[0] /= 100
    layers = [expand, nn.SiLU(), depthwise, nn.SiLU(), Excite(torch.mul), conv(CHANNELS, 4, 1)]
    x = torch.randn(64, 4, 6, 6)
    model = jitquant.trace(nn.Sequential(*layers).eval(), x)
    prepared = calibrated(model, x, qconfigs={"": qconfig})
    converted = reloaded(jitquant.convert_jit(prepared))
    for batch in (x, channels_last(x), x[:0]):
        assert_agrees(model(batch), converted(batch), min_db=35)
    assert_agrees(jitquant.convert_jit(prepared, debug=True)(x), converted(x), min_db=45)
    assert ("jitquant::linear_gated" in ops(converted)) == (qconfig != STATIC)
    assert ops(converted).count("jitquant::mul") == (qconfig == STATIC)
    assert "float" not in schemes(converted).values()
    assert all(layer.sqnr_db > 30 for layer in jitquant.compare(model, converted, [x]).layers)


def test_a_layer_norm_over_channels_uses_the_fused_kernel():
    class Norm(nn.LayerNorm):
        def forward(self, x):
            return F.layer_norm(x.permute(0, 2, 3, 1), self.normalized_shape, self.weight, self.bias).permute(
                0, 3, 1, 2
            )

    model, x = Between(Norm(CHANNELS), 1, 2).eval(), torch.randn(4, CHANNELS, SIZE, SIZE)
    converted = jitquant.quantize_jit(
        jitquant.trace(model, x), {"": STATIC}, lambda prepared: prepared(x), []
    )
    assert "jitquant::layer_norm" in ops(converted)
    assert (converted(x) - model(x)).norm() < 0.05 * model(x).norm()
