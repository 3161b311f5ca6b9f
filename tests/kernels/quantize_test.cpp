#include "kernels/quantize.h"

#include <algorithm>
#include <cmath>

#include "kernels/guarded_buffer.h"
#include "kernels/isa_test.h"

namespace jitquant::kernels {
namespace {

int reference(float x, float scale, int zeroPoint, int lowest) {
  return std::clamp(static_cast<int>(std::nearbyint(x * (1 / scale))) + zeroPoint, lowest, lowest + 255);
}

}  // namespace

JITQUANT_ISA_SUITE(Quantize);

TEST_P(Quantize, GoesBothWaysAtEveryLength) {
  std::mt19937 random;
  for (int trial = 4; trial < 4 * 70; ++trial) {
    const int count = trial / 4;
    const bool perElement = trial & 1, isSigned = trial & 2;
    const int lowest = isSigned ? -128 : 0;
    const GuardedBuffer<float> input(count, random, -400, 400, 0.25F), back(count);
    const GuardedBuffer<float> scales(perElement ? count : 1, random, 1, 3, 0.5F);
    const GuardedBuffer<int32_t> zeroPoints(std::ssize(scales), random, lowest, lowest + 255);
    const GuardedBuffer<uint8_t> output(count);
    const Quantization quantization{scales.data(), zeroPoints.data(), perElement, isSigned};
    ASSERT_TRUE(JITQUANT_DISPATCH(isa(), quantize)(input.data(), quantization, output.data(), count));
    JITQUANT_DISPATCH(isa(), dequantize)(output.data(), quantization, back.data(), count);
    for (int i = 0; i < count; ++i) {
      const int own = perElement ? i : 0;
      const int q = reference(input[i], scales[own], zeroPoints[own], lowest);
      ASSERT_EQ(output[i], static_cast<uint8_t>(q));
      ASSERT_EQ(back[i], static_cast<float>(q - zeroPoints[own]) * scales[own]);
    }
  }
}

TEST_P(Quantize, InterleavesPlanesAtEveryLength) {
  std::mt19937 random;
  const float scale = 0.5F;
  const int32_t zeroPoint = 121;
  for (int planes = 1; planes <= kMaxPlanes; ++planes) {
    for (int count = 1; count < 70; ++count) {
      const GuardedBuffer<float> input(planes * count, random, -400, 400, 0.25F);
      const GuardedBuffer<uint8_t> output(planes * count);
      ASSERT_TRUE(JITQUANT_DISPATCH(isa(), quantizePlanes)(input.data(), planes, count, {&scale, &zeroPoint},
                                                           output.data(), count));
      for (int i = 0; i < planes * count; ++i) {
        ASSERT_EQ(output[i], reference(input[i % planes * count + i / planes], scale, zeroPoint, 0));
      }
    }
  }
}

TEST_P(Quantize, NoticesANonFiniteValueAnywhere) {
  constexpr int kCount = 38;
  const float scale = 1;
  const int32_t zeroPoint = 0;
  const GuardedBuffer<uint8_t> output(kCount);
  for (const float value : {NAN, -NAN, INFINITY, -INFINITY, 3.4e38F}) {
    for (int position = 0; position < kCount; ++position) {
      const GuardedBuffer<float> input(kCount);
      input[position] = value;
      const bool finite = std::isfinite(value);
      ASSERT_EQ(JITQUANT_DISPATCH(isa(), allFinite)(input.data(), kCount), finite);
      ASSERT_EQ(JITQUANT_DISPATCH(isa(), quantize)(input.data(), {&scale, &zeroPoint}, output.data(), kCount),
                finite);
      ASSERT_EQ(JITQUANT_DISPATCH(isa(), quantizePlanes)(input.data(), 2, kCount / 2, {&scale, &zeroPoint},
                                                         output.data(), kCount / 2),
                finite);
    }
  }
}

}  // namespace jitquant::kernels
