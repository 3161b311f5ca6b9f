#pragma once

#include <ATen/core/Tensor.h>

namespace jitquant::ops {

// The strides of a dense tensor whose dimension `channelDim` is innermost, with the others in order.
at::DimVector channelsLastStrides(at::IntArrayRef sizes, int64_t channelDim);

// Whether the elements of a tensor lie where those dense strides would put them.
bool isLaidOutAs(at::IntArrayRef sizes, at::IntArrayRef own, at::IntArrayRef strides);
inline bool isLaidOutAs(const at::Tensor& x, at::IntArrayRef strides) {
  return isLaidOutAs(x.sizes(), x.strides(), strides);
}

// `x` itself if so, and otherwise a copy with those strides.
at::Tensor laidOutAs(const at::Tensor& x, at::IntArrayRef strides);

// Dense, with exactly the strides that `order`, outermost first, gives a new tensor.
at::Tensor withDimOrder(const at::Tensor& x, at::IntArrayRef order);

inline at::Tensor channelsLast(const at::Tensor& x, int64_t channelDim) {
  return laidOutAs(x, channelsLastStrides(x.sizes(), channelDim));
}

}  // namespace jitquant::ops
