"""Two gloo processes on loopback run every scenario once, and the tests read what they saved."""

import datetime
import os
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.ao import quantization as ao

import jitquant
from agreement import AUTO, Parts, batch_norm, conv, refits, schemes, sqnr_db
from touchy import EVERY_LAYER, raised, with_touchy_branch

QCONFIGS = {
    "default": AUTO,
    "extremes": ao.QConfig(ao.MinMaxObserver, ao.default_per_channel_weight_observer),
    "average": ao.QConfig(ao.MovingAverageMinMaxObserver, ao.default_weight_observer),
    "histogram": ao.QConfig(ao.HistogramObserver.with_args(bins=128), ao.default_weight_observer),
}


class Net(Parts):
    def forward(self, x, is_rare: bool = False):
        x = self.body(x)
        if is_rare:
            x = self.rare(x)
        return self.head(x.flatten(1))


def network():
    torch.manual_seed(0)
    body = nn.Sequential(conv(), batch_norm(), nn.ReLU(), conv(), nn.ReLU())
    return jitquant.script(Net(body=body, rare=conv(), head=nn.Linear(144, 5)).eval())


def shard(rank):
    """The second rank sees far larger values, and alone takes a branch."""
    x = torch.randn(40, 4, 6, 6, generator=torch.Generator().manual_seed(rank))
    return x * (1 + 4 * rank), rank == 1


def calibrated(qconfig, *shards):
    model = jitquant.prepare_jit(network(), {"": qconfig})
    for batch in shards:
        model(*batch)
    return model


def trainable():
    return jitquant.prepare_qat_jit(network(), {"": jitquant.quantized_gradient_qat_qconfig}).train()


def run_rank(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo", f"file://{folder}/store", rank=rank, world_size=2, timeout=datetime.timedelta(seconds=300)
    )
    models = {name: calibrated(qconfig, shard(rank)) for name, qconfig in QCONFIGS.items()}
    models["idle"] = calibrated(AUTO, *[shard(1)] * rank)
    models["trained"] = trainable()
    torch.manual_seed(0)
    models["touchy"] = jitquant.prepare_jit(jitquant.script(with_touchy_branch()), EVERY_LAYER)
    for batch in torch.randn(100 * rank, 1, 32):
        models["touchy"](batch)
    parallel = nn.parallel.DistributedDataParallel(models["trained"])
    optimizer, results = torch.optim.SGD(parallel.parameters(), 0.02), {"losses": []}
    for _ in range(5):
        optimizer.zero_grad()
        loss = (parallel(shard(rank)[0], True) - 1).square().mean()
        loss.backward()
        results.setdefault("gradient", models["trained"].head.weight.grad.clone())
        results["losses"].append(loss.item())
        optimizer.step()
    for name, model in models.items():
        jitquant.synchronize(model)
        jitquant.save(jitquant.convert_jit(model), f"{folder}/{name}{rank}.pt")
    with pytest.raises(ValueError, match="different models"):
        jitquant.synchronize(calibrated(list(QCONFIGS.values())[rank]))
    torch.save(results, f"{folder}/results{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "PYTHONPATH": os.pathsep.join(sys.path)}
    ranks = [subprocess.Popen([sys.executable, __file__, rank, folder], env=environment) for rank in "01"]
    assert [rank.wait() for rank in ranks] == [0, 0]
    return folder


def packed_states(model):
    layers = jitquant.reports.inspection.converted_layers(model)
    states = [packed.__getstate__() for layer in layers for packed in layer.packed.values()]
    return [x for x in torch.utils._pytree.tree_leaves(states) if isinstance(x, torch.Tensor)]


@pytest.mark.parametrize("name", [*QCONFIGS, "idle", "trained"])
def test_every_rank_converts_to_the_same_model(folder, name):
    first, second = (jitquant.load(folder / f"{name}{rank}.pt") for rank in (0, 1))
    assert first.code == second.code and "float" not in schemes(first).values()
    torch.testing.assert_close(packed_states(first), packed_states(second), rtol=0, atol=0)
    assert torch.equal(first(*shard(1)), second(*shard(1)))


@pytest.mark.parametrize("name", ["default", "extremes", "histogram"])
def test_merged_calibration_is_as_good_as_that_of_one_process(folder, name):
    merged, want = jitquant.load(folder / f"{name}0.pt"), network()(*shard(1))
    whole, half = (jitquant.convert_jit(calibrated(QCONFIGS[name], *map(shard, range(n)))) for n in (2, 1))
    merged_db, whole_db, half_db = (sqnr_db(want, model(*shard(1))) for model in (merged, whole, half))
    assert merged_db > whole_db - 1.5
    if name == "default":  # its scales give way, so data that calibration missed is only slower
        assert refits(merged, *shard(1))[0] < 4 and refits(half, *shard(1))[0] == 40
    else:
        assert whole_db - 1.5 > half_db + 10
    if name == "extremes":
        assert merged.code == whole.code


def test_a_rank_checks_on_the_inputs_of_the_others(folder):
    first, second = (jitquant.load(folder / f"touchy{rank}.pt") for rank in (0, 1))
    assert raised(first) == raised(second) == {"touchy.layer"}
    assert jitquant.report(first).check == jitquant.report(second).check
    assert jitquant.report(jitquant.load(folder / "default0.pt")).check.samples == 80


def test_training_averages_the_gradients_of_the_ranks(folder):
    own = []
    for rank in (0, 1):
        model = trainable()
        (model(shard(rank)[0], True) - 1).square().mean().backward()
        own.append(model.head.weight.grad)
    for rank in (0, 1):
        results = torch.load(folder / f"results{rank}.pt")
        assert sqnr_db(sum(own) / 2, results["gradient"]) > 50
        assert results["losses"][-1] < results["losses"][0]


if __name__ == "__main__":
    run_rank(int(sys.argv[1]), sys.argv[2])
