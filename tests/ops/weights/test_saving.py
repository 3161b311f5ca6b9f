import copy
import io

import pytest
import torch

import jitquant
from ops.strategies import ops, symmetric_weight


class Network(torch.nn.Module):
    """Calls the operators from TorchScript, with a packed weight of each layout."""

    def __init__(self):
        super().__init__()
        self.stem = ops.conv2d_prepack(*symmetric_weight(20, 3, 3, 3), 2, 1)
        self.depthwise = ops.conv2d_prepack(*symmetric_weight(20, 1, 3, 3), 1, 1, 1, 20)
        self.transposed = ops.conv_transpose2d_prepack(*symmetric_weight(20, 20, 3, 2), [2, 3], 1, [1, 0])
        self.head = ops.linear_prepack(*symmetric_weight(7, 20))

    def forward(self, x):
        a = torch.ops.jitquant.conv2d(x, 0.03, 128, self.stem, 0.02, 0, 0.0, 6.0)
        b = torch.ops.jitquant.conv2d(a, 0.02, 0, self.depthwise, 0.1, 120)
        q = torch.ops.jitquant.add(a, 0.02, 0, b, 0.1, 120, scale=0.1, zero_point=100)
        q = torch.ops.jitquant.conv_transpose2d(
            torch.ops.jitquant.relu(q, 100), 0.1, 100, self.transposed, 0.3, 128
        )
        q = torch.ops.jitquant.max_pool2d(q, 2)
        q = torch.ops.jitquant.adaptive_avg_pool2d(q, 0.3, 128, 1, 0.2, 50)
        return torch.ops.jitquant.linear(q.flatten(1), 0.2, 50, self.head)


def saved(module):
    file = io.BytesIO()
    jitquant.save(module, file)
    return file.getvalue()


@pytest.mark.parametrize(
    "duplicate",
    [lambda m: m, copy.deepcopy, lambda m: jitquant.load(io.BytesIO(saved(m)))],
    ids=["script", "deepcopy", "load"],
)
def test_scripted_copies_give_the_same_bits(duplicate):
    network, x = Network(), torch.randn(2, 3, 15, 16)
    assert torch.equal(duplicate(jitquant.script(network))(x), network(x))


def test_file_holds_about_a_byte_per_weight():
    network = Network()
    small = len(saved(jitquant.script(network)))
    network.head = ops.linear_prepack(*symmetric_weight(500, 1001))
    assert len(saved(jitquant.script(network))) - small < 1.02 * 500 * 1001


def restore(packed, state):
    """Runs what loading a file runs."""
    torch.ScriptObject.__new__(torch.ScriptObject).__setstate__((state, packed._type().qualified_name()))


def packed_weights():
    return [
        ops.linear_prepack(*symmetric_weight(6, 4)),
        ops.conv2d_prepack(*symmetric_weight(6, 2, 3, 3), groups=2),
    ]


DAMAGE = {
    "newer": (lambda v, n, t: (v + 1, n, t), "Upgrade jitquant"),
    "no version": (lambda v, n, t: (0, n, t), "damaged"),
    "no integers": (lambda v, n, t: (v, [], t), "damaged"),
    "extra integer": (lambda v, n, t: (v, [1, *n], t), "damaged"),
    "unknown dtype": (lambda v, n, t: (v, [*n[:-1], 99], t), "damaged"),
    "missing tensors": (lambda v, n, t: (v, n, t[:2]), "damaged"),
    "float weight": (lambda v, n, t: (v, n, [t[0].float(), *t[1:]]), "weight must be int8"),
    "flat weight": (lambda v, n, t: (v, n, [t[0].flatten(), *t[1:]]), "weight must have"),
    "short scales": (lambda v, n, t: (v, n, [t[0], t[1][:2], *t[2:]]), "scales must have"),
    "short bias": (lambda v, n, t: (v, n, [*t[:3], t[3][:2]]), "bias must have"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_inconsistent_state_is_a_clear_error(damage):
    change, message = DAMAGE[damage]
    for packed in packed_weights():
        state = packed.__getstate__()[0]
        restore(packed, state)
        with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
            restore(packed, change(*state))
