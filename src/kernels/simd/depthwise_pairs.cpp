// 3x3 windows on a set that multiplies pairs of 16-bit values. Nine taps take five such multiplies: the upper
// two rows are paired column by column, and the third row's columns are paired with one another. Each turn
// makes two pixels of half a vector of channels, so that both share the loads of the weights.
#include "kernels/simd/depthwise_sliding.h"

#ifdef JITQUANT_PAIRED_DOT

namespace jitquant::kernels::JITQUANT_SET {
namespace {

constexpr int kPairChannels = kChannels / 2;
static_assert(kPairChannels == 16, "the shuffles are written for one block of channels");

// kPairChannels lanes, in the order in which interleaving leaves them.
template <class Vector>
struct Halves {
  JITQUANT_INLINE static Halves of(Vector first, Vector second) {
    return {{joinHalves<0>(first, second), joinHalves<1>(first, second)}};
  }

  Vector v[2];
};

JITQUANT_INLINE Halves<I32> paired(I16 first, I16 second) {
  I16 words[] = {first, second};
  zip<1, 8, 1>(words);
  return {{I32(words[0]), I32(words[1])}};
}

// The constants of kPairChannels channels.
struct PairStep {
  JITQUANT_INLINE PairStep(const SlidingDepthwiseArgs& args, const DepthwiseWeights& weights,
                           int64_t channel) {
    using Block [[gnu::vector_size(16)]] = int32_t;
    const int8_t* plane = weights.weights + channel;
    const int64_t planeBytes = weights.layout.planeBytes();
    for (int v = 0; v < 2; ++v) {
      I32 third[3];
      JITQUANT_UNROLL for (int x = 0; x < 3; ++x) {
        const int8_t* first = plane + (4 * x + v) * planeBytes;
        const I32 quads = __builtin_shufflevector(load<Block>(first), load<Block>(first + 2 * planeBytes), 0,
                                                  1, 2, 3, 4, 5, 6, 7);
        upper[x].v[v] = pairOfQuad(quads, 0);
        third[x] = pairOfQuad(quads, 1);
      }
      lower[0].v[v] = third[0] << 16;
      lower[1].v[v] = third[0] | third[1] << 16;
      lower[2].v[v] = third[1] | third[2] << 16;
      lower[3].v[v] = third[2];
    }
    const auto sums = [&](int i) {
      return load<I32>(weights.sums + channel + i * kLanes) * -args.inputZeroPoint;
    };
    initialSums = Halves<I32>::of(sums(0), sums(1));
    const ColumnScaling first = ColumnScaling::of(weights, channel, args.inputScale, args.epilogue);
    const ColumnScaling second = ColumnScaling::of(weights, channel + kLanes, args.inputScale, args.epilogue);
    multipliers = Halves<F32>::of(first.multiplier, second.multiplier);
    offsets = Halves<F32>::of(first.offset, second.offset);
  }

  Halves<I32> upper[3];  // by the window's column
  Halves<I32> lower[4];  // by the window's column in which the second of the pair lies
  Halves<I32> initialSums;
  Halves<F32> multipliers, offsets;
};

// Two neighbouring columns of the input.
struct ColumnPair {
  Halves<I32> left, right, lower;
};

// Calls write(values of two pixels, whether the second exists) along a row.
template <int kStride, class Write>
JITQUANT_INLINE void slideAlongRow(const InputRows<3> input, const SlidingDepthwiseArgs::Axis width,
                                   I16 padding, const PairStep& step, int count, Write write) {
  const auto loadColumn = [&](I16(&taps)[3], int64_t x, bool exists) __attribute__((always_inline)) {
    JITQUANT_UNROLL for (int y = 0; y < 3; ++y) taps[y] =
        exists ? loadWords(input.address(y, x), count) : padding;
  };
  int64_t x = -width.padding - (kStride - 1);
  const auto nextColumns = [&]() __attribute__((always_inline)) {
    I16 taps[2][3];
    if (x >= 0 && x + 1 < width.input) [[likely]] {
      loadColumn(taps[0], x, true);
      loadColumn(taps[1], x + 1, true);
    } else {
      loadColumn(taps[0], x, isInside(x, width));
      loadColumn(taps[1], x + 1, isInside(x + 1, width));
    }
    x += 2;
    return ColumnPair{paired(taps[0][0], taps[0][1]), paired(taps[1][0], taps[1][1]),
                      paired(taps[0][2], taps[1][2])};
  };
  // Adds columns whose right one is column `place` of the window.
  const auto add = [&](I32 sum, const ColumnPair& columns, int place, int v) __attribute__((always_inline)) {
    if (place > 0) sum = dot2(sum, columns.left.v[v], step.upper[place - 1].v[v]);
    if (place < 3) sum = dot2(sum, columns.right.v[v], step.upper[place].v[v]);
    return dot2(sum, columns.lower.v[v], step.lower[place].v[v]);
  };
  // The windows that have begun.
  constexpr int kOpen = 2 / kStride;
  I32 open[kOpen][2];
  const auto begin = [&](const ColumnPair& columns, int v) __attribute__((always_inline)) {
    JITQUANT_UNROLL for (int i = 0; i < kOpen; ++i) open[i][v] =
        add(step.initialSums.v[v], columns, kOpen - 1 - i, v);
  };
  const ColumnPair first = nextColumns();
  JITQUANT_UNROLL for (int v = 0; v < 2; ++v) begin(first, v);
  for (int64_t left = width.output; left > 0; left -= 2) {
    F32 values[4];
    JITQUANT_UNROLL for (int turn = 0; turn < kStride; ++turn) {
      const ColumnPair columns = nextColumns();
      JITQUANT_UNROLL for (int v = 0; v < 2; ++v) {
        JITQUANT_UNROLL for (int i = 0; i < kOpen; ++i) {
          const I32 sum = add(open[i][v], columns, kOpen + 1 - i, v);
          values[2 * (turn + i) + v] = fma(toFloat(sum), step.multipliers.v[v], step.offsets.v[v]);
        }
        begin(columns, v);
      }
    }
    write(values, left > 1);
  }
}

template <int kStride, bool kWatches>
void slidePairs(const SlidingDepthwiseArgs args, const DepthwiseWeights& weights) {
  const int64_t channels = weights.layout.channels;
  const I16 padding = static_cast<int16_t>(args.inputZeroPoint) - I16{};
  forEachBand(args, channels, 32 << 10, 4, [&](const Band& band) __attribute__((always_inline)) {
    NextBand next(args, band);
    for (int64_t channel = 0; channel < channels; channel += kPairChannels) {
      const PairStep step(args, weights, channel);
      PlainWriter<kWatches> plain(args.epilogue, channel);
      watchBothHalves(plain);
      const auto slide = [&](int count) __attribute__((always_inline)) {
        for (int64_t row = 0; row < band.rows; ++row) {
          uint8_t* output = args.epilogue.bytes + band.outputIndex(row) + channel;
          slideAlongRow<kStride>(
              InputRows<3>(band, band.top(row), channel), args.width, padding, step, count,
              [&](const F32(&values)[4], bool hasSecond) __attribute__((always_inline)) {
                constexpr int64_t kShare = 2 * kStride * kStride;
                next.fetch(kShare * count, kShare * kPairChannels);
                const I32 blocks = I32(plain.inBlocks(values));
                const U8 bytes = U8(__builtin_shufflevector(blocks, blocks, 0, 1, 4, 5, 2, 3, 6, 7));
                storePartial(output, bytes, count);
                if (hasSecond) storePartial(output + channels, joinHalves<1>(bytes, bytes), count);
                if (plain.mayBeClipped(bytes)) [[unlikely]] {
                  const auto a = Halves<F32>::of(values[0], values[1]),
                             b = Halves<F32>::of(values[2], values[3]);
                  const F32 inOrder[] = {a.v[0], a.v[1], b.v[0], b.v[1]};
                  plain.note(output, count, 0, false, bytes, inOrder);
                  if (hasSecond) plain.note(output + channels, count, kPairChannels, false, bytes, inOrder);
                }
                output += 2 * channels;
              });
        }
      };
      channels - channel >= kPairChannels ? slide(kPairChannels)
                                          : slide(static_cast<int>(channels - channel));
    }
  });
}

}  // namespace

void slideInRegisters(const SlidingDepthwiseArgs& args, const DepthwiseWeights& weights) {
  if (args.epilogue.clipping.watches())
    return (args.width.stride == 1 ? slidePairs<1, true> : slidePairs<2, true>)(args, weights);
  (args.width.stride == 1 ? slidePairs<1, false> : slidePairs<2, false>)(args, weights);
}

}  // namespace jitquant::kernels::JITQUANT_SET

#endif
