import pytest
import torch
from torch import nn
from torch.ao import quantization

import jitquant
from agreement import (
    UNTUNED,
    Parts,
    assert_same_behaviour,
    compiled,
    ops,
    quantized,
    reasons,
    reloaded,
    saved,
    schemes,
)

ROWS, WIDTH = 2000, 128
# Each with the least accuracy, and the greatest size as a share of float's.
QCONFIGS = [
    (jitquant.default_qconfig, 40, 0.3),
    (jitquant.QConfig(embedding_bits=4), 18, 0.17),
    (jitquant.float16_dynamic_qconfig, 65, 0.53),
]


def ids():
    return torch.randint(0, 40, (8, 9))


@pytest.mark.parametrize(("qconfig", "min_db", "size"), QCONFIGS)
@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("options", [None, {"mode": "mean", "padding_idx": 3}, {"mode": "max"}])
def test_tables_shrink_without_calibration(options, traced, qconfig, min_db, size):
    table = nn.Sequential(nn.EmbeddingBag(ROWS, WIDTH, **options) if options else nn.Embedding(ROWS, WIDTH))
    model = jitquant.trace(table.eval(), ids()) if traced else compiled(table)
    for debug in (False, True):
        converted = quantized(model, qconfigs={"": qconfig}, debug=debug)
        assert len(saved(converted)) < size * len(saved(model))
        assert_same_behaviour(model, reloaded(converted), ids(), min_db=min_db)


@pytest.mark.parametrize(("qconfig", "size"), [(UNTUNED, 0.3), (jitquant.float16_dynamic_qconfig, 0.55)])
def test_a_tied_weight_is_stored_once(qconfig, size):
    class Tied(Parts):
        def forward(self, ids):
            rows = self.embed(ids)
            return rows, self.unembed(rows.tanh() * self.spread)

    model = Tied(
        embed=nn.Embedding(ROWS, WIDTH), unembed=nn.Linear(WIDTH, ROWS), spread=torch.randn(WIDTH).exp()
    )
    model.unembed.weight = model.embed.weight
    model = compiled(model)
    for debug in (False, True):
        converted = quantized(model, ids(), ids(), qconfigs={"": qconfig}, debug=debug)
        assert len(saved(converted)) < size * len(saved(model))
        assert_same_behaviour(model, reloaded(converted), ids(), min_db=30)


@pytest.mark.parametrize(
    ("name", "min_db"),
    [("float_qparams_weight_only_qconfig", 40), ("float_qparams_weight_only_qconfig_4bit", 18)],
)
def test_weight_only_qconfigs_leave_other_layers_float(name, min_db):
    model = compiled(nn.Sequential(nn.Embedding(40, 16), nn.Linear(16, 8)))
    converted = quantized(model, qconfigs={"": getattr(quantization, name)})
    assert ops(converted) == ["jitquant::embedding", "aten::linear"]
    assert reasons(converted)["1"] == "its qconfig covers only embeddings"
    assert_same_behaviour(model, converted, ids(), min_db=min_db)


def test_tables_that_stay_float_say_why():
    class Tables(Parts):
        def forward(self, ids):
            return self.words(ids) + self.kinds(ids % 2) + self.bounded(ids) + self.skipped(ids)

    rows = {"words": ROWS, "kinds": 2, "skipped": 40}
    model = Tables(
        bounded=nn.Embedding(40, 16, max_norm=1.0), **{name: nn.Embedding(n, 16) for name, n in rows.items()}
    )
    converted = jitquant.quantize_dynamic_jit(
        jitquant.trace(model.eval(), ids()), {"": jitquant.default_qconfig, "skipped": None}
    )
    assert [path for path, scheme in schemes(converted).items() if scheme != "float"] == ["words"]
    assert "too small" in reasons(converted)["kinds"]
    assert reasons(converted)["bounded"] == "its weight is not a constant"
    assert reasons(converted)["skipped"] == "its qconfig is None"


def test_embedding_bits_are_checked():
    with pytest.raises(ValueError, match="embedding_bits must be 8 or 4"):
        jitquant.QConfig(embedding_bits=2)
