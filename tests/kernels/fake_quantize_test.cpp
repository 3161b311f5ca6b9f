#include "kernels/fake_quantize.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/isa_test.h"

namespace jitquant::kernels {
namespace {

constexpr int kLongest = 70;

// Quarters, so that many are ties, and one infinity.
std::vector<float> samples(int count) {
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i) values[i] = i == 5 ? INFINITY : static_cast<float>(i * 37 % 101 - 40) / 4;
  return values;
}

}  // namespace

JITQUANT_ISA_SUITE(FakeQuantize);

TEST_P(FakeQuantize, WidensRangesByFiniteValues) {
  for (int count = 1; count < kLongest; ++count) {
    const std::vector<float> input = samples(count);
    std::vector<float> lows(count, 1), highs(count, 2);
    float low = INFINITY, high = -INFINITY, least = input[0], greatest = input[0];
    JITQUANT_DISPATCH(isa(), widenRanges)(input.data(), count, true, lows.data(), highs.data());
    JITQUANT_DISPATCH(isa(), widenRanges)(input.data(), count, false, &low, &high);
    for (int i = 0; i < count; ++i) {
      const bool counts = std::isfinite(input[i]);
      ASSERT_EQ(lows[i], counts ? std::min(input[i], 1.F) : 1);
      ASSERT_EQ(highs[i], counts ? std::max(input[i], 2.F) : 2);
      if (counts) least = std::min(least, input[i]), greatest = std::max(greatest, input[i]);
    }
    ASSERT_EQ(low, least);
    ASSERT_EQ(high, greatest);
  }
}

TEST_P(FakeQuantize, RoundsAndMarksWhatItClips) {
  for (int count = 1; count < kLongest; ++count) {
    const std::vector<float> input = samples(count);
    std::vector<float> scales(count), output(count);
    std::vector<int32_t> zeroPoints(count);
    std::vector<uint8_t> inside(count);
    for (int i = 0; i < count; ++i)
      scales[i] = 0.5F * static_cast<float>(1 + i % 3), zeroPoints[i] = 3 - i % 7;
    for (const bool perElement : {false, true}) {
      const Levels levels{scales.data(), zeroPoints.data(), perElement, -8, 7};
      JITQUANT_DISPATCH(isa(), fakeQuantize)(input.data(), levels, output.data(), inside.data(), count);
      for (int i = 0; i < count; ++i) {
        const float scale = scales[perElement ? i : 0],
                    zero = static_cast<float>(zeroPoints[perElement ? i : 0]);
        const float level = std::nearbyint(input[i] * (1 / scale)) + zero;
        ASSERT_EQ(output[i], (std::clamp(level, -8.F, 7.F) - zero) * scale);
        ASSERT_EQ(inside[i], level >= -8 && level <= 7);
      }
    }
  }
}

TEST_P(FakeQuantize, MasksAndRoundsGradients) {
  for (int count = 0; count < kLongest; ++count) {
    const std::vector<float> input = samples(count);
    std::vector<float> output(count);
    std::vector<uint8_t> inside(count);
    for (int i = 0; i < count; ++i) inside[i] = i % 3 != 0;
    const float got =
        JITQUANT_DISPATCH(isa(), maskGradient)(input.data(), inside.data(), output.data(), count);
    JITQUANT_DISPATCH(isa(), roundToMultiples)(output.data(), 0.5F, count);
    float greatest = 0;
    for (int i = 0; i < count; ++i) {
      ASSERT_EQ(output[i], inside[i] ? std::nearbyint(input[i] * 2) / 2 : 0);
      if (inside[i] && std::isfinite(input[i])) greatest = std::max(greatest, std::abs(input[i]));
    }
    ASSERT_EQ(got, greatest);
  }
}

}  // namespace jitquant::kernels
