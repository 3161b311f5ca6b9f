import copy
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

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")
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
    """torch drops some writes to a tensor that a loop carries, and its compiler some writes to an alias."""
    eager, scripted = copy.deepcopy(model), compiled(copy.deepcopy(model))
    # Without this the executor drops more of those, which the converted model must keep.
    with torch.no_grad(), torch.jit.optimized_execution(False):
        pairs = [zip(eager(*cloned(call)), scripted(*cloned(call)), strict=True) for call in calls * 2]
    return any(sqnr_db(want, got) < 60 for pair in pairs for want, got in pair)


def gradient_of(model, x, *others):
    leaf = x.clone().requires_grad_()
    total = sum(result.sum() for result in model(leaf * 1, *others))
    return torch.autograd.grad(total + leaf.sum(), leaf)[0]


def random_case(seed, folder):
    x = torch.randn(16, *SHAPE, generator=torch.Generator().manual_seed(seed))
    if seed % 3 == 0:
        x = x.contiguous(memory_format=torch.channels_last)
    return random_model(seed, folder), [(x, True, 2), (x, False, 1)]


def converted_copy(model, calls, qconfig):
    return reloaded(quantized(copy.deepcopy(model), *calls, qconfigs={"": qconfig}))


@pytest.mark.parametrize("seed", range(COUNT))
def test_a_random_model_behaves_as_in_float(seed, tmp_path):
    model, calls = random_case(seed, tmp_path)
    qconfig, min_db = MODES[seed % len(MODES)]

    def check(*calls):
        original, converted = copy.deepcopy(model), converted_copy(model, calls, qconfig)
        for call in calls:
            assert_same_behaviour(original, converted, *call, min_db=min_db)

    try:
        check(*calls)
    except LowSqnr:
        if is_miscompiled(model, calls):
            pytest.skip("TorchScript itself changes this model's results")
        # One static scale cannot serve calls whose sizes differ by far. A fault shows in a lone call too.
        for call in calls:
            check(call)


@pytest.mark.parametrize("seed", range(0, COUNT, 3))
def test_a_random_models_gradient_is_right_or_refused(seed, tmp_path):
    model, calls = random_case(seed, tmp_path)
    converted = converted_copy(model, calls, MODES[seed % len(MODES)][0])
    try:
        want = gradient_of(model.requires_grad_(False), *calls[0])
    except RuntimeError as error:
        pytest.skip(f"the float model has no gradient: {error}")
    try:
        got = gradient_of(converted, *calls[0])
    except RuntimeError as error:
        assert "converted model has no gradients" in str(error)
    else:
        assert sqnr_db(want, got) > 60 or is_miscompiled(model, calls)


@pytest.mark.parametrize(
    ("factor", "offset"), [(10, 0), (0.02, 0), (1, 5)], ids=["louder", "quieter", "offset"]
)
@pytest.mark.parametrize("seed", range(1, COUNT, 4))
def test_a_random_model_takes_inputs_of_other_ranges(seed, factor, offset, tmp_path):
    model, calls = random_case(seed, tmp_path)
    changed = [(factor * x + offset, *others) for x, *others in calls]

    def check(calibration, min_db):
        original, converted = copy.deepcopy(model), converted_copy(model, calibration, AUTO)
        for call in changed:
            assert_same_behaviour(original, converted, *call, min_db=min_db)

    try:
        check(changed, 20)
    except LowSqnr:
        pytest.skip("int8 does not serve this model on these inputs, even if it is calibrated on them")
    check(calls, 17)
