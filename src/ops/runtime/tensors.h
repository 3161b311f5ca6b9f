// Making tensors without a trip through the dispatcher.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>

namespace jitquant::ops {

// Contiguous, for data that lives as long as a model.
at::Tensor emptyWeight(at::IntArrayRef sizes, at::ScalarType dtype);

// For activations, which reuse the memory of those freed before. The first is contiguous.
at::Tensor emptyActivation(at::IntArrayRef sizes, at::ScalarType dtype);
at::Tensor emptyStrided(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType dtype);

// `x` with no gaps or overlaps in memory, and with the strides that empty_like(x) has.
inline at::Tensor dense(const at::Tensor& x) {
  return x.is_non_overlapping_and_dense() ? x : at::empty_like(x).copy_(x.detach());
}

}  // namespace jitquant::ops
