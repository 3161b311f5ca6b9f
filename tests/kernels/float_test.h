#pragma once

#include <cmath>
#include <random>
#include <vector>

#include "kernels/float_output.h"
#include "kernels/isa_test.h"

namespace jitquant::kernels {

inline std::vector<float> normalFloats(int64_t count, unsigned seed, float deviation = 1) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

inline double exactSigmoid(double x) { return 1 / (1 + std::exp(-x)); }

inline double exactActivation(Activation activation, double x) {
  switch (activation) {
    case Activation::relu:
      return std::max(x, 0.0);
    case Activation::gelu:
      return x * std::erfc(-x / std::sqrt(2.0)) / 2;
    case Activation::geluTanh:
      return x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    case Activation::silu:
      return x * exactSigmoid(x);
    default:
      return x;
  }
}

}  // namespace jitquant::kernels
