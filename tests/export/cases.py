"""Converted models, with inputs, that between them have every kind of operator."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import jitquant
from agreement import AUTO, DYNAMIC, STATIC, Parts, conv, quantized
from formats.families import FAMILIES, FOLDER, FP16, VERSION, load
from models.static.test_ops import CASES, CHANNELS, SIZE, Between, Excite


def converted(model, *inputs, qconfig=STATIC, trace=False, **options):
    model = jitquant.trace(model.eval(), inputs) if trace else model
    return quantized(model, inputs, qconfigs={"": qconfig}, **options), inputs


def saved_family(name):
    model, x, _ = load(FOLDER / f"v{VERSION}" / f"{name}.pt")
    # An export's scales are fixed, so it cannot follow the model on that outlier.
    return model, (x[:-1] if name in ("fitted", "remainders") else x,)


def debug_family(name):
    build, qconfigs = FAMILIES[name]
    model, x = build()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jitquant.numerics.winograd, "NOISE_BUDGET", 1e9)
        return quantized(model, x, qconfigs=qconfigs, debug=True), (x,)


def between(op, _, inputs, dims):
    return converted(Between(op, inputs, dims), torch.randn(4, CHANNELS, *[SIZE] * dims), trace=True)


def images(*layers, **options):
    return converted(nn.Sequential(*layers), torch.randn(32, 4, 6, 6), **options)


def uneven(qconfig):
    """Gains for each channel, and a gate."""
    expand, depthwise = conv(4, CHANNELS, 1), conv(CHANNELS, CHANNELS, groups=CHANNELS)
    for tensor, factor in ((expand.weight, 100), (expand.bias, 100), (depthwise.weight, 0.01)):
        tensor.data[0] *= factor
    layers = expand, nn.Hardswish(), depthwise, nn.SiLU(), Excite(torch.mul), conv(CHANNELS, 4, 1)
    return images(*layers, qconfig=qconfig, trace=True)


def dead_channel():
    """Its bias is far more than an int32 of its products."""
    first = conv()
    first.weight.data[0] *= 1e-12
    first.bias.data[0] = 2
    return images(first, conv())


def asymmetric():
    from torch.ao import quantization as ao

    weight = ao.MinMaxObserver.with_args(dtype=torch.quint8)
    layers = conv(), nn.ReLU(), nn.ConvTranspose2d(4, 4, 2), nn.Flatten(), nn.Linear(196, 8), nn.Linear(8, 4)
    layers[0].weight.data += 0.05
    return images(*layers, qconfig=ao.QConfig(ao.MinMaxObserver, weight))


class Reshaping(Parts):
    def forward(self, x):
        y = F.max_pool2d(self.first(x), 2).clamp(-0.2, 0.5)
        return self.last(y.view(y.size(0), -1))


class Broadcasting(Parts):
    def forward(self, x):
        y = self.first(x)
        return self.last(F.adaptive_avg_pool2d(y, 1) + F.max_pool2d(y, 2))


class Branching(Parts):
    def forward(self, x):
        """`b` keeps a scale of its own."""
        a = self.first(x)
        b = self.second(a).relu()
        return self.last(torch.cat([a, b, self.third(b)], 1))


class Attending(Parts):
    def forward(self, x, mask):
        q, k, v = self.project(x).chunk(3, -1)
        return self.out((q @ k.transpose(-1, -2)).masked_fill(mask, float("-inf")).softmax(-1) @ v)


def attending():
    model, mask = Attending(project=nn.Linear(8, 24), out=nn.Linear(8, 8)), torch.ones(5, 5).triu(1).bool()
    return converted(model, torch.randn(2, 5, 8), mask, qconfig=DYNAMIC)


class Bagging(Parts):
    def forward(self, ids, offsets, factors):
        return self.bag(ids, offsets, factors if self.bag.mode == "sum" else None)


def bag(mode, bits=8, every_layer=True, **options):
    inputs = torch.randint(6, (12,)), torch.tensor([0, 3, 3, 8, 12]), torch.rand(12)
    model = Bagging(bag=nn.EmbeddingBag(6, 65, mode=mode, **options))
    return converted(
        model, *inputs, qconfig=jitquant.QConfig(embedding_bits=bits, every_layer=every_layer), trace=True
    )


class Packing(Parts):
    def forward(self, x):
        return self.layer(nn.utils.rnn.pack_padded_sequence(x, torch.tensor([3, 2])))[0].data


def sequence(layer, qconfig=DYNAMIC, shape=(3, 2, 8)):
    return converted(layer, torch.randn(shape), qconfig=qconfig, trace=True)


def pruned(layer):
    for parameter in layer.parameters():
        parameter.data[1] = 0
    return sequence(layer)


MODELS = {
    **{name: lambda name=name: saved_family(name) for name in FAMILIES},
    **{f"debug_{name}": lambda name=name: debug_family(name) for name in FAMILIES},
    **{f"op_{case.id}": lambda case=case: between(*case.values) for case in CASES},
    "uneven": lambda: uneven(AUTO),
    "uneven_static": lambda: uneven(STATIC),
    "dead_channel": dead_channel,
    "pruned_linear": lambda: pruned(nn.Linear(8, 8)),
    "pruned_lstm": lambda: pruned(nn.LSTM(8, 8)),
    "asymmetric": asymmetric,
    "scripted_nearest": lambda: images(conv(), nn.Upsample(scale_factor=2), conv(), nn.Upsample(size=(9, 5))),
    "pool_of_one_pixel": lambda: images(conv(), nn.MaxPool2d(1, 2), conv()),
    "dilated_pool": lambda: images(conv(), nn.MaxPool2d(2, padding=1, dilation=2), conv()),
    "slight_upsampling": lambda: images(conv(), nn.Upsample(scale_factor=1.2), conv(), trace=True),
    "reshaping": lambda: images(Reshaping(first=conv(), last=nn.Linear(36, 4))),
    "broadcasting": lambda: images(Broadcasting(first=conv(), last=conv()), trace=True),
    "branching": lambda: images(Branching(first=conv(), second=conv(), third=conv(), last=conv(12, 4))),
    "attending": attending,
    "rotated_with_a_tail": lambda: converted(
        nn.Linear(150, 8),
        torch.randn(64, 150) * torch.where(torch.arange(150) % 60 == 0, 50, 1),
        qconfig=DYNAMIC,
    ),
    "scripted_attention": lambda: converted(
        nn.MultiheadAttention(8, 2, batch_first=True),
        *[torch.randn(2, 3, 8)] * 3,
        None,
        False,
        qconfig=DYNAMIC,
    ),
    "baseline": lambda: converted(nn.Linear(64, 8), torch.randn(64, 64) + 100, qconfig=AUTO),
    "vector": lambda: converted(nn.Linear(8, 8), torch.randn(8), qconfig=DYNAMIC),
    "bag_sum": lambda: bag("sum", padding_idx=2),
    "bag_mean": lambda: bag("mean", padding_idx=-1, include_last_offset=True),
    "bag_float": lambda: bag("mean", every_layer=False, padding_idx=2),
    "bag_max": lambda: bag("max", bits=4, padding_idx=2),
    "gru": lambda: sequence(nn.GRU(8, 8, 2, bias=False, batch_first=True, bidirectional=True)),
    "gru_cell": lambda: sequence(nn.GRUCell(8, 8), shape=(2, 8)),
    "lstm_projected": lambda: sequence(nn.LSTM(8, 8, 2, proj_size=4)),
    "lstm_fp16": lambda: sequence(nn.LSTM(8, 8), FP16),
    "lstm_packed": lambda: converted(Packing(layer=nn.LSTM(8, 8)), torch.randn(3, 2, 8), qconfig=DYNAMIC),
}
