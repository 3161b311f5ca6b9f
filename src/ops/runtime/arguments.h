// Checks of the arguments that many operators share. `op` and `name` are for the error message.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string_view>

#include "kernels/activation.h"

namespace jitquant::ops {

using OptionalTensor = std::optional<at::Tensor>;

bool isCpuTensorOf(const at::Tensor& tensor, at::ScalarType dtype);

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

// An optional float32 argument with one value per feature.
class FeatureVector {
 public:
  FeatureVector(const char* op, const char* name, const OptionalTensor& source, int64_t features);

  const float* data() const { return tensor_.defined() ? tensor_.const_data_ptr<float>() : nullptr; }

 private:
  at::Tensor tensor_;
};

}  // namespace jitquant::ops
