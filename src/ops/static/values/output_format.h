#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "kernels/affine.h"
#include "kernels/epilogue.h"
#include "ops/runtime/clip_watch.h"

namespace jitquant::ops {

#define JITQUANT_EPILOGUE_SCHEMA "float? scale=None, int zero_point=0, float? min=None, float? max=None"

using Bound = std::optional<double>;

// The arguments of JITQUANT_EPILOGUE_SCHEMA, checked. In a plan's operands, its dtype must be that of the
// plan. What it clips is told to the ClipWatch under which it was made.
class OutputFormat {
 public:
  OutputFormat() = default;  // float32, unclamped
  OutputFormat(const char* op, std::optional<double> scale, int64_t zeroPoint, std::optional<double> min = {},
               std::optional<double> max = {});

  at::ScalarType dtype() const { return scale_ ? at::kByte : at::kFloat; }
  // A scale in the output's units.
  float relative(double scale) const;
  kernels::Epilogue epilogue(void* output) const;
  // Adds a residual that is laid out like the output, if there is one.
  void addResidual(kernels::Epilogue& epilogue, const kernels::RealValues& residual) const;
  // Writes `count` floats from element `start` of the output on, and overwrites them on the way. Returns
  // false if a NaN or an infinity had to be rounded.
  bool write(float* values, int64_t count, void* output, int64_t start) const;
  // The same by torch's operators, for the cases that no plan covers.
  at::Tensor finish(const char* op, const at::Tensor& result) const;

 private:
  kernels::ClippingSums clipping() const;
  void watchFloats(const float* values, int64_t count, int64_t start) const;

  ClipWatch* watch_ = nullptr;
  std::optional<float> scale_;
  int32_t zeroPoint_ = 0;
  std::optional<double> min_;
  std::optional<double> max_;
};

}  // namespace jitquant::ops
