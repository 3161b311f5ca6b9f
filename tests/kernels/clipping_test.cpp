#include "kernels/clipping.h"

#include <algorithm>
#include <cmath>

#include "kernels/guarded_buffer.h"
#include "kernels/isa_test.h"

namespace jitquant::kernels {

JITQUANT_ISA_SUITE(Clipping);

TEST_P(Clipping, SumsTheSquaredExcessOfEachSample) {
  std::mt19937 random;
  for (int count = 1; count < 200; ++count) {
    const GuardedBuffer<float> input(count, random, -150, 150, 2.F);
    std::array<int64_t, 4> sums{}, expected{};
    for (int i = 0; i < count; ++i) {
      const auto excess = std::lrint(std::max({input[i] + 101 - 255, 0.F}) / 2) * 2;
      expected.at((5 + i) / 30 % 4) += excess * excess;
    }
    const ClippingSums clipping{.sums = sums.data(), .stride = 30, .samples = 4, .watchesHigh = true};
    JITQUANT_DISPATCH(isa(), sumClipping)(input.data(), count, 1, 101, clipping, 5);
    ASSERT_EQ(sums, expected) << count;
  }
}

TEST_P(Clipping, IsSevereBeyondTwoRanges) {
  for (const float value : {800.F, -600.F, 1e38F}) {
    int64_t sum = 0;
    JITQUANT_DISPATCH(isa(), sumClipping)(&value, 1, 1, 0,
                                          {.sums = &sum, .watchesLow = true, .watchesHigh = true}, 0);
    EXPECT_EQ(sum, kSevereClipping) << value;
  }
}

TEST_P(Clipping, FindsExtremesAtEveryLength) {
  std::mt19937 random;
  for (int count = 1; count < 200; ++count) {
    const GuardedBuffer<float> input(count, random, count % 2 == 0 ? -9 : 3, 9, 0.5F);
    const float *first = input.data(), *end = first + count;
    const Extremes found = JITQUANT_DISPATCH(isa(), findExtremes)(first, count);
    ASSERT_EQ(std::tuple(found.low, found.high, found.nonzeros, found.isFinite),
              std::tuple(*std::min_element(first, end), *std::max_element(first, end),
                         count - std::count(first, end, 0.F), true));
    input.data()[count / 2] = count % 2 == 0 ? NAN : -INFINITY;
    ASSERT_FALSE(JITQUANT_DISPATCH(isa(), findExtremes)(first, count).isFinite);
  }
}

TEST_P(Clipping, MeasuresBytesAtEveryLength) {
  std::mt19937 random;
  for (int count = 1; count < 200; ++count) {
    const GuardedBuffer<uint8_t> a(count, random, 10, 240), b(count, random, 0, 255);
    int64_t fromOthers = 0, fromCentre = 0;
    for (int i = 0; i < count; ++i) {
      fromOthers += std::abs(a[i] - b[i]);
      fromCentre += std::abs(a[i] - 77);
    }
    ASSERT_EQ(JITQUANT_DISPATCH(isa(), sumDistances)(a.data(), b.data(), 0, count), fromOthers);
    ASSERT_EQ(JITQUANT_DISPATCH(isa(), sumDistances)(a.data(), nullptr, 77, count), fromCentre);
    ASSERT_FALSE(JITQUANT_DISPATCH(isa(), leavesInterval)(a.data(), count, 10, 240));
    a.data()[count * 2 / 3] = count % 2 == 0 ? 9 : 241;
    ASSERT_TRUE(JITQUANT_DISPATCH(isa(), leavesInterval)(a.data(), count, 10, 240));
  }
}

}  // namespace jitquant::kernels
