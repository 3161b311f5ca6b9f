#pragma once

#include <cstdint>

namespace jitquant::kernels {

enum class Activation : uint8_t {
  none,
  relu,
  gelu,
  geluTanh,
  silu,
  // Only an Epilogue takes these, and not a FloatOutput.
  sigmoid,
  tanh,
  hardsigmoid,
  hardswish,
  mish,
  elu,
  leakyRelu,
};

}  // namespace jitquant::kernels
