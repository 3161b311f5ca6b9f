#pragma once

#include <cstdint>
#include <limits>

#include "kernels/activation.h"
#include "kernels/clipping.h"

namespace jitquant::kernels {

// Where a kernel's results go, and what happens on the way: real * inverseScale + zeroPoint, plus
// the residual, clamped to [low, high], and rounded if the output is bytes.
//
// At most one pointer of each pair is set. The residual is laid out like the output.
struct Epilogue {
  uint8_t* bytes = nullptr;
  float* floats = nullptr;
  const uint8_t* residualBytes = nullptr;
  const float* residualFloats = nullptr;
  float inverseScale = 1;
  float zeroPoint = 0;      // less the residual's own, in the output's units
  float residualScale = 0;  // in the output's units
  // In the output's units. For bytes they are whole numbers in [0, 255].
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  // Set for the case that kernels give a faster loop: the output is bytes, there is no residual
  // or activation, and no value can reach 2^31 before it is clamped.
  bool plain = false;

  // An activation comes before all the rest, and needs real values. So inverseScale and zeroPoint are
  // then 1 and 0, and the output's own are here. Only a StagedWriter applies it, and a Writer does not.
  struct Activated {
    Activation function = Activation::none;
    float alpha = 0;               // of elu and leakyRelu
    const float* gains = nullptr;  // optional: a factor per column, after the function
    float inverseScale = 1;
    float zeroPoint = 0;
  } activated = {};

  ClippingSums clipping = {};

  [[gnu::always_inline]] bool activates() const { return activated.function != Activation::none; }
};

}  // namespace jitquant::kernels
