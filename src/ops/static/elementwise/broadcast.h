// What operators of two tensors share.
#pragma once

#include "ops/runtime/tensor_spec.h"
#include "ops/static/values/operand.h"

namespace jitquant::ops {

#define JITQUANT_BINARY_SCHEMA(arguments) \
  "(" JITQUANT_OPERAND_SCHEMA("a") ", " JITQUANT_OPERAND_SCHEMA("b") ", " arguments ") -> Tensor"

// With the sizes and strides that aten's binary operators give. Raises unless the sizes broadcast.
TensorSpec binaryResult(const TensorSpec& a, const TensorSpec& b, at::ScalarType dtype);

// `x`, or a copy, with an element for each of the output's and in the same place.
inline at::Tensor broadcastLike(const at::Tensor& x, const TensorSpec& output) {
  return laidOutAs(x.sizes().equals(output.sizes) ? x : x.expand(output.sizes), output.strides);
}

}  // namespace jitquant::ops
