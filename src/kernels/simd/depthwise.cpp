#include "kernels/depthwise.h"

#include "kernels/simd/depthwise_sliding.h"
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

// `staged` must expect the element `index` next.
JITQUANT_INLINE void writeSums(const ChannelStep& step, const Quads& sums, int64_t index, int count,
                               const PlainWriter<>& plain, StagedWriter& staged) {
  F32 values[4];
  step.scale(sums, values);
  if (plain.epilogue.plain) return plain.writeInBlocks(plain.epilogue.bytes + index, values, count);
  fromBlocks(values);
  staged.push(values);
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
        const Quads sums = sumWindow<kAsymmetric>(starts[p] + channel, args.segmentOffsets, weights, channel,
                                                  count, step.initialSums);
        writeSums(step, sums, start + p * args.outputStride, count, plain, writer);
      }
    }
  }
}

// A value for each channel, repeated to fill a step.
template <class T>
struct Repeated {
  Repeated(const T* source, int channels) : data(source ? values : nullptr) {
    for (int i = 0, c = 0; source && i < kChannels; ++i, c = c + 1 < channels ? c + 1 : 0)
      values[i] = source[c];
  }

  T values[kChannels] = {};
  const T* data;
};

// The taps of neighbouring pixels lie side by side, so several pixels are one with more channels.
template <bool kAsymmetric>
void convolveSideBySide(const ConvArgs args, const DepthwiseWeights weights) {
  const auto channels = static_cast<int>(weights.layout.channels);
  const int span = kChannels / channels * channels;
  const Repeated scales(weights.scales, channels), bias(weights.bias, channels);
  const Repeated sums(weights.sums, channels), zeroPoints(weights.zeroPoints, channels);
  const DepthwiseWeights wide{
      {scales.data, bias.data, sums.data, zeroPoints.data}, weights.weights, weights.layout};
  const Repeated gains(args.epilogue.activated.gains, channels);
  Epilogue epilogue = args.epilogue;
  epilogue.activated.gains = gains.data;
  const ChannelStep step(epilogue, wide, 0, args.inputScale, args.inputZeroPoint);
  const PlainWriter<> plain(epilogue, 0);

  const int64_t origin = args.grid.offset(args.pixelBegin), width = args.grid.sizes[2];
  const int64_t windowsEnd = args.grid.offset(args.pixelEnd - 1) + channels - origin;
  for (int64_t pixel = args.pixelBegin; pixel < args.pixelEnd;) {
    const int64_t line = atMost(width - pixel % width, args.pixelEnd - pixel);
    int64_t window = args.grid.offset(pixel) - origin, index = args.outputStart + pixel * channels;
    // Whole spans, and then the rest of the line.
    for (const int64_t end = index + line * channels; index < end;) {
      const int count = stepCount(end - index, span);
      StagedWriter writer(epilogue, {index, span, count});
      for (; index + count <= end; index += count, window += count) {
        const auto sum = [&](int loaded) __attribute__((always_inline)) {
          return sumWindow<kAsymmetric>(args.input + window, args.segmentOffsets, wide, 0, loaded,
                                        step.initialSums);
        };
        // Whole vectors are faster to load, where they end within the input.
        writeSums(step, window + kChannels <= windowsEnd ? sum(kChannels) : sum(count), index, count, plain,
                  writer);
      }
    }
    pixel += line;
  }
}

}  // namespace

template <>
void slideDepthwise<kIsa>(const SlidingDepthwiseArgs& args, const DepthwiseWeights& weights) {
  const bool isDilated = args.height.dilation > 1 || args.width.dilation > 1;
  (args.size == 3 && !isDilated && args.epilogue.plain ? slideInRegisters : slideInStrips)(args, weights);
}

template <>
void convolveDepthwise<kIsa>(const ConvArgs& args, const DepthwiseWeights& weights) {
  const int64_t channels = weights.layout.channels;
  if (2 * channels <= kChannels && args.grid.steps[2] == channels && args.outputStride == channels &&
      args.columnEnd - args.columnBegin == channels && args.pixelBegin < args.pixelEnd)
    return (weights.zeroPoints ? convolveSideBySide<true> : convolveSideBySide<false>)(args, weights);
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
