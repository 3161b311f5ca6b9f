#include "kernels/depthwise.h"

#include "kernels/simd/depthwise_step.h"
#include "kernels/simd/staged_writer.h"
#include "kernels/simd/window_walker.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

// The sums of one window. Taps past the last add nothing.
template <bool kAsymmetric>
JITQUANT_INLINE Quads sumWindow(const uint8_t* window, const int64_t* offsets,
                                const DepthwiseWeights& weights, int64_t channel, int count, Quads sums) {
  const int64_t taps = weights.layout.taps;
  const int8_t* plane = weights.weights + channel;
  keepInRegister(window);
  Quads inputSums{};
  const auto addGroup = [&](int64_t tap, int used) __attribute__((always_inline)) {
    const auto loadTap = [&](int i) {
      return i < used ? loadPartial(window + offsets[tap + i], count) : uint8_t{kDotOffset} - U8{};
    };
    const Quads quads = interleave(loadTap(0), loadTap(1), loadTap(2), loadTap(3));
    accumulate(sums, quads, nextGroup(plane, weights.layout.planeBytes()));
    const I32 ones = splat(0x01010101);
    if constexpr (kAsymmetric) accumulate(inputSums, quads, {{ones, ones, ones, ones}});
  };
  int64_t tap = 0;
  for (; tap + 4 <= taps; tap += 4) addGroup(tap, 4);
  if (tap < taps) addGroup(tap, static_cast<int>(taps - tap));
  if constexpr (kAsymmetric) {
    const Quads zeroPoints = loadInBlocks(weights.zeroPoints + channel, 1);
    JITQUANT_UNROLL for (int i = 0; i < 4; ++i) sums.v[i] -= zeroPoints.v[i] * inputSums.v[i];
  }
  return sums;
}

template <bool kAsymmetric>
void convolveWindows(const ConvArgs args, const DepthwiseWeights weights) {
  constexpr int kBlockPixels = 64;
  const uint8_t* starts[kBlockPixels];
  WindowWalker walker(args);
  for (int64_t first = args.pixelBegin; first < args.pixelEnd; first += kBlockPixels) {
    const int pixels = stepCount(args.pixelEnd - first, kBlockPixels);
    walker.next(starts, pixels);
    for (int64_t channel = args.columnBegin; channel < args.columnEnd; channel += kChannels) {
      const int count = stepCount(args.columnEnd - channel, kChannels);
      const ChannelStep step(args.epilogue, weights, channel, args.inputScale, args.inputZeroPoint);
      const int64_t start = args.outputStart + first * args.outputStride + channel;
      StagedWriter writer(args.epilogue, {start, args.outputStride, count, channel});
      const PlainWriter<> plain(args.epilogue, channel);
      for (int p = 0; p < pixels; ++p) {
        F32 values[4];
        step.scale(sumWindow<kAsymmetric>(starts[p] + channel, args.segmentOffsets, weights, channel, count,
                                          step.initialSums),
                   values);
        const int64_t index = start + p * args.outputStride;
        if (args.epilogue.plain) {
          plain.writeInBlocks(args.epilogue.bytes + index, values, count);
        } else {
          fromBlocks(values);
          writer.push(values);
        }
      }
    }
  }
}

}  // namespace

template <>
void convolveDepthwise<kIsa>(const ConvArgs& args, const DepthwiseWeights& weights) {
  (weights.zeroPoints ? convolveWindows<true> : convolveWindows<false>)(args, weights);
}

template <>
void repeatBytes<kIsa>(const uint8_t* input, int times, uint8_t* output, int64_t count) {
  Bytes16 orders[kMaxRepeats];
  auto* order = reinterpret_cast<uint8_t*>(orders);
  for (uint8_t source = 0; source < 16; ++source) {
    for (int t = 0; t < times; ++t) *order++ = source;
  }
  int64_t i = 0;
  for (; i + 16 <= count; i += 16) {
    const auto bytes = load<Bytes16>(input + i);
    for (int t = 0; t < times; ++t) store(output + i * times + int64_t{t} * 16, pickBytes(bytes, orders[t]));
  }
  for (; i < count; ++i) std::memset(output + i * times, input[i], times);
}

}  // namespace jitquant::kernels
