#include "kernels/affine.h"

#include "kernels/simd/float_math.h"
#include "kernels/simd/staged_writer.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

constexpr int kStep = 4 * kLanes;

template <bool kBytes>
JITQUANT_INLINE F32 read(const RealValues& values, int64_t index, int count) {
  if constexpr (kBytes) {
    return toFloat(loadBytes(values.bytes + index, count) - values.zeroPoint) * values.scale;
  } else {
    return loadSome(values.floats + index, count);
  }
}

template <bool kInputBytes, bool kFactorBytes>
bool affineOf(const RealValues input, const RealValues factors, const float* offsets, int64_t count,
              const Epilogue& epilogue, int64_t start) {
  constexpr int kTileSize = 32 * kStep;
  F32 tile[kTileSize / kLanes];
  I32 largest{};  // the bits of a magnitude, in which NaN and infinity lie above all else
  for (int64_t first = 0; first < count; first += kTileSize) {
    const int size = stepCount(count - first, kTileSize);
    forEachVector(size, [&](int64_t i, int lanes) {
      const F32 v =
          fma(read<kInputBytes>(input, first + i, lanes), read<kFactorBytes>(factors, first + i, lanes),
              offsets ? loadSome(offsets + first + i, lanes) : F32{});
      largest = atLeast(largest, I32(magnitude(keepLanes(v, lanes, 0))));
      tile[i / kLanes] = v;
    });
    const int rows = size / kStep, whole = rows * kStep;
    writeStaged(epilogue, {start + first, kStep, kStep}, tile, rows);
    if (whole < size)
      writeStaged(epilogue, {start + first + whole, 0, size - whole}, tile + whole / kLanes, 1);
  }
  return sumOfLanes(largest >= I32(splat(kInfinity))) == 0;
}

// Each vector has `lanes` channels.
template <bool kBytes, int kVectors>
JITQUANT_INLINE void sumSomeChannels(const RealValues input, int64_t pixels, int64_t channels,
                                     int64_t channel, int lanes, const ChannelSums& output) {
  F32 first[kVectors], sums[kVectors] = {}, squares[kVectors] = {};
  JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) first[v] =
      read<kBytes>(input, channel + v * kLanes, lanes);
  for (int64_t pixel = 1; pixel < pixels; ++pixel) {
    JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) {
      const F32 difference = read<kBytes>(input, pixel * channels + channel + v * kLanes, lanes) - first[v];
      sums[v] += difference;
      squares[v] = fma(difference, difference, squares[v]);
    }
  }
  JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) {
    storeSome(output.first + channel + v * kLanes, first[v], lanes);
    storeSome(output.sums + channel + v * kLanes, sums[v], lanes);
    storeSome(output.squares + channel + v * kLanes, squares[v], lanes);
  }
}

template <bool kBytes>
void sumChannelsOf(const RealValues& input, int64_t pixels, int64_t channels, const ChannelSums& output) {
  int64_t channel = 0;
  for (; channel + kStep <= channels; channel += kStep) {
    sumSomeChannels<kBytes, 4>(input, pixels, channels, channel, kLanes, output);
  }
  for (; channel < channels; channel += kLanes) {
    sumSomeChannels<kBytes, 1>(input, pixels, channels, channel, stepCount(channels - channel, kLanes),
                               output);
  }
}

}  // namespace

template <>
bool affine<kIsa>(const RealValues& input, const RealValues& factors, const float* offsets, int64_t count,
                  const Epilogue& epilogue, int64_t start) {
  Epilogue ofReals = epilogue;
  if (!epilogue.activates())
    ofReals.activated = {.inverseScale = epilogue.inverseScale, .zeroPoint = epilogue.zeroPoint};
  const auto kernel = input.bytes ? (factors.bytes ? affineOf<true, true> : affineOf<true, false>)
                                  : (factors.bytes ? affineOf<false, true> : affineOf<false, false>);
  return kernel(input, factors, offsets, count, ofReals, start);
}

template <>
void sumChannels<kIsa>(const RealValues& input, int64_t pixels, int64_t channels, const ChannelSums& output) {
  (input.bytes ? sumChannelsOf<true> : sumChannelsOf<false>)(input, pixels, channels, output);
}

}  // namespace jitquant::kernels
