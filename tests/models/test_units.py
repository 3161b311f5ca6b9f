"""Features, channels and table columns may be in any units, and have any offsets."""

import pytest
import torch
from torch import nn

import jitquant
from agreement import UNTUNED, Parts, reasons, schemes
from models.routes import calibrate, either_route, varying_db, without_data

# The mean and the spread of each feature.
FEATURES = {
    "units": (torch.zeros(6), torch.tensor([12, 25000, 1, 1e-3, 0.1, 300])),
    "one large": (torch.zeros(6), torch.tensor([1, 1, 500.0, 1, 1, 1])),
    "offsets": (torch.tensor([2010, 290, 1013, 0, -120.0, 45]), torch.ones(6)),
    "both": (torch.tensor([45, 60000, 2, 2010, 37.7, 0.5]), torch.tensor([12, 25000, 1, 8, 0.1, 0.3])),
}
any_features = pytest.mark.parametrize("features", FEATURES)


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def raw(features, weight, bias, *shape):
    """Folds a standard scaler into a layer, and draws inputs for it. The last of `shape` counts features."""
    mean, spread = (part.repeat(shape[-1] // 6) for part in FEATURES[features])
    weight.movedim(1, -1).div_(spread)
    bias -= (weight.movedim(1, -1) @ mean).reshape(len(bias), -1).sum(1)
    return torch.randn(shape) * spread + mean


@either_route
@any_features
@pytest.mark.parametrize("width", [6, 60, 300])
def test_linear_layers(width, features, convert):
    model = nn.Sequential(nn.Linear(width, 256), nn.ReLU(), nn.Linear(256, 256))
    seen, unseen = raw(features, model[0].weight, model[0].bias, 2, 256, width)
    converted = convert(model, seen)
    assert varying_db(model(unseen), converted(unseen)) > 30
    assert schemes(converted)["2"] == "dynamic"
    if width == 300 and (convert is calibrate or not FEATURES[features][0].any()):
        assert schemes(converted)["0"] == "dynamic"
    assert schemes(converted)["0"] == "dynamic" or reasons(converted)["0"]


def test_raw_features_that_leave_no_trace_in_the_weight():
    """The large feature cancels between two columns."""
    model, x = nn.Sequential(nn.Linear(30, 128), nn.ReLU(), nn.Linear(128, 128)), torch.randn(256, 30)
    model[0].weight[:, 1] = -model[0].weight[:, 0]
    x[:, :2] += 1000 * torch.randn(256, 1)
    converted = without_data(model)
    assert schemes(converted) == {"0": "fp16", "2": "dynamic"}
    assert varying_db(model(x), converted(x)) > 30


class Sequence(Parts):
    def forward(self, x):
        return self.head(self.recurrent(x)[0])


@either_route
@any_features
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers(kind, features, convert):
    model = Sequence(recurrent=kind(12, 32, 2, batch_first=True), head=nn.Linear(32, 32))
    x = raw(features, model.recurrent.weight_ih_l0, model.recurrent.bias_ih_l0, 64, 8, 12)
    converted = convert(model, x)
    assert varying_db(model(x), converted(x)) > 28
    assert schemes(converted)["head"] == "dynamic" and "its inputs seem" in reasons(converted)["recurrent"]


@any_features
@pytest.mark.parametrize(("kernel", "groups"), [(1, 1), (3, 1), (3, 6)])
def test_convolutions(kernel, groups, features):
    model = nn.Sequential(nn.Conv1d(6, 48, kernel, groups=groups), nn.ReLU(), nn.Conv1d(48, 48, 3))
    # Each row of a depthwise weight reads one channel.
    weight = model[0].weight if groups == 1 else model[0].weight.view(6, 8, kernel).transpose(0, 1)
    x = raw(features, weight, model[0].bias if groups == 1 else torch.zeros(8), 128, 32, 6).transpose(1, 2)
    if groups > 1:
        model[0].bias -= model[0].weight.sum((1, 2)) * FEATURES[features][0].repeat_interleave(8)
    converted = calibrate(model, x[:64])
    assert varying_db(model(x[64:]), converted(x[64:])) > 28
    assert schemes(converted) == {"0": "float" if FEATURES[features][0].any() else "static", "2": "static"}


@pytest.mark.parametrize("between", [nn.ReLU(), nn.LeakyReLU(), nn.MaxPool1d(2)])
def test_channels_between_two_convolutions(between):
    model, x = nn.Sequential(nn.Conv1d(8, 32, 3), between, nn.Conv1d(32, 32, 3)), torch.randn(128, 8, 64)
    units = torch.logspace(-2, 2, 32)
    model[0].weight *= units[:, None, None]
    model[0].bias *= units
    model[2].weight /= units[:, None]
    converted = calibrate(model, x[:64])
    assert varying_db(model(x[64:]), converted(x[64:])) > 28
    assert set(schemes(converted).values()) == {"static"}


class Twice(Parts):
    def forward(self, x):
        return self.head(self.layer(x) + self.layer(x.flip(2)))


@pytest.mark.parametrize("kind", [nn.Conv1d, nn.ConvTranspose1d])
def test_a_convolution_that_can_take_no_gains_stays_in_float(kind):
    model, spread = Twice(layer=kind(6, 32, 3), head=nn.Conv1d(32, 32, 3)), FEATURES["units"][1]
    model.layer.weight.movedim(1 if kind is nn.Conv1d else 0, -1).div_(spread)
    x = torch.randn(64, 6, 32) * spread[:, None]
    converted = calibrate(model, x)
    assert varying_db(model(x), converted(x)) > 28
    assert schemes(converted) == {"layer": "float", "head": "static"}


@either_route
@any_features
@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
def test_table_columns(kind, features, convert):
    model = nn.Sequential(kind(500, 60), nn.Linear(60, 64), nn.ReLU(), nn.Linear(64, 64))
    model[0].weight.copy_(raw(features, model[1].weight, model[1].bias, 500, 60))
    ids = torch.randint(500, (256, 2))
    converted = convert(model, ids)
    assert varying_db(model(ids), converted(ids)) > 28
    assert schemes(converted)["3"] == "dynamic" and "columns differ" in reasons(converted)["0"]


def test_a_tied_table_with_a_quiet_column_is_still_stored_once():
    model = nn.Sequential(nn.Embedding(500, 64), nn.Linear(64, 500))
    model[0].weight[:, 0] *= 0.02
    model[1].weight = model[0].weight
    table, layer = without_data(model)._jitquant_layers
    assert table["packed"] == layer["packed"] != ""


def test_the_report_knows_the_error_of_a_layer_with_a_baseline():
    model = nn.Sequential(nn.Linear(300, 256)).eval()
    x = raw("both", model[0].weight, model[0].bias, 256, 300)
    converted = calibrate(model, x, UNTUNED)
    (layer,) = jitquant.compare(model, converted, [x]).layers
    assert "baseline" in jitquant.report(converted).layers[0].methods and 35 < layer.sqnr_db < 50


@either_route
def test_a_large_feature_that_no_weight_reads_does_no_harm(convert):
    model, x = nn.Sequential(nn.Linear(512, 256)).eval(), torch.randn(256, 512)
    model[0].weight.data[:, 7] = 0
    x[:, 7] = torch.arange(256) + 1000
    assert varying_db(model(x), convert(model, x)(x)) > 30
