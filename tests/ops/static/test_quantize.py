import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ops.strategies import byte_dtypes, ops, quantizations, random_bytes, tensors

shapes = st.lists(st.sampled_from([0, 1, 2, 3, 7, 17]), max_size=4)


def check_round_trip(x, q, back, scale, zero_point, dtype):
    limits = torch.iinfo(dtype)
    assert q.dtype == dtype
    assert q.stride() == back.stride() == torch.empty_like(x).stride()
    exact = (x.double() / scale + zero_point).clamp(limits.min, limits.max)
    torch.testing.assert_close(q.double(), exact, rtol=0, atol=0.5001)
    assert torch.equal(back, ((q.double() - zero_point) * scale).float())


@given(shapes, byte_dtypes, st.data())
def test_per_tensor_matches_float64(shape, dtype, data):
    x, quantization = data.draw(tensors(shape, torch.float32)), data.draw(quantizations(dtype))
    q = ops.quantize(x, *quantization, dtype)
    check_round_trip(x, q, ops.dequantize(q, *quantization), *quantization, dtype)


@given(shapes.filter(len), byte_dtypes, st.data())
def test_per_channel_matches_float64(shape, dtype, data):
    x, axis = data.draw(tensors(shape, torch.float32)), data.draw(st.integers(-len(shape), len(shape) - 1))
    scales, zero_points = torch.rand(shape[axis]) / 8 + 0.01, random_bytes([shape[axis]], None, dtype).long()
    q = ops.quantize_per_channel(x, scales, zero_points, axis, dtype)
    back = ops.dequantize_per_channel(q, scales, zero_points, axis)
    along_axis = [1] * len(shape)
    along_axis[axis] = shape[axis]
    check_round_trip(x, q, back, scales.view(along_axis), zero_points.view(along_axis), dtype)


@pytest.mark.parametrize("zero_point", [10, 11])
def test_ties_go_to_even_before_the_zero_point_is_added(zero_point):
    q = ops.quantize(torch.tensor([-0.75, -0.25, 0.25, 0.75, 1.25]), 0.5, zero_point)
    assert (q.int() - zero_point).tolist() == [-2, 0, 0, 2, 2]


def test_huge_values_saturate():
    assert ops.quantize(torch.tensor([3e38, -3e38, 1e-42]), 1e-30, 7).tolist() == [255, 0, 7]


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -float("inf")])
@pytest.mark.parametrize("position", [0, 300_000, -1])
def test_non_finite_values_raise(value, position):
    x = torch.zeros(400_003)
    x[position] = value
    with pytest.raises(ValueError, match="x holds NaN or inf"):
        ops.quantize(x, 1.0, 0)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((torch.zeros(2).double(), 1.0, 0), TypeError, "x must be float32, but it is float64"),
        ((torch.zeros(2, device="meta"), 1.0, 0), ValueError, "x must be a dense tensor on the CPU"),
        ((torch.zeros(2), 0.0, 0), ValueError, "scale must be positive"),
        ((torch.zeros(2), float("nan"), 0), ValueError, "scale must be positive"),
        ((torch.zeros(2), 1.0, 256), ValueError, r"zero_point must be in \[0, 255\]"),
        ((torch.zeros(2), 1.0, 128, torch.int8), ValueError, r"zero_point must be in \[-128, 127\]"),
        ((torch.zeros(2), 1.0, 0, torch.int32), TypeError, "dtype must be uint8 or int8"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        ops.quantize(*arguments)


def test_bad_axis_and_count_are_named():
    x, zero_points = torch.zeros(2, 3), torch.zeros(2).long()
    with pytest.raises(IndexError, match="axis 2 is out of range"):
        ops.quantize_per_channel(x, torch.ones(2), zero_points, 2)
    with pytest.raises(ValueError, match=r"scales must have 1 element or one per channel \(3\)"):
        ops.quantize_per_channel(x, torch.ones(2), zero_points, 1)


def test_large_results_reuse_memory_only_once_it_is_free():
    x = torch.ones(300_000)
    results = [ops.quantize(x, 1.0, zero_point) for zero_point in range(6)]
    address = results.pop().data_ptr()
    assert ops.quantize(x, 1.0, 99).data_ptr() == address
    assert [q.unique().tolist() for q in results] == [[1], [2], [3], [4], [5]]
    assert torch.equal(results[0].resize_(900_000)[:300_000], x.byte())
