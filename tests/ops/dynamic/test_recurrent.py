from dataclasses import dataclass

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from ops.float_reference import assert_near, assert_same_for_any_thread_count, fp16_layer, int8_layer, ops


@dataclass
class Precision:
    suffix: str
    make_layer: object
    tolerance: float

    def op(self, name):
        return getattr(ops, name + self.suffix)

    def pack(self, module):
        """Gives the module random weights that this precision holds exactly, and returns them packed."""
        parameters, packed = dict(module.double().requires_grad_(False).named_parameters()), []
        for name in [name for name in parameters if name.startswith("weight")]:
            bias = parameters.get(name.replace("weight", "bias"))
            layer, weight, offsets = self.make_layer(*reversed(parameters[name].shape), bias is not None)
            parameters[name].copy_(weight)
            if bias is not None:
                bias.copy_(offsets)
            packed.append(layer)
        return packed


precisions = pytest.mark.parametrize(
    "precision", [Precision("", int8_layer, 0.05), Precision("_fp16", fp16_layer, 2e-5)], ids=["int8", "fp16"]
)


@precisions
@given(
    kind=st.sampled_from(["lstm", "projected", "gru"]),
    features=st.integers(1, 70),
    units=st.integers(2, 70),
    layers=st.integers(1, 3),
    lengths=st.lists(st.integers(1, 6), min_size=1, max_size=8),
    flags=st.tuples(*[st.booleans()] * 4),
)
def test_sequences_match_aten(precision, kind, features, units, layers, lengths, flags):
    bias, batch_first, bidirectional, is_packed = flags
    outputs = units // 2 if kind == "projected" else units
    options = {"proj_size": outputs} if kind == "projected" else {}
    module = (nn.GRU if kind == "gru" else nn.LSTM)(
        features, units, layers, bias, batch_first, bidirectional=bidirectional, **options
    )
    weights = precision.pack(module)
    x = torch.randn(len(lengths), max(lengths), features)
    x = x if batch_first else x.transpose(0, 1)
    if is_packed:
        x = nn.utils.rnn.pack_padded_sequence(x, sorted(lengths, reverse=True), batch_first)
    h, c = (torch.randn(layers * (1 + bidirectional), len(lengths), size) for size in (outputs, units))
    data = (x.data, x.batch_sizes) if is_packed else (x, None)

    if kind == "gru":
        actual = precision.op("gru")(*data, h, weights, layers, bidirectional, batch_first)
        y, *state = module(x.double(), h.double())
    else:
        actual = precision.op("lstm")(*data, [h, c], weights, layers, bidirectional, batch_first)
        y, state = module(x.double(), (h.double(), c.double()))
    for ours, theirs in zip(actual, [y.data, *state], strict=True):
        assert_near(ours, theirs, precision.tolerance)
        assert ours.squeeze().stride() == theirs.squeeze().stride()


@precisions
@pytest.mark.parametrize("batch", [0, 1, 7])
def test_cells_match_aten(precision, batch):
    x, (h, c) = torch.randn(batch, 9), torch.randn(2, batch, 21)
    lstm, gru = nn.LSTMCell(9, 21), nn.GRUCell(9, 21)
    actual = [*precision.op("lstm_cell")(x, [h, c], precision.pack(lstm))]
    actual.append(precision.op("gru_cell")(x, h, precision.pack(gru)))
    expected = [*lstm(x.double(), (h.double(), c.double())), gru(x.double(), h.double())]
    for ours, theirs in zip(actual, expected, strict=True):
        assert_near(ours, theirs, precision.tolerance)


@precisions
@pytest.mark.parametrize(("steps", "batch"), [(5, 1), (40, 9)])
def test_wide_layers_match_aten_with_any_thread_count(precision, steps, batch):
    module = nn.LSTM(20, 400, bidirectional=True, proj_size=300)
    weights, x = precision.pack(module), torch.randn(steps, batch, 20)
    state = [torch.zeros(2, batch, 300), torch.zeros(2, batch, 400)]

    def run():
        return precision.op("lstm")(x, None, state, weights, 1, True, False)

    assert_near(run()[0], module(x.double())[0], precision.tolerance)
    assert_same_for_any_thread_count(run)


@precisions
def test_bad_arguments_are_named(precision):
    gru, weights, h = precision.op("gru"), precision.pack(nn.GRU(4, 6)), torch.zeros(1, 2, 6)
    with pytest.raises(ValueError, match="weights"):
        gru(torch.ones(3, 2, 5), None, h, weights, 1, False, False)
    with pytest.raises(ValueError, match="weights"):
        gru(torch.ones(3, 2, 4), None, h, weights[:1], 1, False, False)
    with pytest.raises(ValueError, match="hx"):
        gru(torch.ones(3, 5, 4), None, h, weights, 1, False, False)
    for batch_sizes in ([2, 3], [2, 2], [2, 2, 2, -1]):
        with pytest.raises(ValueError, match="batch_sizes"):
            gru(torch.ones(5, 4), torch.tensor(batch_sizes), h, weights, 1, False, False)
