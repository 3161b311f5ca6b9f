#pragma once

#include <c10/util/accumulate.h>
#include <c10/util/safe_numerics.h>
#include <c10/util/strides.h>

#include "ops/runtime/layout.h"
#include "ops/runtime/tensors.h"

namespace jitquant::ops {

// All that there is to a tensor but its memory.
struct TensorSpec {
  static TensorSpec of(const at::Tensor& x) { return of(x, x.scalar_type()); }
  static TensorSpec of(const at::Tensor& x, at::ScalarType dtype) {
    return strided(x.sizes(), x.strides(), dtype);
  }
  static TensorSpec strided(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType dtype) {
    return {at::DimVector(sizes), at::DimVector(strides), dtype};
  }
  static TensorSpec contiguous(at::IntArrayRef sizes, at::ScalarType dtype) {
    return {at::DimVector(sizes), c10::contiguous_strides(sizes), dtype};
  }
  static TensorSpec channelsLast(at::IntArrayRef sizes, int64_t channelDim, at::ScalarType dtype) {
    return {at::DimVector(sizes), channelsLastStrides(sizes, channelDim), dtype};
  }

  int64_t numel() const { return c10::multiply_integers(sizes); }
  // Raises as allocating would, if the elements are too many to count.
  void checkAddressable() const {
    int64_t count = 1;
    for (const int64_t size : sizes) {
      if (c10::mul_overflows(count, size, &count))
        at::detail::computeStorageNbytes(sizes, strides, c10::elementSize(dtype));
    }
  }
  at::Tensor allocate() const { return emptyStrided(sizes, strides, dtype); }

  at::DimVector sizes;
  at::DimVector strides;
  at::ScalarType dtype = at::kByte;
};

}  // namespace jitquant::ops
