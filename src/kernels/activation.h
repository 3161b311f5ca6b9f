// The functions that an epilogue can apply, and the names by which operators and saved models know them.
#pragma once

#include <array>
#include <cstdint>

namespace jitquant::kernels {

enum class Activation : uint8_t {
  none,
  relu,
  gelu,
  geluTanh,
  silu,
  sigmoid,
  tanh,
  hardsigmoid,
  hardswish,
  mish,
  elu,
  leakyRelu,
};

// In the order of the enumeration.
inline constexpr std::array kActivationNames = {"none",      "relu",    "gelu", "gelu_tanh",
                                                "silu",      "sigmoid", "tanh", "hardsigmoid",
                                                "hardswish", "mish",    "elu",  "leaky_relu"};

constexpr const char* nameOf(Activation activation) { return kActivationNames[static_cast<int>(activation)]; }

// An Epilogue takes every activation, and a FloatOutput only these.
constexpr bool suitsFloatOutput(Activation activation) { return activation <= Activation::silu; }

}  // namespace jitquant::kernels
