#include "kernels/add.h"

#include "kernels/simd/epilogue.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

template <>
void add<kIsa>(const uint8_t* input, float inputScale, int32_t inputZeroPoint, const Epilogue& epilogue,
               int64_t begin, int64_t end) {
  constexpr int kStep = 4 * kLanes;
  const Writer writer(epilogue);
  const ColumnScaling scaling{splat(inputScale), splat(epilogue.zeroPoint)};
  const auto scaled = [&](int64_t i, int lanes) {
    return scaling(toFloat(loadBytes(input + i, lanes) - inputZeroPoint));
  };
  int64_t i = begin;
  for (; i + kStep <= end; i += kStep) {
    F32 values[4];
    JITQUANT_UNROLL for (int v = 0; v < 4; ++v) values[v] = scaled(i + v * kLanes, kLanes);
    writer.write(i, values, kStep);
  }
  for (; i < end; i += kLanes) {
    const int lanes = stepCount(end - i, kLanes);
    F32 values[] = {scaled(i, lanes)};
    writer.write(i, values, lanes);
  }
}

}  // namespace jitquant::kernels
