// Checks of the arguments that many operators share. `op` and `name` are for the error message.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string_view>

#include "kernels/epilogue.h"

namespace jitquant::ops {

// A dense CPU tensor of one of the given types.
void checkTensor(const char* op, const char* name, const at::Tensor& tensor,
                 std::initializer_list<at::ScalarType> dtypes);

float checkedScale(const char* op, const char* name, double scale);
int32_t checkedZeroPoint(const char* op, const char* name, int64_t zeroPoint,
                         at::ScalarType dtype = at::kByte);

std::optional<kernels::Activation> findActivation(std::string_view name);

// Raises unless `finite`, the verdict of a kernel that quantized the argument.
void checkFinite(const char* op, const char* name, bool finite);

// One scale and zero point per channel, from tensors of that many elements or of one.
struct ChannelQuantization {
  ChannelQuantization(const char* op, const at::Tensor& scales, const at::Tensor& zeroPoints,
                      int64_t channels, at::ScalarType dtype);

  std::vector<float> scales;
  std::vector<int32_t> zeroPoints;
};

#define JITQUANT_EPILOGUE_SCHEMA "float? scale=None, int zero_point=0, float? min=None, float? max=None"

// The arguments of JITQUANT_EPILOGUE_SCHEMA.
class OutputFormat {
 public:
  OutputFormat() = default;  // float32, unclamped
  OutputFormat(const char* op, std::optional<double> scale, int64_t zeroPoint, std::optional<double> min,
               std::optional<double> max);

  at::ScalarType dtype() const { return scale_ ? at::kByte : at::kFloat; }
  // A scale in the output's units.
  float relative(double scale) const;
  kernels::Epilogue epilogue(const at::Tensor& output) const;
  // Adds a uint8 or float32 residual that is laid out like the output.
  void addResidual(kernels::Epilogue& epilogue, const at::Tensor& residual, float scale,
                   int32_t zeroPoint) const;
  // Clamps and quantizes a floating-point result, for the cases that no kernel fuses.
  at::Tensor finish(const char* op, const at::Tensor& result) const;

 private:
  std::optional<float> scale_;
  int32_t zeroPoint_ = 0;
  std::optional<double> min_;
  std::optional<double> max_;
};

}  // namespace jitquant::ops
