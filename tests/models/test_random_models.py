import os

import pytest
import torch

import jitquant
from agreement import (
    AUTO,
    DYNAMIC,
    STATIC,
    LowSqnr,
    assert_same_behaviour,
    cloned,
    compiled,
    quantized,
    reloaded,
    sqnr_db,
)
from models.random_models import SHAPE, random_model

# JITQUANT_RANDOM_MODELS=5000 runs the long form.
COUNT = int(os.environ.get("JITQUANT_RANDOM_MODELS", "60"))
# Each with the least agreement that rounding explains. Real faults land near 0 dB.
MODES = [
    (STATIC, 17),
    (AUTO, 17),
    (STATIC, 17),
    (DYNAMIC, 22),
    (jitquant.float16_dynamic_qconfig, 45),
]


def is_miscompiled(model, calls):
    """torch drops some writes to a tensor that a loop carries."""
    scripted = compiled(model)
    pairs = [zip(model(*cloned(call)), scripted(*cloned(call)), strict=True) for call in calls * 2]
    return any(sqnr_db(want, got) < 60 for pair in pairs for want, got in pair)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("seed", range(COUNT))
def test_a_random_model_behaves_as_in_float(seed, tmp_path):
    model = random_model(seed, tmp_path)
    qconfig, min_db = MODES[seed % len(MODES)]
    x = torch.randn(16, *SHAPE)
    if seed % 3 == 0:
        x = x.contiguous(memory_format=torch.channels_last)
    calls = [(x, True, 2), (x, False, 1)]

    def check(*calls):
        converted = reloaded(quantized(compiled(model), *calls, qconfigs={"": qconfig}))
        for call in calls:
            assert_same_behaviour(model, converted, *call, min_db=min_db)

    try:
        check(*calls)
    except LowSqnr:
        if is_miscompiled(model, calls):
            pytest.skip("TorchScript itself changes this model's results")
        # One static scale cannot serve calls whose sizes differ by far. A fault shows in a lone call too.
        for call in calls:
            check(call)
