#pragma once

#include "kernels/quantize_rows.h"
#include "ops/runtime/float_rows.h"

namespace jitquant::ops {

using kernels::QuantizedRows;

// The operators' pair of `q` and `row_params`.
struct QuantizedTensor {
  // Uninitialized.
  explicit QuantizedTensor(c10::IntArrayRef sizes);
  // Checked, and contiguous. Only to be read.
  QuantizedTensor(const char* op, const at::Tensor& q, const at::Tensor& rowParams);

  at::Tensor levels, params;
  QuantizedRows rows;
  int64_t count, features;
};

#define JITQUANT_ROW_TRANSFORM_SCHEMA "bool rotate=False, Tensor? shift=None, Tensor? gain=None"

// The arguments of JITQUANT_ROW_TRANSFORM_SCHEMA, and the quantization that they describe.
class RowQuantizer {
 public:
  RowQuantizer(const char* op, int64_t features, bool rotate = false, const OptionalTensor& shift = {},
               const OptionalTensor& gain = {});

  void quantize(const float* input, int64_t stride, int64_t count, QuantizedRows output) const;

 private:
  int64_t features_;
  FeatureVector shift_, gain_;
  kernels::RowTransform transform_;
};

}  // namespace jitquant::ops
