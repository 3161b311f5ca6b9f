#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <utility>
#include <vector>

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
  activatedFloats,
  watchedPlain,
  watchedBytes
};
inline constexpr std::array kAllOutputs{
    Output::plain,           Output::bytes,           Output::floats,      Output::bytesPlusBytes,
    Output::bytesPlusFloats, Output::floatsPlusBytes, Output::watchedBytes};
// Those of a layer, which may also activate.
inline constexpr std::array kLayerOutputs{
    Output::plain,           Output::bytes,           Output::floats,         Output::bytesPlusBytes,
    Output::bytesPlusFloats, Output::floatsPlusBytes, Output::activatedBytes, Output::activatedFloats,
    Output::watchedPlain,    Output::watchedBytes};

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
    plain = output == Output::plain || output == Output::watchedPlain;
    inverseScale = 1.7F;
    zeroPoint = 101;
    residualScale = 0.3F;
    low = 9;
    high = 240;
    if (output == Output::activatedBytes || output == Output::activatedFloats) {
      activated = {Activation::leakyRelu, 0.25F, output == Output::activatedBytes ? gains_.data() : nullptr,
                   std::exchange(inverseScale, 1.F), std::exchange(zeroPoint, 0.F)};
    }
    if (output == Output::watchedPlain || output == Output::watchedBytes) watch(columns);
  }

  // By now `holds` has seen every element that was written.
  ~EpilogueTester() {
    std::array<int64_t, kSamples> expected{};
    for (const auto& [index, cost] : clipped_) expected.at(index / clipping.stride % kSamples) += cost;
    EXPECT_EQ(sums_, expected);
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
    if (clipping.sums && (!plain || index % gains_.size() % 3 != 0)) {
      const float kept = std::clamp(value, clipping.low, clipping.high);
      const int64_t steps = std::lrint(std::max({kept - 255, -kept, 0.F}) / 2);
      clipped_[index] = 4 * steps * steps;
    }
    value = std::clamp(value, low, high);
    return compare(index, bytes ? std::nearbyint(value) : value);
  }

  testing::AssertionResult isUntouched(int64_t index) const { return compare(index, 0); }

 private:
  static constexpr int kSamples = 3;

  // A plain epilogue leaves every third column unwatched.
  void watch(int64_t columns) {
    low = 0;
    high = 255;
    clipping = {.sums = sums_.data(),
                .stride = 37,
                .samples = kSamples,
                .low = -300,
                .high = 700,
                .watchesLow = true,
                .watchesHigh = true};
    for (int64_t c = 0; c < columns + 64; ++c) {
      firsts_.push_back(c % columns % 3 != 0 ? 1 : 0);
      spans_.push_back(c % columns % 3 != 0 ? 253 : 255);
    }
    clipping.firsts = firsts_.data();
    clipping.spans = spans_.data();
  }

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
  std::vector<uint8_t> firsts_, spans_;
  std::array<int64_t, kSamples> sums_{};
  mutable std::map<int64_t, int64_t> clipped_;
};

}  // namespace jitquant::kernels
