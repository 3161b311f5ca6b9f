// Rounding that needs no sample of a layer's input. The Python package uses it too.
#pragma once

#include "passes/ir/annotations.h"

namespace jitquant::api {

// The reciprocal of a scale must be a float32 too.
inline constexpr double kMinScale = 0x1p-120;
inline constexpr int64_t kRotationBlock = 64;
inline constexpr double kFp16Max = 65504;

// Parameters of uint8 that cover a range, widened so that zero is exact.
passes::QParams rangeParams(double low, double high);

// The int8 scale of each row of a matrix.
at::Tensor symmetricScales(const at::Tensor& matrix);

// Values beyond the range of fp16 saturate.
at::Tensor roundToFp16(const at::Tensor& weight);

// Mixes each block of a row, as a dynamic layer with `rotate` does to its input.
at::Tensor rotated(const at::Tensor& matrix);

// Whether a dynamic layer with this weight should rotate, if nothing is known of its input.
bool favoursRotation(const at::Tensor& matrix);

}  // namespace jitquant::api
