import importlib.util
import os

import pytest
import torch
from torch import nn

import jitquant
from agreement import Parts, conv, sqnr_db
from export.cases import MODELS, converted, images
from export.delegates import delegated_layers

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("executorch"), reason="needs jitquant[executorch]"),
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning"),
]
# Each takes seconds. JITQUANT_ALL_EXPORTS=1 runs the long form.
QUICK = ["attending", "bag_mean", "bag_float", "asymmetric", "op_prelu_one_slope", "branching", "padded"]
NAMES = MODELS if os.environ.get("JITQUANT_ALL_EXPORTS") else QUICK


@pytest.mark.parametrize("name", [name for name in NAMES if name != "lstm_packed"])
def test_the_file_agrees_with_the_model(name, tmp_path):
    model, inputs = MODELS[name]()
    assert jitquant.export_for_mobile(model, tmp_path / "m.pte", "executorch", inputs).check.sqnr_db > 30


class Residual(Parts):
    def forward(self, x):
        y = self.pool(self.stem(x).relu())
        return self.head(self.average((self.depthwise(y) + y).relu()).flatten(1))


def test_layers_are_delegated_in_int8(tmp_path):
    from executorch.runtime import Runtime

    pools = {"pool": nn.MaxPool2d(2), "average": nn.AdaptiveAvgPool2d(1)}
    model, (x,) = images(Residual(stem=conv(), depthwise=conv(groups=4), head=nn.Linear(4, 4), **pools))
    path, example = tmp_path / "m.pte", x[:8].contiguous(memory_format=torch.channels_last)
    random_state = torch.get_rng_state()
    assert jitquant.export_for_mobile(model, path, "executorch", example).operators == []
    assert torch.equal(torch.get_rng_state(), random_state)
    assert delegated_layers(path) == {
        ("XNNConv2d", "qint8", "qcint8", "qint8"): 1,
        ("XNNDepthwiseConv2d", "qint8", "qcint8", "qint8"): 1,
        ("XNNFullyConnected", "qdint8", "qcint8", "fp32"): 1,
    }
    (y,) = Runtime.get().load_program(path).load_method("forward").execute([x[8:16].clone()])
    assert sqnr_db(model(x[8:16]), y) > 30


class Deciding(Parts):
    def forward(self, x):
        return self.layer(x) if bool(x.sum() > 0) else x


class Remembering(Parts):
    def forward(self, x):
        self.total.add_(self.layer(x))
        return self.total * 1


@pytest.mark.parametrize(("kind", "message"), [(Deciding, "a tensor's value"), (Remembering, "keeps state")])
def test_what_a_pte_would_get_wrong_is_refused(kind, message, tmp_path):
    model, inputs = converted(kind(layer=nn.Linear(4, 4), total=torch.zeros(2, 4)), torch.rand(2, 4))
    with pytest.raises(ValueError, match=message):
        jitquant.export_for_mobile(model, tmp_path / "m.pte", "executorch", inputs)
    assert not list(tmp_path.iterdir())
