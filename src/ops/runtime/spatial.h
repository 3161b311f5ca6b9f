// Convs and pools of one, two and three dimensions all work on depth, height and width. The axes
// that an operator lacks come first and have size 1.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <limits>

namespace jitquant::ops {

using Extents = std::array<int64_t, 3>;

inline int64_t volume(const Extents& extents) { return extents[0] * extents[1] * extents[2]; }

inline Extents trailingExtents(at::IntArrayRef sizes, int64_t dims) {
  Extents extents{1, 1, 1};
  std::copy(sizes.end() - dims, sizes.end(), extents.end() - dims);
  return extents;
}

// A stride, padding or the like: one value for every axis, or one each. `least` is both the
// smallest value allowed and that of the missing axes.
inline Extents perAxis(const char* op, const char* name, at::IntArrayRef values, int64_t dims,
                       int64_t least) {
  TORCH_CHECK(values.size() == 1 || std::ssize(values) == dims, "jitquant::", op, ": ", name,
              " must have 1 or ", dims, " values, but it is ", values);
  Extents extents{least, least, least};
  for (int64_t i = 0; i < dims; ++i) {
    const int64_t value = values[values.size() == 1 ? 0 : i];
    TORCH_CHECK(value >= least && value <= std::numeric_limits<int32_t>::max(), "jitquant::", op, ": ", name,
                " must be at least ", least, " and fit 32 bits, but it is ", values);
    extents[3 - dims + i] = value;
  }
  return extents;
}

// The sizes of a tensor that is [batch,] channels, then `dims` spatial axes.
struct ImageShape {
  ImageShape(const char* op, const char* name, at::IntArrayRef sizes, int64_t dims)
      : dims(dims), channelDim(std::ssize(sizes) - dims - 1) {
    TORCH_CHECK(channelDim == 0 || channelDim == 1, "jitquant::", op, ": ", name, " must have ", dims + 2,
                " dimensions, or ", dims + 1, " if unbatched, but its shape is ", sizes);
    batch = channelDim == 1 ? sizes[0] : 1;
    channels = sizes[channelDim];
    extents = trailingExtents(sizes, dims);
  }

  // The sizes of a tensor with the same batch and rank.
  at::DimVector with(int64_t otherChannels, const Extents& otherExtents) const {
    at::DimVector sizes;
    if (channelDim == 1) sizes.push_back(batch);
    sizes.push_back(otherChannels);
    sizes.append(otherExtents.end() - dims, otherExtents.end());
    return sizes;
  }

  int64_t dims;
  int64_t channelDim;
  int64_t batch;
  int64_t channels;
  Extents extents{};
};

}  // namespace jitquant::ops
