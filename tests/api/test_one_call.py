import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import jitquant
from agreement import Parts, assert_same_behaviour, compiled, conv, reasons, schemes, sqnr_db


def mlp():
    return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 8)).eval()


class Masked(Parts):
    def forward(self, x, mask: torch.Tensor | None = None):
        y = self.layer(x)
        return y if mask is None else y * mask


BATCHES = {
    "tensors": lambda x, y: x.split(8),
    "a generator": lambda x, y: (batch for batch in x.split(8)),
    "one batch": lambda x, y: [x],
    "labelled tuples": lambda x, y: zip(x.split(8), y.split(8), strict=True),
    "dicts": lambda x, y: [{"input": a, "labels": b, "file": "a.jpg"} for a, b in [(x, y)]],
    "a loader": lambda x, y: DataLoader(TensorDataset(x, y), batch_size=8),
    "none": lambda x, y: None,
}


@pytest.mark.parametrize("form", BATCHES)
def test_every_form_of_batches(form):
    model, x = mlp(), torch.randn(64, 16)
    converted = jitquant.quantize(model, BATCHES[form](x, torch.arange(64)))
    assert "float" not in schemes(converted).values()
    assert_same_behaviour(model, converted, x)


def test_a_loader_whose_second_item_is_ambiguous():
    loader = DataLoader(TensorDataset(torch.randn(8, 16), torch.arange(8)))
    with pytest.raises(ValueError, match="item 1 may be a label or an optional input"):
        jitquant.quantize(Masked(layer=mlp()).eval(), loader)


def test_a_model_that_cannot_be_scripted_is_traced():
    class Unscriptable(Parts):
        def forward(self, x, scale=None, **unused):
            return {"scores": self.layer(x) * scale}

    model, batch = Unscriptable(layer=mlp()).eval(), {"scale": torch.ones(1), "x": torch.randn(32, 16)}
    assert sqnr_db(model(**batch)["scores"], jitquant.quantize(model, [batch])(**batch)["scores"]) > 30
    with pytest.raises(ValueError, match="cannot be scripted"):
        jitquant.quantize(model)


def test_batches_and_state_are_left_alone():
    class Counting(Parts):
        def forward(self, x):
            self.calls += 1
            return self.layer(x.mul_(2)) * self.calls

    model, batches = compiled(Counting(layer=mlp(), calls=0)), [torch.ones(4, 16) for _ in range(3)]
    converted = jitquant.quantize(model, batches)
    assert model.calls == converted.calls == 0
    assert all(batch.eq(1).all() for batch in batches)


def fragile():
    """Its second layer reads a quiet channel beside a loud one, which no int8 scale can serve."""
    model = nn.Sequential(
        conv(4, 2, 1, bias=False), nn.LeakyReLU(1.0), conv(2, 4, 1), nn.Tanh(), conv(4, 4, 1)
    ).eval()
    model[0].weight.data[0] *= 1e4
    model[2].weight.data[:, 0] = 0
    model[2].weight.data[:, 1] = 2
    return model


def test_a_collapse_is_repaired_by_raising_only_the_harmful_layer():
    model, x = fragile(), torch.randn(16, 4, 6, 6)
    converted = jitquant.quantize(model, x.split(4))
    assert schemes(converted) == {"0": "static", "2": "float", "4": "static"}
    assert "accuracy" in reasons(converted)["2"]
    assert_same_behaviour(model, converted, x)


def test_a_target_is_met_with_fp16_or_else_refused_with_the_best_figure():
    model, batches = mlp(), torch.randn(256, 16).split(32)
    converted = jitquant.quantize(model, batches, min_sqnr_db=60)
    assert set(schemes(converted).values()) == {"fp16"}
    assert_same_behaviour(model, converted, batches[1], min_db=60)
    with pytest.raises(jitquant.AccuracyError, match="of the 120 dB required") as refusal:
        jitquant.quantize(model, batches, min_sqnr_db=120)
    assert 60 < refusal.value.best_db < 120


def test_mistakes():
    x = torch.randn(4, 16)
    with pytest.raises(TypeError, match=r"pass \[batch\]"):
        jitquant.quantize(mlp(), x)
    with pytest.raises(ValueError, match="batches is empty"):
        jitquant.quantize(mlp(), [])
    with pytest.raises(ValueError, match="training mode"):
        jitquant.quantize(mlp().train(), [x])
    with pytest.raises(ValueError, match=r"forward needs \['input'\]"):
        jitquant.quantize(mlp(), [{"pixels": x}])
    with pytest.raises(ValueError, match="needs batches"):
        jitquant.quantize(mlp(), min_sqnr_db=30)
