"""torch.export programs as the float model."""

import collections
import dataclasses

import pytest
import torch
from torch import nn
from torch.export import Dim, export

import jitquant
from agreement import AUTO, Parts, batch_norm, conv, schemes, sqnr_db
from jitquant.fidelity import difference
from jitquant.intake.programs import translated

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
EVERY_LAYER = {"": AUTO}


def small_cnn():
    features = nn.Sequential(conv(3, 8), batch_norm(8), nn.ReLU(inplace=True), nn.MaxPool2d(2), conv(8, 8))
    return nn.Sequential(
        features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(8, 8)
    ).eval()


def own_ops(model):
    kinds = (node.kind() for node in model.graph.nodes())
    return collections.Counter(kind for kind in kinds if kind.startswith("jitquant::"))


@pytest.mark.parametrize(("decomposes", "batches"), [(False, None), (True, 4)])
def test_a_cnn_becomes_what_its_module_does(decomposes, batches):
    model, x = small_cnn(), torch.randn(16, 3, 12, 12)
    program = export(model, (x,), dynamic_shapes=[{0: Dim("batch"), 2: Dim.DYNAMIC}])
    program = program.run_decompositions() if decomposes else program
    got, want = (
        jitquant.quantize(form, batches and x.split(batches), qconfig_dict=EVERY_LAYER)
        for form in (program, model)
    )
    assert schemes(got) == schemes(want) and "float" not in schemes(got).values()
    assert decomposes or own_ops(got) == own_ops(want)
    assert "aten::batch_norm" not in str(got.graph) and "_with_indices" not in str(got.graph)
    other = torch.randn(1, 3, 20, 12)
    assert sqnr_db(model(other), got(other)) > 30


class Attention(Parts):
    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(2, (3, 2, 16)).permute(2, 0, 3, 1, 4).unbind()
        y = nn.functional.scaled_dot_product_attention(q, k, v)
        return self.norm(x + y.transpose(1, 2).reshape(x.size(0), x.size(1), -1))


def test_paths_reach_ops_without_weights():
    blocks = (Attention(qkv=nn.Linear(32, 96), norm=nn.LayerNorm(32)) for _ in range(2))
    model, x = nn.Sequential(*blocks).eval(), torch.randn(2, 5, 32)
    program = export(model, (x,), dynamic_shapes=[{0: Dim("batch"), 1: Dim("length")}])
    got, want = (jitquant.quantize(form, qconfig_dict=EVERY_LAYER | {"0": None}) for form in (program, model))
    assert schemes(got) == {"0.qkv": "float", "1.qkv": "dynamic"}
    assert own_ops(got) == own_ops(want)
    other = torch.randn(3, 9, 32)
    assert sqnr_db(model(other), got(other)) > 30


def test_a_decomposed_linear_layer_and_silu_are_put_together_again():
    model, x = (
        applying(lambda m, x: nn.functional.silu(m.layer(x.mT)), layer=nn.Linear(16, 8)),
        torch.randn(3, 16, 5),
    )
    program = export(model.requires_grad_(False), (x,)).run_decompositions()
    converted = jitquant.quantize(program, qconfig_dict=EVERY_LAYER)
    assert all(op in str(program.graph) and op not in str(converted.graph) for op in ("bmm", "sigmoid"))
    assert schemes(converted) == {"layer": "dynamic"} and sqnr_db(model(x), converted(x)) > 30


def test_a_static_file_is_calibrated_compared_and_saved(tmp_path):
    model, batches = small_cnn(), torch.randn(24, 3, 8, 8).split(8)
    torch.export.save(export(model, batches[:1]), tmp_path / "model.pt2")
    converted = jitquant.quantize(tmp_path / "model.pt2", batches, qconfig_dict=EVERY_LAYER)
    assert jitquant.compare(str(tmp_path / "model.pt2"), converted, batches).outputs[0].sqnr_db > 30
    jitquant.save(converted, tmp_path / "int8.pt")
    with pytest.raises(torch.jit.Error, match=r"exported for inputs with input.size\(0\) == 8"):
        jitquant.load(tmp_path / "int8.pt")(batches[0][:4])


@dataclasses.dataclass
class Scores:
    best: torch.Tensor
    rest: list


torch.export.register_dataclass(Scores, serialized_type_name="test_programs.Scores")


class Structured(Parts):
    def forward(self, pair, extra, *, gain, mask=None, flip=False):
        y = self.layer(pair[0] + pair[1][0]) * extra["scale"] * gain
        return (
            Scores(y.flip(0) if flip else y, [y.max(1).indices, y + 1]),
            {"rows": y.size(0), "none": ()},
            None,
        )


def test_keywords_and_structures():
    model, x = Structured(layer=nn.Linear(16, 16)).eval(), torch.randn(32, 16)
    batch = {"pair": (x, [-2 * x]), "extra": {"scale": x.abs()}, "gain": torch.ones(1), "mask": None}
    batch["flip"] = True
    program = export(model, (batch["pair"],), {key: batch[key] for key in list(batch)[1:]})
    converted = jitquant.quantize(program, [batch], qconfig_dict=EVERY_LAYER)
    scores, *others = converted(**batch)
    assert sqnr_db(model(**batch)[0].best, scores["best"]) > 30
    assert len(scores["rest"]) == 2 and others == [{"rows": 32, "none": ()}, None]
    assert converted(*list(batch.values())[:3])[0]["best"].equal(scores["best"])
    for change, message in [
        ({"flip": False}, "flip must be True"),
        ({"mask": x}, "mask must be None"),
        ({"pair": (x, [x, x])}, r"pair\[1\] must have 1 items"),
        ({"gain": torch.ones(1, 1)}, "gain must be a torch.float32 tensor of 1 dimensions"),
    ]:
        with pytest.raises(torch.jit.Error, match=message):
            converted(**batch | change)


class Applying(Parts):
    def forward(self, *inputs):
        return self.function(self, *inputs)


def applying(function, **parts):
    return Applying(function=function, **parts).eval()


N = Dim("n", min=3, max=8)
CONSTRAINTS = {
    "a range": (lambda _, x, y: x.sum() + y, [{0: N}, None], (8, 4), [(2, 4), (9, 4), (4, 1)]),
    "equal sizes": (lambda _, x, y: x + y, [{0: N}, {0: N}], (5, 5), [(5, 1)]),
    "a multiple": (lambda _, x, y: x[::2] + y.sum(), [{0: 2 * Dim("half")}, None], (10, 4), [(5, 4)]),
    "a branch": (lambda _, x, y: y + (1 if x.size(0) % 3 else 2), [{0: Dim.AUTO}, None], (5, 4), [(6, 4)]),
}


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_inputs_that_break_a_constraint_are_refused(name):
    function, shapes, allowed, refused = CONSTRAINTS[name]
    model = applying(function)
    module = translated(export(model, (torch.ones(4), torch.ones(4)), dynamic_shapes=(tuple(shapes),)))
    inputs = list(map(torch.randn, allowed))
    assert module(*inputs).equal(model(*inputs))
    for sizes in refused:
        with pytest.raises(torch.jit.Error, match="exported for inputs with"):
            module(*map(torch.randn, sizes))


@pytest.mark.parametrize("strict", [False, True])
def test_constraints_reach_into_a_named_tuple(strict):
    pair = collections.namedtuple("pair", "a b")
    model = applying(lambda _, p: p.a + p.b if p.b.size(0) % 2 else p.a)
    shapes = ((pair({0: Dim.AUTO}, {0: Dim.AUTO}),),)
    module = translated(
        export(model, (pair(torch.ones(3), torch.ones(3)),), dynamic_shapes=shapes, strict=strict)
    )
    assert module(pair(torch.ones(5), torch.ones(5))).sum() == 10
    with pytest.raises(torch.jit.Error, match="% 2"):
        module(pair(torch.ones(4), torch.ones(4)))


def without_gradients(model, x):
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        y = model.layer(x)
    return y + x


def counted(model, x):
    count = (x > 0).sum().item()
    torch._check(count >= 0)
    return torch.ones(count), x[x > 0], x.nonzero()


FUNCTIONS = {
    "cond": lambda m, x: torch.cond(x.sum() > 0, lambda x: m.layer(x), lambda x: x.cos(), (x,)),
    "no_grad": without_gradients,
    "sizes from data": counted,
    "arithmetic": lambda m, x: (
        x.flatten()[: x.size(0) // 2 + 1] * x.size(0) ** 2 / torch.sym_sqrt(x.size(0) / 3)
    ),
    "indexing": lambda m, x: x[:, torch.tensor([2, 0])].masked_fill(x[:, :2] > 0, -torch.inf).to(torch.half),
    "writes": lambda m, x: m.layer(m.layer(x.mul_(2))) * m.calls.add_(1),
}


@pytest.mark.parametrize(("name", "decomposes"), [*((name, False) for name in FUNCTIONS), ("writes", True)])
@torch.no_grad()
def test_the_translation_computes_what_the_model_does(name, decomposes):
    model = applying(FUNCTIONS[name], layer=nn.Linear(4, 4), calls=torch.zeros(1))
    program = export(model, (torch.randn(3, 4),), dynamic_shapes=(({0: Dim.DYNAMIC},),))
    module = translated(program.run_decompositions() if decomposes else program)
    model.calls = model.calls.clone()
    for x in (torch.rand(5, 4), -torch.rand(8, 4), torch.randn(6, 4)):
        ours, theirs = x.clone(), x.clone()
        assert difference((model(theirs), theirs), (module(ours), ours)) is None


@pytest.mark.parametrize(
    ("layer", "decomposes"), [(nn.Dropout, False), (batch_norm, False), (batch_norm, True)]
)
def test_training_mode_is_refused(layer, decomposes):
    program = export(nn.Sequential(conv(), layer()), (torch.randn(2, 4, 3, 3),))
    with pytest.raises(ValueError, match=r"exported in training mode: its aten.* in '1'"):
        jitquant.quantize(program.run_decompositions() if decomposes else program)


def test_what_cannot_be_translated_is_named():
    def looping(_, x):
        return torch.while_loop(lambda x: x.sum() < 9, lambda x: (x + 1,), (x,))

    x = torch.ones(2)
    with pytest.raises(ValueError, match="higher-order op while_loop"):
        jitquant.quantize(export(applying(looping), (x,)))
    with pytest.raises(ValueError, match=r"input inputs_0 cannot be translated.*mix Tensor and int"):
        jitquant.quantize(export(applying(lambda _, d: d["x"] * d["n"]), ({"x": x, "n": 2},)))
