#include "kernels/depthwise.h"

#include "kernels/simd/epilogue.h"
#include "kernels/simd/staged_writer.h"
#include "kernels/simd/window_walker.h"
#include "kernels/vec/zip.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

constexpr int kChannels = sizeof(U8);  // per step

// Four vectors that cover kChannels. "In blocks" is the order of the weights' planes.
struct Quads {
  I32 v[4];
};

JITQUANT_INLINE Quads interleave(U8 a, U8 b, U8 c, U8 d) {
  U8 taps[] = {a, b, c, d};
  zip<1, 16, 2>(taps);
  return {{I32(taps[0]), I32(taps[1]), I32(taps[2]), I32(taps[3])}};
}

template <class Vector>
JITQUANT_INLINE void fromBlocks(Vector (&vectors)[4]) {
  zip<4, kLanes, 2>(vectors);
}

// Completes the cycle of shuffles that fromBlocks starts.
template <class Vector>
JITQUANT_INLINE void toBlocks(Vector (&vectors)[4]) {
  zip<4, kLanes, __builtin_ctz(kLanes / 4)>(vectors);
}

// Reads the next group of taps.
JITQUANT_INLINE Quads nextGroup(const int8_t*& plane, int64_t planeBytes) {
  Quads quads;
  JITQUANT_UNROLL for (int i = 0; i < 4; ++i) {
    quads.v[i] = load<I32>(plane);
    plane += planeBytes;
    keepInRegister(plane);
  }
  return quads;
}

JITQUANT_INLINE void accumulate(Quads& sums, const Quads& taps, const Quads& weights) {
  JITQUANT_UNROLL for (int i = 0; i < 4; ++i) sums.v[i] = dot4(sums.v[i], taps.v[i], weights.v[i]);
}

JITQUANT_INLINE Quads loadInBlocks(const int32_t* values, int32_t factor) {
  Quads quads;
  JITQUANT_UNROLL for (int i = 0; i < 4; ++i) quads.v[i] = load<I32>(values + i * kLanes) * factor;
  toBlocks(quads.v);
  return quads;
}

// The constants of kChannels channels, in blocks.
struct ChannelStep {
  JITQUANT_INLINE ChannelStep(const Epilogue& epilogue, const DepthwiseWeights& weights, int64_t channel,
                              float inputScale, int32_t inputZeroPoint)
      : initialSums(loadInBlocks(weights.sums + channel, -inputZeroPoint)) {
    JITQUANT_UNROLL for (int i = 0; i < 4; ++i) {
      const ColumnScaling scaling = ColumnScaling::of(weights, channel + i * kLanes, inputScale, epilogue);
      multipliers[i] = scaling.multiplier;
      offsets[i] = scaling.offset;
    }
    toBlocks(multipliers);
    toBlocks(offsets);
  }

  JITQUANT_INLINE void scale(const Quads& sums, F32 (&values)[4]) const {
    JITQUANT_UNROLL for (int i = 0; i < 4; ++i) values[i] =
        fma(toFloat(sums.v[i]), multipliers[i], offsets[i]);
  }

  Quads initialSums;
  F32 multipliers[4];
  F32 offsets[4];
};

// The sums of one window. Taps past the last are zero.
template <bool kAsymmetric>
JITQUANT_INLINE Quads sumWindow(const uint8_t* window, const int64_t* offsets,
                                const DepthwiseWeights& weights, int64_t channel, int count, Quads sums) {
  const int64_t taps = weights.layout.taps;
  const int8_t* plane = weights.weights + channel;
  keepInRegister(window);
  Quads inputSums{};
  const auto addGroup = [&](int64_t tap, int used) __attribute__((always_inline)) {
    const auto loadTap = [&](int i) {
      return i < used ? loadPartial(window + offsets[tap + i], count) : U8{};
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
      for (int p = 0; p < pixels; ++p) {
        F32 values[4];
        step.scale(sumWindow<kAsymmetric>(starts[p] + channel, args.segmentOffsets, weights, channel, count,
                                          step.initialSums),
                   values);
        const int64_t index = start + p * args.outputStride;
        if (args.epilogue.plain) {
          storePartial(args.epilogue.bytes + index, PlainRounder(args.epilogue).inBlocks(values), count);
        } else {
          fromBlocks(values);
          writer.push(values);
        }
      }
    }
  }
}

// The input rows of a window at one step of channels. A row of padding is one vector with a stride of zero.
template <int kSize>
struct WindowRows {
  const uint8_t* rows[kSize];
  int64_t strides[kSize];
};

// A plain epilogue writes to `output`, and any other to `staged`.
template <int kStride, bool kWhole, bool kPlain = true, int kSize, int kGroups>
JITQUANT_INLINE void slideAlongRow(const WindowRows<kSize> input, const SlidingDepthwiseArgs::Axis width,
                                   U8 padding, const Quads (&weights)[kSize][kGroups],
                                   const ChannelStep& step, const PlainRounder& round, uint8_t* output,
                                   int64_t outputStride, int partialCount, StagedWriter* staged = nullptr) {
  const int count = kWhole ? kChannels : partialCount;
  // The sums of the current window and of those after it that overlap it.
  constexpr int kOpen = divideUp(kSize, kStride);
  Quads sums[kOpen];
  JITQUANT_UNROLL for (Quads& window : sums) window = step.initialSums;
  int64_t x = -width.padding;
  const auto addColumn = [&](int place) __attribute__((always_inline)) {
    U8 taps[kSize];
    JITQUANT_UNROLL for (U8& tap : taps) tap = padding;
    if (static_cast<uint64_t>(x) < static_cast<uint64_t>(width.input)) [[likely]] {
      JITQUANT_UNROLL for (int i = 0; i < kSize; ++i) taps[i] =
          loadPartial(input.rows[i] + x * input.strides[i], count);
    }
    ++x;
    JITQUANT_UNROLL for (int group = 0; group < kGroups; ++group) {
      // A tap past the last has no weight, so any will do.
      const auto tap = [&](int i)
                           __attribute__((always_inline)) { return taps[atMost(4 * group + i, kSize - 1)]; };
      const Quads quads = interleave(tap(0), tap(1), tap(2), tap(3));
      JITQUANT_UNROLL for (int window = 0; window < kOpen; ++window) {
        if (place >= window * kStride)
          accumulate(sums[window], quads, weights[place - window * kStride][group]);
      }
    }
  };
  JITQUANT_UNROLL for (int place = 0; place < kSize - kStride; ++place) addColumn(place);
  for (int64_t i = 0; i < width.output; ++i, output += outputStride) {
    JITQUANT_UNROLL for (int place = kSize - kStride; place < kSize; ++place) addColumn(place);
    F32 values[4];
    step.scale(sums[0], values);
    if constexpr (kPlain) {
      storePartial(output, round.inBlocks(values), count);
    } else {
      fromBlocks(values);
      staged->push(values);
    }
    JITQUANT_UNROLL for (int window = 1; window < kOpen; ++window) sums[window - 1] = sums[window];
    sums[kOpen - 1] = step.initialSums;
  }
}

template <int kSize, int kStride>
void slideAlongRows(const SlidingDepthwiseArgs args, const DepthwiseWeights& weights) {
  // Rows are taken in bands that stay in cache from one step of channels to the next.
  constexpr int64_t kBandBytes = 32 << 10;
  const PlainRounder round(args.epilogue.plain ? args.epilogue : Epilogue{.low = 0, .high = 0});
  const int64_t channels = weights.layout.channels;
  const int64_t rowBytes = args.width.input * channels;
  const int64_t bandRows =
      atLeast<int64_t>(divideUp(kBandBytes, rowBytes * args.height.stride), kSize > 3 ? kSize + 2 : 1);
  const U8 padding = static_cast<uint8_t>(args.inputZeroPoint) - U8{};
  uint8_t paddingRow[kChannels];
  store(paddingRow, padding);

  for (int64_t band = args.rowBegin; band < args.rowEnd;) {
    const uint8_t* image = args.input + band / args.height.output * args.height.input * rowBytes;
    const int64_t firstY = band % args.height.output;
    const int64_t rows = atMost(atMost(bandRows, args.rowEnd - band), args.height.output - firstY);
    for (int64_t channel = 0; channel < channels; channel += kChannels) {
      const int count = stepCount(channels - channel, kChannels);
      const ChannelStep step(args.epilogue, weights, channel, args.inputScale, args.inputZeroPoint);
      const int8_t* plane = weights.weights + channel;
      Quads columns[kSize][divideUp(kSize, 4)];
      JITQUANT_UNROLL for (auto& column : columns) {
        JITQUANT_UNROLL for (Quads& group : column) group = nextGroup(plane, weights.layout.planeBytes());
      }
      StagedWriter staged(args.epilogue,
                          {band * args.width.output * channels + channel, channels, count, channel});
      for (int64_t row = 0; row < rows; ++row) {
        WindowRows<kSize> input;
        JITQUANT_UNROLL for (int i = 0; i < kSize; ++i) {
          const int64_t y = (firstY + row) * args.height.stride - args.height.padding + i;
          const bool inside = y >= 0 && y < args.height.input;
          input.rows[i] = inside ? image + y * rowBytes + channel : paddingRow;
          input.strides[i] = inside ? channels : 0;
        }
        if (!args.epilogue.plain) {
          slideAlongRow<kStride, false, false>(input, args.width, padding, columns, step, round, nullptr, 0,
                                               count, &staged);
          continue;
        }
        uint8_t* output = args.epilogue.bytes + (band + row) * args.width.output * channels + channel;
        if (kSize == 3 && count == kChannels) {
          slideAlongRow<kStride, true>(input, args.width, padding, columns, step, round, output, channels,
                                       count);
        } else {
          slideAlongRow<kStride, false>(input, args.width, padding, columns, step, round, output, channels,
                                        count);
        }
      }
    }
    band += rows;
  }
}

}  // namespace

template <>
void convolveDepthwise<kIsa>(const ConvArgs& args, const DepthwiseWeights& weights) {
  (weights.zeroPoints ? convolveWindows<true> : convolveWindows<false>)(args, weights);
}

template <>
void slideDepthwise<kIsa>(const SlidingDepthwiseArgs& args, const DepthwiseWeights& weights) {
  if (args.size == 3)
    return (args.width.stride == 1 ? slideAlongRows<3, 1> : slideAlongRows<3, 2>)(args, weights);
  (args.width.stride == 1 ? slideAlongRows<5, 1> : slideAlongRows<5, 2>)(args, weights);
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
