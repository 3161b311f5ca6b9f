"""A converted model has the methods, results and side effects of the float one."""

from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.jit._async import fork, wait
from torch.jit._script import interface

import jitquant
from agreement import (
    AUTO,
    DYNAMIC,
    STATIC,
    Parts,
    assert_agrees,
    assert_same_behaviour,
    calibrated,
    compiled,
    conv,
    ops,
    quantized,
    reasons,
    reloaded,
    saved,
    schemes,
)

QCONFIGS = {
    "static": STATIC,
    "default": AUTO,
    "dynamic": DYNAMIC,
    "fp16": jitquant.float16_dynamic_qconfig,
}


def dense():
    return nn.Linear(16, 16)


def rows():
    return torch.randn(32, 16)


def images():
    return torch.randn(4, 4, 8, 8)


@pytest.fixture(params=QCONFIGS)
def check(request):
    """Converts in one mode, and compares the reloaded model with float on each call."""

    def run(model, *calls, all_quantized=True):
        model = compiled(model)
        converted = reloaded(quantized(model, *calls, qconfigs={"": QCONFIGS[request.param]}))
        for call in calls:
            assert_same_behaviour(model, converted, *(call if isinstance(call, tuple) else [call]))
        assert not all_quantized or "aten::linear" not in ops(converted)
        return converted

    return run


def test_nested_branches_and_loops(check):
    class Model(Parts):
        def forward(self, x, steps: int, left: bool):
            for _ in range(steps):
                if left:
                    x = torch.tanh(self.a(x)) if bool(x.sum() > 0) else x + self.b(x)
                else:
                    x = self.c(x).relu()
            return x

    x = rows()
    check(
        Model(a=dense(), b=dense(), c=dense()),
        (x + 1, 1, True),
        (x - 1, 1, True),
        (x, 3, False),
        (x, 0, True),
    )


class Pair(NamedTuple):
    first: Tensor
    second: Tensor | None


def test_containers_and_optionals(check):
    class Model(Parts):
        def forward(self, named: dict[str, Tensor], extra: Tensor | None = None):
            results = [self.a(x) for x in named.values()]
            return {"all": results}, Pair(results[0], self.b(extra) if extra is not None else None)

    check(Model(a=dense(), b=dense()), ({"x": rows(), "y": rows()}, rows()), ({"x": rows()},))


@interface
class Stage(nn.Module):
    def forward(self, input: Tensor) -> Tensor:
        pass


def test_interfaces(check):
    class Model(Parts):
        stage: Stage

        def forward(self, x):
            return self.stage.forward(x)

    check(Model(stage=dense()), rows())


def test_module_list_indexed_at_run_time(check):
    class Model(Parts):
        def forward(self, x, index: int):
            stage: Stage = self.stages[index]
            return self.head(stage.forward(x))

    model = Model(stages=nn.ModuleList([dense(), dense()]), head=dense())
    assert schemes(check(model, (rows(), 0), (rows(), 1), all_quantized=False))["head"] != "float"


def test_fork_and_wait(check):
    class Model(Parts):
        def forward(self, x):
            futures = [fork(branch, x) for branch in self.branches]
            single = fork(self.single, x)
            return torch.stack([wait(future) for future in futures]) + wait(single)

    check(Model(branches=nn.ModuleList([dense(), dense()]), single=dense()), rows())


def test_one_layer_on_inputs_of_very_different_size(check):
    class Model(Parts):
        def tower(self, x):
            return self.layer(x)

        def forward(self, quiet, loud):
            return self.tower(quiet), self.tower(loud)

    converted = check(Model(layer=dense()), (rows(), 100 * rows()))
    assert not hasattr(converted, "_packed_weight_1")


def test_weights_computed_from_parameters_and_from_inputs(check):
    class Model(Parts):
        def forward(self, x):
            y = F.linear(x, F.normalize(self.weight) * 2)
            return F.linear(y, x)

    converted = check(Model(weight=nn.Parameter(torch.randn(16, 16))), rows(), all_quantized=False)
    assert [layer["reason"] for layer in converted._jitquant_layers] == ["", "its weight is not a constant"]


def test_a_result_that_nobody_uses(check):
    class Model(Parts):
        def forward(self, x):
            self.a(x)
            return self.b(x)

    check(Model(a=dense(), b=dense()), rows())


def test_writes_to_inputs_and_through_views(check):
    class Model(Parts):
        def forward(self, x, total):
            y = self.a(x)
            corner = y[:4]
            total.add_(y)
            y.relu_()
            x.mul_(5)
            return self.b(corner), self.a(x), self.b(total)

    check(Model(a=dense(), b=dense()), (rows(), rows()))


def test_integers_masks_and_other_float_types_are_left_alone(check):
    class Model(Parts):
        def forward(self, x, index, mask):
            y = torch.softmax(self.a(x) + mask, -1)
            return y[index + index], index + index, self.wide(y.double()), self.short(x.to(torch.bfloat16))

    model = Model(a=dense(), wide=dense().double(), short=dense().bfloat16())
    mask = torch.full((32, 16), -torch.inf).triu(1)
    converted = check(model, (rows(), torch.arange(9), mask), all_quantized=False)
    assert "float32" in reasons(converted)["wide"]


def test_a_residual_that_broadcasts_or_promotes(check):
    class Model(Parts):
        def forward(self, x, other):
            return (other + self.a(x)).relu()

    x = rows()
    others = [rows(), torch.randn(16), torch.randn(3, 1, 1), rows().double(), torch.randn(16, 32).t()]
    check(Model(a=dense()), *[(x, other) for other in others])


def test_hooks(check):
    def doubled(module, inputs: tuple[Tensor]) -> Tensor:
        return inputs[0] * 2

    def negated(module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return -output

    model = nn.Sequential(dense(), dense())
    model.register_forward_pre_hook(doubled)
    model.register_forward_hook(negated)
    model[0].register_forward_hook(negated)
    check(model, rows())


def test_exported_methods_are_calibrated_through_forward_and_share_weights():
    class Model(Parts):
        @torch.jit.export
        def encode(self, x):
            return self.down(x).relu()

        def forward(self, x):
            return self.up(self.encode(x))

    model, x = compiled(Model(down=conv(4, 256), up=conv(256, 4, 1))), images()
    converted = reloaded(quantized(model, x))
    assert "jitquant::conv2d" in ops(converted, "encode")
    assert_agrees(model.encode(x), converted.encode(x))
    assert not hasattr(converted, "_packed_weight_2")
    assert len(saved(converted)) < len(saved(model))


def test_state_is_put_back_after_calibration_and_then_lives_on():
    class Filter(Parts):
        def forward(self, x):
            self.calls += 1
            self.seen.append(x.size(0))
            self.past[0].mul_(0.5).add_(x)
            self.total += x
            return self.layer(self.total + self.past[0]) * self.calls

    def build():
        torch.manual_seed(1)
        inner = Filter(layer=dense(), total=torch.zeros(32, 16), calls=0, seen=[1], past=[torch.ones(32, 16)])
        return compiled(nn.Sequential(inner))

    original, x = build(), rows()
    converted = quantized(original, x, x, x)
    assert "aten::linear" not in ops(converted)
    for _ in range(3):
        assert_same_behaviour(original, converted, x)
    assert getattr(converted, "0").seen == [1, 32, 32, 32]


def test_preserved_attributes_stay_readable_and_writable():
    class Model(Parts):
        def forward(self, x):
            y = self.layer(x)
            return y + x if self.use_skip else y

    model, x = compiled(Model(layer=dense(), use_skip=True, classes=["cat", "dog"])), rows()
    converted = reloaded(quantized(model, x, preserved_attrs=["use_skip", "classes"]))
    assert converted.classes == ["cat", "dog"]
    assert_same_behaviour(model, converted, x)
    model.use_skip = converted.use_skip = False
    assert_same_behaviour(model, converted, x)


def test_a_layer_that_calibration_never_reached():
    class Model(Parts):
        def forward(self, x, rare: bool):
            y = self.trunk(x)
            return self.dense(self.extra(y * 50)) if rare else y

    model, x = Model(trunk=conv(), extra=conv(), dense=nn.Linear(8, 8)), images()
    converted = quantized(model, (x, False))
    assert schemes(converted) == {"trunk": "static", "extra": "float", "dense": "dynamic"}
    assert reasons(converted)["extra"] == "calibration never reached it"
    assert_same_behaviour(model, converted, x, True)


def test_a_quiet_slice_keeps_its_own_scale():
    class Model(Parts):
        def forward(self, x):
            y = self.both(x)
            return self.loud(y[:, :4]), self.quiet(y[:, 4:])

    model = Model(both=conv(4, 8, bias=False), loud=conv(), quiet=conv(bias=False))
    model.both.weight.data[:4] *= 1000
    x = images()
    assert_same_behaviour(model, quantized(model, x), x)


@pytest.mark.parametrize("size", [0.0, 1e-42, 1e-20, 1e30])
def test_extreme_ranges(size, check):
    model = nn.Sequential(dense(), nn.ReLU(), dense())
    model[0].weight.data[3] = 0
    check(model, rows() * size, torch.zeros(0, 16))


def test_calibration_with_gradients_enabled_and_in_inference_mode():
    model, x = nn.Sequential(conv(), nn.ReLU(), conv()), images()
    want = quantized(model, x.clone().requires_grad_())(x)
    with torch.inference_mode():
        converted = jitquant.convert_jit(calibrated(model, x))
        assert torch.equal(converted(x), want)
    assert torch.equal(converted(x), want)


def test_a_returned_initial_state_is_new_each_time():
    class Stream(Parts):
        def forward(self, x, state):
            state += self.layer(x)
            return state

        @torch.jit.export
        def start(self):
            return torch.zeros(self.size, 16), [self.first.clone()[:]]

    converted, x = (
        quantized(Stream(layer=dense(), size=32, first=torch.zeros(32, 16)), (rows(), rows())),
        rows(),
    )
    for _ in range(4):
        zeros, (cloned,) = converted.start()
        assert not zeros.any() and not cloned.any()
        converted(x, zeros), converted(x, cloned)


class WritesThroughAView(Parts):
    def forward(self, x):
        self.corner.add_(x[:2])
        return self.layer(self.state * 2)


class WritesThroughAnAssignedAlias(Parts):
    def forward(self, x):
        self.corner = self.state.view(32, 16)
        self.corner.add_(x)
        return self.layer(self.state * 2)


class UpdatesStatistics(Parts):
    def forward(self, x):
        return self.layer(F.batch_norm(x + 3, self.mean, self.variance, training=True) - self.mean * 2)


@pytest.mark.parametrize("kind", [WritesThroughAView, WritesThroughAnAssignedAlias, UpdatesStatistics])
def test_state_that_changes_indirectly(kind):
    state, x = torch.zeros(32, 16), rows()
    model = compiled(
        kind(layer=dense(), state=state, corner=state[:2], mean=torch.zeros(16), variance=torch.ones(16))
    )
    converted = reloaded(jitquant.quantize_dynamic_jit(model, {"": DYNAMIC}))
    for _ in range(3):
        assert_same_behaviour(model, converted, x)


def test_dense_einsums_are_quantized_and_other_products_are_reported(check):
    class Model(Parts):
        def forward(self, x):
            y = torch.einsum("...i,io->...o", torch.einsum("bi, oi -> bo", x, self.w), self.w)
            return torch.einsum("bi,bi->b", y[:16], self.w), self.rnn(y)[0]

    converted = check(Model(w=nn.Parameter(torch.randn(16, 16) / 4), rnn=nn.RNN(16, 4)), rows())
    left = [layer["op"] for layer in converted._jitquant_layers if layer["scheme"] == "float"]
    assert set(left) == {"einsum", "rnn_tanh"} and ops(converted).count("aten::einsum") == 1


def test_dummy_calibration_data_does_no_harm_by_default():
    model, x = nn.Sequential(conv(), nn.ReLU(), conv(), nn.Linear(8, 8)), images()
    with pytest.warns(UserWarning, match="calibration data is constant"):
        converted = quantized(model, torch.ones_like(x), qconfigs={"": AUTO})
    assert list(schemes(converted).values()) == ["dynamic"] * 3
    assert_same_behaviour(model, converted, 10 * x)


def test_a_loop_whose_result_meets_the_value_that_it_read():
    class Model(Parts):
        def forward(self, x, steps: int):
            for _ in range(steps):
                total = x
                for _ in range(steps):
                    total = total + self.inner(x)
                x = self.outer(x * F.hardsigmoid(total))
            return x

    model, x = Model(inner=conv(), outer=conv()), images()
    assert_same_behaviour(model, quantized(model, (x, 2)), x, 2)


def test_a_broadcast_first_operand_leaves_the_layout_to_the_second():
    class Model(Parts):
        def forward(self, x):
            return self.pooled(x).mean([2, 3], keepdim=True) + self.whole(x)

    model, x = Model(pooled=conv(), whole=conv()), images().contiguous(memory_format=torch.channels_last)
    assert_same_behaviour(model, quantized(model, x), x)
