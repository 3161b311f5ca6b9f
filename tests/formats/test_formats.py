"""Files saved by earlier versions open whole, and damaged ones are errors."""

import io
import os
import random

import pytest
import torch

import jitquant
from agreement import sqnr_db
from formats.families import FAMILIES, FOLDER, VERSION, load

FILES = sorted(FOLDER.glob("v*/*.pt"))
# JITQUANT_DAMAGE_TRIALS=1000000 runs the long form.
TRIALS = int(os.environ.get("JITQUANT_DAMAGE_TRIALS", "300"))
NUMBERS = [
    -(2**63),
    -(2**31),
    -1,
    0,
    1,
    2,
    3,
    4,
    7,
    8,
    16,
    255,
    2**16,
    2**31 - 1,
    2**31,
    2**32,
    2**62,
    2**63 - 1,
]
each_file = pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")


def test_every_family_has_a_file_of_the_current_version():
    assert {path.stem for path in FOLDER.glob(f"v{VERSION}/*.pt")} == set(FAMILIES)
    assert load(FOLDER / f"v{VERSION}" / "static.pt")[0]._packed_weight_0.__getstate__()[0][0] == VERSION


@each_file
def test_a_saved_model_gives_what_it_gave(path):
    model, x, want = load(path)
    # Float reductions round differently on other instruction sets.
    assert sqnr_db(want, model(x)) > 45
    assert jitquant.report(model).layers


@each_file
def test_a_truncated_file_is_an_error(path):
    data = path.read_bytes()
    for length in range(0, len(data), len(data) // 20):
        with pytest.raises((RuntimeError, ValueError)):
            jitquant.load(io.BytesIO(data[:length]))


def with_short_storage(tensor):
    tensor = tensor.clone()
    tensor.untyped_storage().resize_(tensor.nbytes // 2)
    return tensor


def with_one_value_changed(tensor, rng):
    tensor = tensor.contiguous().clone()
    values = [torch.nan, torch.inf, 0, -1, 1e-42, 3e38] if tensor.is_floating_point() else NUMBERS
    if tensor.numel():
        tensor.view(-1)[rng.randrange(tensor.numel())] = torch.tensor(rng.choice(values)).to(tensor.dtype)
    return tensor


def damaged_tensor(tensor, rng):
    tensor = torch.atleast_1d(tensor)
    dim = rng.randrange(tensor.dim())
    return rng.choice(
        [
            lambda: tensor.narrow(dim, 0, rng.randint(0, tensor.size(dim))).clone(),
            lambda: torch.cat([tensor, tensor], dim),
            lambda: tensor.transpose(0, dim),
            lambda: tensor.unsqueeze(dim),
            lambda: tensor.flatten(),
            lambda: tensor.new_zeros(()).expand(2**20, 2**20),
            lambda: tensor.to(
                rng.choice([torch.uint8, torch.int8, torch.half, torch.float, torch.long, torch.bool])
            ),
            lambda: with_one_value_changed(tensor, rng),
        ]
    )()


def damaged(state, rng):
    version, integers, tensors = state[0], list(state[1]), list(state[2])
    for _ in range(rng.choice([1, 1, 2, 3])):
        kind = rng.random()
        if kind < 0.4 and integers:
            integers[rng.randrange(len(integers))] = rng.choice(NUMBERS)
        elif kind < 0.9 and tensors:
            index = rng.randrange(len(tensors))
            if tensors[index].numel() < 2**20:
                tensors[index] = damaged_tensor(tensors[index], rng)
        elif items := rng.choice([integers, tensors]):
            items[rng.randrange(len(items))] = items[-1]
            items.pop() if rng.random() < 0.5 else items.append(items[0])
    return version, integers, tensors


def restored(packed, state):
    """Runs what loading a file runs."""
    result = torch.ScriptObject.__new__(torch.ScriptObject)
    result.__setstate__((state, packed._type().qualified_name()))
    return result


def packed_weights(model):
    return {name: getattr(model, name) for i in range(99) if hasattr(model, name := f"_packed_weight_{i}")}


@each_file
def test_a_tensor_that_overruns_its_data_is_refused(path):
    for packed in packed_weights(load(path)[0]).values():
        version, integers, tensors = packed.__getstate__()[0]
        with pytest.raises(RuntimeError, match="damaged"):
            restored(packed, (version, integers, [with_short_storage(tensors[0]), *tensors[1:]]))


@each_file
def test_a_damaged_weight_raises_or_runs_but_never_crashes(path):
    model, x, want = load(path)
    rng, weights, refused = random.Random(0), packed_weights(model), 0
    for _ in range(TRIALS):
        name, packed = rng.choice(list(weights.items()))
        state = damaged(packed.__getstate__()[0], rng)
        try:
            setattr(model, name, restored(packed, state))
            model(x)
        except (RuntimeError, TypeError, ValueError, IndexError, torch.jit.Error):
            refused += 1
        setattr(model, name, packed)
    assert TRIALS / 2 < refused < TRIALS
    assert sqnr_db(want, model(x)) > 45
