"""A model may be saved between prepare and convert."""

import pytest
import torch
from torch import nn

import jitquant
from agreement import AUTO, calibrated, conv, reloaded, schemes, sqnr_db
from formats.families import FOLDER, load


@pytest.mark.parametrize("name", ["calibrated", "trained"])
def test_a_model_prepared_by_version_1_converts_as_it_did(name):
    prepared, x, want = load(FOLDER / "prepared" / "v1" / f"{name}.pt")
    converted = jitquant.convert_jit(prepared)
    found = [layer["scheme"] for layer in converted._jitquant_layers]
    assert found == ["static", "static", "static", "dynamic", "float", "fp16"]
    assert sqnr_db(want, converted(x)) > 45


def test_a_loaded_model_keeps_its_paths_and_settings():
    model, x = nn.Sequential(conv(), nn.Linear(6, 6), nn.Linear(6, 6)), torch.randn(8, 4, 6, 6)
    qconfigs = {"": AUTO, "2": jitquant.float16_dynamic_qconfig}
    prepared = calibrated(model, x, qconfigs=qconfigs)
    converted = jitquant.convert_jit(reloaded(prepared))
    assert schemes(converted) == {"0": "static", "1": "dynamic", "2": "fp16"}
    assert torch.equal(converted(x), jitquant.convert_jit(prepared)(x))
