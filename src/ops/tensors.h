// Making tensors without a trip through the dispatcher.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>

namespace jitquant::ops {

inline at::Tensor emptyContiguous(at::IntArrayRef sizes, at::ScalarType dtype) {
  return at::detail::empty_cpu(sizes, dtype);
}

// For activations: large ones reuse the memory of those freed before.
at::Tensor emptyStrided(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType dtype);

// `x` with no gaps or overlaps in memory, and with the strides that empty_like(x) has.
inline at::Tensor dense(const at::Tensor& x) {
  return x.is_non_overlapping_and_dense() ? x : at::empty_like(x).copy_(x.detach());
}

}  // namespace jitquant::ops
