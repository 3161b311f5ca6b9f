"""A converted model under the conditions of a server."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import jitquant
from agreement import AUTO, STATIC, Parts, conv, quantized


class Mixed(Parts):
    def forward(self, x):
        tokens = self.features(x).flatten(2).transpose(1, 2)
        return self.head(self.recurrent(self.wide(tokens).relu())[0])


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    features = nn.Sequential(conv(3, 48), nn.ReLU(), conv(48, 48, groups=48), conv(48, 64), nn.MaxPool2d(4))
    layers = {"wide": nn.Linear(64, 256), "recurrent": nn.LSTM(256, 256, batch_first=True)}
    mixed = Mixed(features=features, head=nn.Linear(256, 200), **layers)
    qconfigs = {"": AUTO, "wide": STATIC, "head": jitquant.float16_dynamic_qconfig}
    return quantized(mixed, torch.randn(4, 3, 32, 32), qconfigs=qconfigs)


@pytest.fixture
def inputs():
    return [torch.randn(1 + i % 3, 3, 16 + i, 40 - i) for i in range(16)]


def test_eight_threads_can_call_one_model(model, inputs):
    want = [model(x) for x in inputs] * 4
    with ThreadPoolExecutor(8) as pool:
        assert all(map(torch.equal, pool.map(model, inputs * 4), want))


def test_results_do_not_depend_on_the_thread_count(model, inputs):
    original = torch.get_num_threads()
    results = []
    try:
        for count in (1, 2, 5):
            torch.set_num_threads(count)
            results.append([model(x) for x in inputs[:4]])
    finally:
        torch.set_num_threads(original)
    assert all(torch.equal(a, b) for other in results[1:] for a, b in zip(results[0], other, strict=True))
