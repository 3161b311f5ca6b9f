#include "kernels/depthwise.h"
#include "kernels/simd/depthwise_step.h"
#include "kernels/simd/prefetch.h"
#include "kernels/simd/staged_writer.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

// The input rows of a window at one step of channels. A row of padding is one vector with a stride of zero.
template <int kSize>
struct WindowRows {
  JITQUANT_INLINE U8 at(int row, int64_t x, int count) const {
    return loadPartial(rows[row] + x * strides[row], count);
  }

  const uint8_t* rows[kSize];
  int64_t strides[kSize];
};

// Half a vector of a, then the same half of b.
template <int kHalf, class Vector>
JITQUANT_INLINE Vector joinHalves(Vector a, Vector b) {
  return Vector(
      zipHalf<kLanes / 2, kLanes, kHalf>(I32(a), I32(b), std::make_integer_sequence<int, kLanes>()));
}

template <class Vector>
JITQUANT_INLINE void repeatLowHalves(Vector (&vectors)[4]) {
  JITQUANT_UNROLL for (Vector& v : vectors) v = joinHalves<0>(v, v);
}

// The windows of two output rows, each in half a vector.
template <int kSize>
struct PairedRows {
  JITQUANT_INLINE U8 at(int row, int64_t x, int count) const {
    return joinHalves<0>(upper.at(row, x, count), lower.at(row, x, count));
  }

  WindowRows<kSize> upper, lower;
};

// Calls write(values in blocks) for each output of a row.
template <int kStride, int kSize, int kGroups, class Rows, class Write>
JITQUANT_INLINE void slideAlongRow(const Rows input, const SlidingDepthwiseArgs::Axis width, U8 padding,
                                   const Quads (&weights)[kSize][kGroups], const ChannelStep& step, int count,
                                   Write write) {
  // The sums of the current window and of those after it that overlap it.
  constexpr int kOpen = divideUp(kSize, kStride);
  Quads sums[kOpen];
  JITQUANT_UNROLL for (Quads& window : sums) window = step.initialSums;
  int64_t x = -width.padding;
  const auto addColumn = [&](int place) __attribute__((always_inline)) {
    U8 taps[kSize];
    JITQUANT_UNROLL for (U8& tap : taps) tap = padding;
    if (static_cast<uint64_t>(x) < static_cast<uint64_t>(width.input)) [[likely]] {
      JITQUANT_UNROLL for (int i = 0; i < kSize; ++i) taps[i] = input.at(i, x, count);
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
  for (int64_t i = 0; i < width.output; ++i) {
    JITQUANT_UNROLL for (int place = kSize - kStride; place < kSize; ++place) addColumn(place);
    F32 values[4];
    step.scale(sums[0], values);
    write(values);
    JITQUANT_UNROLL for (int window = 1; window < kOpen; ++window) {
      sums[window - 1] = sums[window];
#ifdef __clang__
      asm("");  // or the loop becomes a call to memmove, and the sums stay in memory
#endif
    }
    sums[kOpen - 1] = step.initialSums;
  }
}

template <int kSize, int kStride, bool kWatches>
void slideAlongRows(const SlidingDepthwiseArgs args, const DepthwiseWeights& weights) {
  // Rows are taken in bands that stay in cache from one step of channels to the next.
  constexpr int64_t kBandBytes = 32 << 10;
  const int64_t channels = weights.layout.channels;
  const int64_t rowBytes = args.width.input * channels;
  const int64_t bandRows = roundUp(
      atLeast<int64_t>(divideUp(kBandBytes, rowBytes * args.height.stride), kSize > 3 ? kSize + 2 : 1), 2);
  const int64_t outputRowBytes = args.width.output * channels;
  const U8 padding = static_cast<uint8_t>(args.inputZeroPoint) - U8{};
  uint8_t paddingRow[kChannels];
  store(paddingRow, padding);

  for (int64_t band = args.rowBegin; band < args.rowEnd;) {
    const uint8_t* image = args.input + band / args.height.output * args.height.input * rowBytes;
    const int64_t firstY = band % args.height.output;
    const int64_t rows = atMost(atMost(bandRows, args.rowEnd - band), args.height.output - firstY);
    // Each output fetches its share of the next band's input.
    int64_t upcoming =
        ((firstY + rows) * args.height.stride + kSize - kStride - args.height.padding) * rowBytes;
    for (int64_t channel = 0; channel < channels; channel += kChannels) {
      const int count = stepCount(channels - channel, kChannels);
      ChannelStep step(args.epilogue, weights, channel, args.inputScale, args.inputZeroPoint);
      const int8_t* plane = weights.weights + channel;
      Quads columns[kSize][divideUp(kSize, 4)];
      JITQUANT_UNROLL for (auto& column : columns) {
        JITQUANT_UNROLL for (Quads& group : column) group = nextGroup(plane, weights.layout.planeBytes());
      }
      const auto windowRows = [&](int64_t row) __attribute__((always_inline)) {
        WindowRows<kSize> input;
        JITQUANT_UNROLL for (int i = 0; i < kSize; ++i) {
          const int64_t y = (firstY + row) * args.height.stride - args.height.padding + i;
          const bool inside = y >= 0 && y < args.height.input;
          input.rows[i] = inside ? image + y * rowBytes + channel : paddingRow;
          input.strides[i] = inside ? channels : 0;
        }
        return input;
      };
      const auto slide = [&](const auto& input, int outputRows, int used, auto write)
                             __attribute__((always_inline)) {
                               constexpr int64_t kShare = kStride * kStride;
                               slideAlongRow<kStride>(input, args.width, padding, columns, step, used,
                                                      [&](F32(&values)[4]) __attribute__((always_inline)) {
                                                        prefetchBytes(image, upcoming, kShare * kChannels);
                                                        upcoming += kShare * outputRows * used;
                                                        write(values);
                                                      });
                             };
      const int64_t start = band * outputRowBytes + channel;
      if (!kWatches && !args.epilogue.plain) {
        StagedWriter staged(args.epilogue, {start, channels, count, channel});
        for (int64_t row = 0; row < rows; ++row) {
          slide(windowRows(row), 1, count, [&](F32(&values)[4]) __attribute__((always_inline)) {
            fromBlocks(values);
            staged.push(values);
          });
        }
        continue;
      }
      PlainWriter<kWatches> plain(args.epilogue, channel);
      uint8_t* output = args.epilogue.bytes + start;
      int64_t row = 0;
      // Halves must hold whole blocks.
      if (kSize == 3 && kChannels >= 32 && count <= kChannels / 2) {
        repeatLowHalves(step.initialSums.v);
        repeatLowHalves(step.multipliers);
        repeatLowHalves(step.offsets);
        plain.firsts = joinHalves<0>(plain.firsts, plain.firsts);
        plain.spans = joinHalves<0>(plain.spans, plain.spans);
        JITQUANT_UNROLL for (auto& column : columns) repeatLowHalves(column[0].v);
        for (; row + 2 <= rows; row += 2, output += outputRowBytes) {
          slide(PairedRows<kSize>{windowRows(row), windowRows(row + 1)}, 2, count,
                [&](F32(&values)[4]) __attribute__((always_inline)) {
                  const U8 bytes = plain.inBlocks(values);
                  storePartial(output, bytes, count);
                  storePartial(output + outputRowBytes, joinHalves<1>(bytes, bytes), count);
                  if (plain.mayBeClipped(bytes)) [[unlikely]] {
                    plain.note(output, count, 0, true, bytes, values);
                    plain.note(output + outputRowBytes, count, kChannels / 2, true, bytes, values);
                  }
                  output += channels;
                });
        }
      }
      const auto slideRest = [&](int used) __attribute__((always_inline)) {
        for (; row < rows; ++row) {
          slide(windowRows(row), 1, used, [&](F32(&values)[4]) __attribute__((always_inline)) {
            plain.writeInBlocks(output, values, used);
            output += channels;
          });
        }
      };
      kSize == 3 && count == kChannels ? slideRest(kChannels) : slideRest(count);
    }
    band += rows;
  }
}

// A larger window's open sums need more registers than other sets have.
constexpr int kLargestWindow = kRegisters >= 32 ? 7 : 3;

template <int kSize>
void slideUpTo(const SlidingDepthwiseArgs& args, const DepthwiseWeights& weights) {
  if constexpr (kSize > 3) {
    if (args.size < kSize) return slideUpTo<kSize - 2>(args, weights);
  }
  // An epilogue that is not plain does its own watching.
  if (args.epilogue.plain && args.epilogue.clipping.watches())
    return (args.width.stride == 1 ? slideAlongRows<kSize, 1, true>
                                   : slideAlongRows<kSize, 2, true>)(args, weights);
  (args.width.stride == 1 ? slideAlongRows<kSize, 1, false> : slideAlongRows<kSize, 2, false>)(args, weights);
}

}  // namespace

template <>
int largestSlidingWindow<kIsa>() {
  return kLargestWindow;
}

template <>
void slideDepthwise<kIsa>(const SlidingDepthwiseArgs& args, const DepthwiseWeights& weights) {
  slideUpTo<kLargestWindow>(args, weights);
}

}  // namespace jitquant::kernels
