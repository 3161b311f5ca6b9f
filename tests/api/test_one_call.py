import warnings

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.data import DataLoader, TensorDataset

import jitquant
from agreement import AUTO, Parts, assert_same_behaviour, compiled, conv, reasons, schemes, sqnr_db


@pytest.fixture(autouse=True)
def every_layer(monkeypatch):
    """The models here are too small for the default to quantize."""
    monkeypatch.setattr(jitquant.one_call, "default_qconfig", AUTO)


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
    assert schemes(converted) == {"0": "static", "2": "fp16", "4": "static"}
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


class Unannotated(Parts):
    def forward(self, x, flag=None):
        y = self.layer(x)
        return y if flag is None else y.sigmoid()


MISTRANSLATED = {
    "annotate flag as Optional": lambda: Unannotated(layer=mlp()),
    "must be annotated": lambda: nn.Sequential(Unannotated(layer=mlp())),
    "remove_parametrizations": lambda: nn.Sequential(parametrizations.weight_norm(nn.Linear(16, 8))),
    "wrapped in a module": lambda: nn.GRU(16, 8),
}


@pytest.mark.parametrize("cure", MISTRANSLATED)
def test_what_scripting_mistranslates_is_traced_or_refused(cure):
    model, x = MISTRANSLATED[cure]().eval(), torch.randn(32, 3, 16)
    with pytest.raises(ValueError, match=cure):
        jitquant.quantize(model)
    assert sqnr_db(model(x)[0], jitquant.quantize(model, [x])(x)[0]) > 25


def test_a_script_that_differs_is_traced_instead():
    class TwoFaced(Parts):
        def forward(self, x):
            return self.layer(-x if torch.jit.is_scripting() else x)

    model, x = TwoFaced(layer=mlp()).eval(), torch.randn(32, 16)
    assert sqnr_db(model(x), jitquant.quantize(model, [x])(x)) > 30


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize("change", [nn.utils.weight_norm, lambda x: prune.l1_unstructured(x, "weight", 0.5)])
def test_computed_weights(change):
    model, x = mlp(), torch.randn(32, 16)
    with torch.enable_grad():
        change(model[0])
    assert jitquant.compare(model, jitquant.quantize(model, [x]), [x]).outputs[0].sqnr_db > 30


@pytest.mark.filterwarnings("ignore:the model was traced")
@pytest.mark.parametrize(
    ("finish", "fault"), [(lambda y: y, "shapes .* instead"), (lambda y: y.sum(0), "dB")]
)
def test_an_unrolled_loop_is_refused(finish, fault):
    class Loop(Parts):
        def forward(self, x, **unused):
            return finish(torch.stack([self.layer(x[:, i]) for i in range(x.size(1))]))

    with pytest.raises(ValueError, match=f"trace differs from it on batch 2.*{fault}"):
        jitquant.quantize(Loop(layer=mlp()).eval(), [torch.randn(8, steps, 16) for steps in (2, 2, 5)])


def test_a_baked_branch_is_warned_of_and_refused_where_it_shows():
    class Branch(Parts):
        def forward(self, x, **unused):
            return self.layer(x if x.sum() > 0 else -x)

    x = torch.rand(8, 16)
    with pytest.warns(UserWarning, match="same branches"), pytest.raises(ValueError, match="on batch 1"):
        jitquant.quantize(Branch(layer=mlp()).eval(), [x, -x])


class Decoder(Parts):
    def forward(self, x, use_cache=True, scale=None, **unused):
        y = self.layer(x if scale is None else x * scale)
        return {"scores": y, "cache": object()} if use_cache else {"scores": y}


def test_a_trace_binds_constants_and_drops_extra_keys():
    model, x = Decoder(layer=mlp()).eval(), torch.randn(32, 16)
    want = model(x)["scores"]
    for batch in ({"x": x, "use_cache": False, "idx": torch.arange(32)}, (x, False)):
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            converted = jitquant.quantize(model, [batch])
        assert sqnr_db(want, converted(x=x)["scores"]) > 30
        assert list(schemes(converted)) == ["layer.0", "layer.2"]
        assert jitquant.compare(model, converted, [batch]).outputs[0].sqnr_db > 30
    with pytest.warns(UserWarning, match=r"takes \(x, scale\)"):
        jitquant.quantize(model, [{"scale": torch.ones(1), "x": x, "use_cache": False}])
    with pytest.raises(ValueError, match="same arguments in every batch"):
        jitquant.quantize(model, [(x, False), (x, True)])
    with pytest.raises(ValueError, match=r"cannot be scripted \(.*tracing fails.*use_cache=False") as refusal:
        jitquant.quantize(model, [x])
    assert len(str(refusal.value)) < 600


class MaskedScores(Parts):
    def forward(self, x):
        return self.layer(x).masked_fill(torch.arange(6) > 4, -1e9)


class Signs(Parts):
    def forward(self, x):
        y = self.layer(x)
        return y > y.mean((0, 2, 3), keepdim=True)


@pytest.mark.parametrize("wrapper", [MaskedScores, Signs])
def test_a_collapse_is_seen_behind_a_mask_or_a_decision(wrapper):
    model, batches = wrapper(layer=fragile()).eval(), torch.randn(16, 4, 6, 6).split(4)
    converted = jitquant.quantize(model, batches)
    assert schemes(converted)["layer.2"] == "fp16"
    (output,) = jitquant.compare(model, converted, batches).outputs
    assert output.agreement > 0.9 if wrapper is Signs else 20 < output.sqnr_db < 70


def test_a_warning_when_nothing_can_be_checked():
    class Distinct(Parts):
        def forward(self, x):
            return self.layer(x)[:0]

    with pytest.warns(UserWarning, match="could not be checked"):
        jitquant.quantize(Distinct(layer=conv(1, 1, 1)).eval(), [torch.randn(2, 1, 32, 32)])


def test_a_lone_batch_that_cannot_be_split():
    model, x = nn.Sequential(nn.Flatten(0), nn.Linear(64, 8)).eval(), torch.randn(4, 16)
    assert sqnr_db(model(x), jitquant.quantize(model, [x])(x)) > 30


def test_the_layers_of_a_frozen_model_are_told_apart():
    model, batches = torch.jit._freeze.freeze(compiled(fragile())), torch.randn(16, 4, 6, 6).split(4)
    converted = jitquant.quantize(model, batches)
    assert [layer.scheme for layer in jitquant.report(converted).layers] == ["static", "fp16", "static"]
    assert "conv2d #3" in str(jitquant.report(converted))
    assert "conv2d #3" in str(jitquant.compare(model, converted, batches))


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
    with pytest.raises(RuntimeError, match=r"^(addmm: )?mat1 and mat2"):
        jitquant.quantize(mlp(), [x.T])
    with pytest.raises(ValueError, match="not nan"):
        jitquant.quantize(mlp(), [x], min_sqnr_db=float("nan"))


def test_an_embedding_keeps_its_max_norm():
    model = nn.Sequential(nn.Embedding(50, 16, max_norm=1.0), nn.Linear(16, 8)).eval()
    with pytest.raises(ValueError, match="max_norm"):
        jitquant.quantize(model)
    quantized = jitquant.quantize(model, [torch.arange(25).view(5, 5)])
    unseen = torch.arange(25, 50).view(5, 5)
    actual, expected = quantized(unseen), model(unseen)
    assert (actual - expected).norm() < 0.03 * expected.norm()


@pytest.mark.parametrize(
    ("make", "batches", "why"),
    [
        (lambda: mlp().double(), [torch.eye(16, dtype=torch.float64)], "is not a dense float32 tensor"),
        (lambda: nn.Sequential(conv().double()), None, "'0': .*is not a dense float32 tensor"),
        (nn.ReLU, None, "calls no linear"),
    ],
)
def test_a_model_with_no_quantized_layer_is_explained(make, batches, why):
    with pytest.warns(UserWarning, match=f"no layer was quantized.*{why}") as caught:
        jitquant.quantize(make().eval(), batches)
    assert [warning.filename for warning in caught] == [__file__]


def test_the_weights_of_a_bare_recurrent_layer_are_raised_together():
    model, x = nn.GRUCell(64, 64).eval(), torch.randn(64, 64)
    quantized = jitquant.quantize(model, x.split(16), min_sqnr_db=55)
    assert sqnr_db(model(x), quantized(x)) > 55
