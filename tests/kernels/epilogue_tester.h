#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "kernels/epilogue.h"
#include "kernels/guarded_buffer.h"

namespace jitquant::kernels {

enum class Output : uint8_t {
  plain,
  bytes,
  floats,
  bytesPlusBytes,
  bytesPlusFloats,
  floatsPlusBytes,
  activatedBytes,
  activatedFloats
};
inline constexpr std::array kAllOutputs{Output::plain,           Output::bytes,
                                        Output::floats,          Output::bytesPlusBytes,
                                        Output::bytesPlusFloats, Output::floatsPlusBytes};
// Those of a layer, which may also activate.
inline constexpr std::array kLayerOutputs{
    Output::plain,           Output::bytes,           Output::floats,         Output::bytesPlusBytes,
    Output::bytesPlusFloats, Output::floatsPlusBytes, Output::activatedBytes, Output::activatedFloats};

// An Epilogue over guarded buffers, and its scalar definition. Kernels must match it to the bit.
class EpilogueTester : public Epilogue {
 public:
  EpilogueTester(Output output, int64_t count, std::mt19937& random, int64_t columns = 1)
      : bytes_(count),
        floats_(count),
        residualBytes_(count, random, 0, 255),
        residualFloats_(count, random, -99, 99, 1.1F),
        gains_(columns, random, 50, 150, 0.01F) {
    if (output == Output::floats || output == Output::floatsPlusBytes || output == Output::activatedFloats) {
      floats = floats_.data();
    } else {
      bytes = bytes_.data();
    }
    if (output == Output::bytesPlusBytes || output == Output::floatsPlusBytes)
      residualBytes = residualBytes_.data();
    if (output == Output::bytesPlusFloats || output == Output::activatedFloats)
      residualFloats = residualFloats_.data();
    plain = output == Output::plain;
    inverseScale = 1.7F;
    zeroPoint = 101;
    residualScale = 0.3F;
    low = 9;
    high = 240;
    if (output == Output::activatedBytes || output == Output::activatedFloats) {
      activated = {Activation::leakyRelu, 0.25F, output == Output::activatedBytes ? gains_.data() : nullptr,
                   std::exchange(inverseScale, 1.F), std::exchange(zeroPoint, 0.F)};
    }
  }

  // `value` is in the epilogue's units, without the activation and the residual.
  testing::AssertionResult holds(int64_t index, float value) const {
    if (activates()) {
      const float gain = activated.gains ? gains_[index % gains_.size()] : 1;
      value = std::fma(value > 0 ? value : value * activated.alpha, activated.inverseScale * gain,
                       activated.zeroPoint);
    }
    if (residualBytes) value = std::fma(static_cast<float>(residualBytes[index]), residualScale, value);
    if (residualFloats) value = std::fma(residualFloats[index], residualScale, value);
    value = std::clamp(value, low, high);
    return compare(index, bytes ? std::nearbyint(value) : value);
  }

  testing::AssertionResult isUntouched(int64_t index) const { return compare(index, 0); }

 private:
  testing::AssertionResult compare(int64_t index, float expected) const {
    const float actual = bytes ? static_cast<float>(bytes[index]) : floats[index];
    if (actual == expected) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "element " << index << " is " << actual << ", not " << expected;
  }

  GuardedBuffer<uint8_t> bytes_;
  GuardedBuffer<float> floats_;
  GuardedBuffer<uint8_t> residualBytes_;
  GuardedBuffer<float> residualFloats_;
  GuardedBuffer<float> gains_;
};

}  // namespace jitquant::kernels
