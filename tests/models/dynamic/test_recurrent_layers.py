import math

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import jitquant
from agreement import AUTO, Parts, assert_same_behaviour, compiled, ops, reasons, reloaded, schemes

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections", "ignore::torch.jit.TracerWarning")

QCONFIGS = [(AUTO, "dynamic", 32), (jitquant.float16_dynamic_qconfig, "fp16", 60)]


class Plain(Parts):
    def forward(self, x):
        return self.rnn(x)


class Packed(Parts):
    def forward(self, x):
        output, state = self.rnn(pack_padded_sequence(x, torch.tensor([2, 5, 3]), enforce_sorted=False))
        return pad_packed_sequence(output)[0], state


class Stepwise(Parts):
    def forward(self, x):
        state = self.rnn(x[0])
        for step in range(1, x.size(0)):
            state = self.rnn(x[step], state)
        return state


MODELS = {
    "lstm": lambda: Plain(rnn=nn.LSTM(12, 16, 2, batch_first=True, bidirectional=True, dropout=0.5)),
    "projected": lambda: Plain(rnn=nn.LSTM(12, 16, 2, proj_size=8)),
    "unbiased": lambda: Plain(rnn=nn.LSTM(12, 16, 2, bias=False, proj_size=8)),
    "gru": lambda: Plain(rnn=nn.GRU(12, 16, 2, batch_first=True)),
    "packed_lstm": lambda: Packed(rnn=nn.LSTM(12, 16, bidirectional=True)),
    "packed_gru": lambda: Packed(rnn=nn.GRU(12, 16)),
    "lstm_cell": lambda: Stepwise(rnn=nn.LSTMCell(12, 16)),
    "gru_cell": lambda: Stepwise(rnn=nn.GRUCell(12, 16, bias=False)),
}


# A trace records a cell as linear layers.
@pytest.mark.parametrize(
    ("name", "traced"), [(x, False) for x in MODELS] + [(x, True) for x in MODELS if "cell" not in x]
)
def test_recurrent_layers_need_no_calibration(name, traced):
    x = torch.randn(5, 3, 12)
    model = jitquant.trace(MODELS[name]().eval(), x) if traced else compiled(MODELS[name]())
    for qconfig, scheme, min_db in QCONFIGS:
        prepared = jitquant.prepare_jit(model, {"": qconfig})
        final, debug = (reloaded(jitquant.convert_jit(prepared, debug=debug)) for debug in (False, True))
        assert schemes(final) == {"rnn": scheme}
        assert not [op for op in ops(final) if op.startswith(("aten::lstm", "aten::gru"))]
        assert not [op for op in ops(debug) if op.startswith(("jitquant::lstm", "jitquant::gru"))]
        assert_same_behaviour(model, final, x, min_db=min_db)
        assert_same_behaviour(model, debug, x, min_db=min_db)


def test_a_recurrent_layer_stays_float_with_a_reason():
    model = MODELS["gru"]()
    assert reasons(jitquant.quantize_dynamic_jit(compiled(model), {"rnn": None})) == {
        "rnn": "its qconfig is None"
    }
    model.rnn.weight_hh_l1.data[0, 0] = math.inf
    converted = jitquant.quantize_dynamic_jit(compiled(model), {"": AUTO})
    assert "aten::gru" in ops(converted)
    assert "NaN or inf" in reasons(converted)["rnn"]
