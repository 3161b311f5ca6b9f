// The operators of quantization-aware training. Each has a form in ATen ops for any device
// (fake_quantize.cpp), a fused one for the CPU (fake_quantize_cpu.cpp), and a gradient
// (fake_quantize_autograd.cpp).
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <tuple>

namespace jitquant::ops::training {

// One element, on the device of the data, so that reading it never waits for that device. Empty is on.
using Switch = std::optional<at::Tensor>;
// Empty for one scale per tensor.
using Axis = std::optional<int64_t>;

// A quantized gradient has this many levels on each side of zero.
inline constexpr int kGradientLevels = 127;

// These raise unless the arguments fit one another.
void checkRounding(const char* op, const at::Tensor& x, at::TensorList perChannel, Axis axis,
                   int64_t quantMin, int64_t quantMax);
void checkGradient(const at::Tensor& gradient, const at::Tensor& inside);

void observeRange(const at::Tensor& x, const at::Tensor& minVal, const at::Tensor& maxVal,
                  const at::Tensor& scale, const at::Tensor& zeroPoint, Axis axis, int64_t quantMin,
                  int64_t quantMax, std::optional<int64_t> symmetricZeroPoint,
                  std::optional<double> averaging, double eps, bool onlyFirst, const Switch& enabled);

std::tuple<at::Tensor, at::Tensor> fakeQuantize(const at::Tensor& x, const at::Tensor& scale,
                                                const at::Tensor& zeroPoint, Axis axis, int64_t quantMin,
                                                int64_t quantMax, bool quantizeBackward,
                                                const Switch& enabled);

at::Tensor fakeQuantizeBackward(const at::Tensor& gradient, const at::Tensor& inside, bool quantize,
                                const Switch& enabled);

}  // namespace jitquant::ops::training
