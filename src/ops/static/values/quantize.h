#pragma once

#include <ATen/core/Tensor.h>

namespace jitquant::ops {

// For arguments that are already checked. The results have the strides of empty_like.
at::Tensor quantizeTensor(const char* op, const char* name, const at::Tensor& x, float scale,
                          int32_t zeroPoint, at::ScalarType dtype = at::kByte);
at::Tensor dequantizeTensor(const at::Tensor& q, float scale, int32_t zeroPoint);

}  // namespace jitquant::ops
