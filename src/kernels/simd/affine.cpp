#include "kernels/affine.h"

#include "kernels/simd/elementwise.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

constexpr int kStep = 4 * kLanes;

template <bool kInputBytes, bool kFactorBytes>
bool affineOf(const RealValues input, const RealValues factors, const float* offsets, int64_t count,
              const Epilogue& epilogue, int64_t start) {
  return writeElements(count, epilogue, start, [=](int64_t i, int lanes) {
    return fma(readReals<kInputBytes>(input, i, lanes), readReals<kFactorBytes>(factors, i, lanes),
               offsets ? loadSome(offsets + i, lanes) : F32{});
  });
}

// Each vector has `lanes` channels.
template <bool kBytes, int kVectors>
JITQUANT_INLINE void sumSomeChannels(const RealValues input, int64_t pixels, int64_t channels,
                                     int64_t channel, int lanes, const ChannelSums& output) {
  F32 first[kVectors], sums[kVectors] = {}, squares[kVectors] = {};
  JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) first[v] =
      readReals<kBytes>(input, channel + v * kLanes, lanes);
  for (int64_t pixel = 1; pixel < pixels; ++pixel) {
    JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) {
      const F32 difference =
          readReals<kBytes>(input, pixel * channels + channel + v * kLanes, lanes) - first[v];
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
  const auto kernel = input.bytes ? (factors.bytes ? affineOf<true, true> : affineOf<true, false>)
                                  : (factors.bytes ? affineOf<false, true> : affineOf<false, false>);
  return kernel(input, factors, offsets, count, epilogue, start);
}

template <>
void sumChannels<kIsa>(const RealValues& input, int64_t pixels, int64_t channels, const ChannelSums& output) {
  (input.bytes ? sumChannelsOf<true> : sumChannelsOf<false>)(input, pixels, channels, output);
}

}  // namespace jitquant::kernels
