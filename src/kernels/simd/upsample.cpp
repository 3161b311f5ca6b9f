#include "kernels/upsample.h"

#include "kernels/simd/epilogue.h"
#include "kernels/simd/float_math.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

JITQUANT_INLINE F32 between(F32 from, F32 to, float weight) { return fma(to - from, splat(weight), from); }

}  // namespace

template <>
void interpolateRow<kIsa>(const BilinearRow& arguments, const Epilogue& epilogue, int64_t start) {
  const BilinearRow row = arguments;  // a copy cannot be changed by the stores
  const int64_t length = row.inputWidth * row.channels;
  const ColumnScaling scaling{splat(row.inputScale), splat(epilogue.zeroPoint)};
  forEachVector(length, [&](int64_t i, int lanes) {
    const auto level = [&](int64_t y) {
      return toFloat(loadBytes(row.image + y * length + i, lanes) - row.inputZeroPoint);
    };
    storeSome(row.scratch + i, between(level(row.vertical.from), level(row.vertical.to), row.vertical.weight),
              lanes);
  });

  constexpr int kStep = 4 * kLanes;
  const Writer writer(epilogue);
  for (int64_t x = 0; x < row.outputWidth; ++x, start += row.channels) {
    const Blend blend = row.horizontal[x];
    const auto value = [&](int64_t channel, int lanes) __attribute__((always_inline)) {
      return scaling(between(loadSome(row.scratch + blend.from * row.channels + channel, lanes),
                             loadSome(row.scratch + blend.to * row.channels + channel, lanes), blend.weight));
    };
    int64_t channel = 0;
    for (; channel + kStep <= row.channels; channel += kStep) {
      F32 values[4];
      JITQUANT_UNROLL for (int64_t v = 0; v < 4; ++v) values[v] = value(channel + v * kLanes, kLanes);
      writer.write(start + channel, values, kStep);
    }
    for (; channel < row.channels; channel += kLanes) {
      const int lanes = stepCount(row.channels - channel, kLanes);
      F32 values[] = {value(channel, lanes)};
      writer.write(start + channel, values, lanes);
    }
  }
}

}  // namespace jitquant::kernels
