// A tensor as a matrix whose rows are its last dimension, the features.
#pragma once

#include "ops/runtime/tensor_spec.h"
#include "ops/runtime/work.h"

namespace jitquant::ops {

inline int64_t rowCount(at::IntArrayRef sizes) {
  return c10::multiply_integers(sizes.begin(), sizes.end() - 1);
}

inline at::DimVector withFeatures(at::IntArrayRef sizes, int64_t features) {
  at::DimVector result(sizes);
  result.back() = features;
  return result;
}

// Contiguous float32, with the last of `sizes` replaced by `features`.
inline TensorSpec floatRows(at::IntArrayRef sizes, int64_t features) {
  return TensorSpec::contiguous(withFeatures(sizes, features), at::kFloat);
}

// Work that takes a few passes over each row.
inline Work rowWork(int64_t rows, int64_t features) {
  constexpr int64_t kPasses = 4, kRowOverhead = 64;
  return Work::ofRows(rows, kPasses * kElementCost * (features + kRowOverhead));
}

// Rows of floats that someone else owns.
struct RowPointer {
  const float* operator[](int64_t row) const { return data + row * stride; }
  RowPointer from(int64_t row) const { return {(*this)[row], stride}; }

  const float* data = nullptr;
  int64_t stride = 0;
};

// A float32 argument as rows, checked. It is copied only if its strides demand it.
struct FloatRows : RowPointer {
  FloatRows(const char* op, const char* name, const at::Tensor& source);

  at::Tensor tensor;
  int64_t count, features;
};

}  // namespace jitquant::ops
