#include "ops/static/elementwise/broadcast.h"

#include <ATen/ExpandUtils.h>

#include <numeric>

namespace jitquant::ops {
namespace {

// Whether each stride is the number of elements that the dimensions inside it hold.
bool isDense(const TensorSpec& x) {
  for (size_t dim = 0; dim < x.sizes.size(); ++dim) {
    int64_t inside = 1;
    for (size_t other = 0; other < x.sizes.size(); ++other) {
      if (std::pair(x.strides[other], other) < std::pair(x.strides[dim], dim)) inside *= x.sizes[other];
    }
    if (x.sizes[dim] > 1 && x.strides[dim] != inside) return false;
  }
  return true;
}

// The stride of `x` along a dimension of the result, or 0 where it is broadcast.
int64_t strideIn(const TensorSpec& x, at::IntArrayRef sizes, int64_t dim) {
  const int64_t own = dim + std::ssize(x.sizes) - std::ssize(sizes);
  return own < 0 || x.sizes[own] != sizes[dim] ? 0 : x.strides[own];
}

// Innermost first, by the rule of at::TensorIterator, which cannot be asked without allocating the result.
// The first operand that tells two dimensions apart decides, and the rest keep their order.
at::DimVector orderOfDims(const TensorSpec& a, const TensorSpec& b, at::IntArrayRef sizes) {
  const auto compare = [&](int64_t inner, int64_t outer) {
    for (const TensorSpec* x : {&a, &b}) {
      const int64_t innerStride = strideIn(*x, sizes, inner), outerStride = strideIn(*x, sizes, outer);
      if (innerStride == 0 || outerStride == 0) continue;
      if (innerStride != outerStride) return innerStride > outerStride ? 1 : -1;
      if (sizes[inner] > sizes[outer]) return 1;
    }
    return 0;
  };
  at::DimVector order(sizes.size());
  std::iota(order.rbegin(), order.rend(), 0);
  for (int64_t next = 1; next < std::ssize(order); ++next) {
    for (int64_t inner = next - 1, moving = next; inner >= 0; --inner) {
      const int comparison = compare(order[inner], order[moving]);
      if (comparison < 0) break;
      if (comparison > 0) std::swap(order[inner], order[std::exchange(moving, inner)]);
    }
  }
  return order;
}

}  // namespace

TensorSpec binaryResult(const TensorSpec& a, const TensorSpec& b, at::ScalarType dtype) {
  if (a.sizes == b.sizes) {
    for (const bool channelsLast : {false, true}) {
      if (channelsLast && a.sizes.size() != 4) break;
      TensorSpec result =
          channelsLast ? TensorSpec::channelsLast(a.sizes, 1, dtype) : TensorSpec::contiguous(a.sizes, dtype);
      if (isLaidOutAs(a.sizes, a.strides, result.strides) && isLaidOutAs(b.sizes, b.strides, result.strides))
        return result;
    }
    if (a.strides == b.strides && isDense(a)) return {a.sizes, a.strides, dtype};
  }
  // This differs from the rule below only in the strides of dimensions of size 1.
  constexpr int64_t kLarge = 1 << 15;
  if (a.numel() >= kLarge && isDense(a) && at::is_expandable_to(b.sizes, a.sizes))
    return {a.sizes, a.strides, dtype};

  TensorSpec result = TensorSpec::contiguous(at::infer_size_dimvector(a.sizes, b.sizes), dtype);
  const at::DimVector order = orderOfDims(a, b, result.sizes);
  if (std::ranges::is_sorted(order, std::greater())) return result;
  int64_t stride = 1;
  for (const int64_t dim : order) result.strides[dim] = std::exchange(stride, stride * result.sizes[dim]);
  return result;
}

}  // namespace jitquant::ops
