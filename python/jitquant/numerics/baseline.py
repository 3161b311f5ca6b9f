"""Takes large offsets out of a linear layer's rows, in a way that still holds when the offsets go."""

from typing import NamedTuple

from torch import Tensor

from .. import _C

# With fewer weights, the float ops of a baseline take longer than int8 saves over fp16.
FEWEST_WEIGHTS = 1 << 16


class Baseline(NamedTuple):
    """As `_C.Baseline`. Each row loses the multiple of the mean row that is nearest to it."""

    probe: Tensor
    mean: Tensor
    product: Tensor

    def remainder(self, rows: Tensor) -> Tensor:
        return rows.addcmul(self._levels(rows), -self.mean)

    def result(self, rows: Tensor) -> Tensor:
        return self._levels(rows) * self.product

    def _levels(self, rows: Tensor) -> Tensor:
        return (rows * self.probe).sum(-1, keepdim=True)


def find_baseline(layer: _C.Layer, rows: Tensor) -> Baseline:
    """Distance is measured by each feature's effect on the output. So no row, however odd, grows by it."""
    mean = rows.mean(0)
    weighted = _C.column_norms(layer).double().square() * mean
    probe = (weighted / (weighted @ mean.double())).nan_to_num(0)
    return Baseline(probe.float(), mean, (layer.weight.double() @ mean.double()).float())
