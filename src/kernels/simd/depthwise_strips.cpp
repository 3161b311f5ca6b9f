// The output is cut into narrow strips, and each is walked from top to bottom at one step of channels. A lane
// holds one channel's taps from a few rows. Each line of such lanes is made once, and waits in a ring in the
// first-level cache for the windows that need it, so the inner loop only loads and multiplies.
//
// A dilated strip takes every so many columns and rows, which are the ones that share their taps.
#include "kernels/simd/depthwise_sliding.h"
#include "kernels/simd/staged_writer.h"

namespace jitquant::kernels::JITQUANT_SET {
namespace {

#ifdef JITQUANT_PAIRED_DOT
constexpr int kLaneTaps = 2;
JITQUANT_INLINE I32 addTaps(I32 sum, I32 taps, I32 weights) { return dot2(sum, taps, weights); }
#else
constexpr int kLaneTaps = 4;
JITQUANT_INLINE I32 addTaps(I32 sum, I32 taps, I32 weights) { return offsetDot4(sum, taps, weights); }
#endif

// The pixels that are summed at once. Those of a long run and a row of weights fill 16 registers.
constexpr int kLongRun = 7, kShortRun = 4;
constexpr int kStripPixels = 2 * kLongRun;

// The least sum of one or two runs that holds so many pixels.
JITQUANT_INLINE int inWholeRuns(int pixels) {
  constexpr int kSums[] = {kShortRun, kLongRun, 2 * kShortRun, kLongRun + kShortRun};
  for (const int sum : kSums) {
    if (pixels <= sum) return sum;
  }
  return kStripPixels;
}

// Orders channels so that `interleave` puts consecutive ones in a vector.
template <int... kLane>
JITQUANT_INLINE U8 againstBlocks(U8 bytes, std::integer_sequence<int, kLane...> /*lanes*/) {
  return U8(__builtin_shufflevector(I32(bytes), I32(bytes), (kLane % 4 * (kLanes / 4) + kLane / 4)...));
}

JITQUANT_INLINE Quads inLanes(const U8 (&rows)[kLaneTaps]) {
  const auto row = [&](int i) __attribute__((always_inline)) {
    return againstBlocks(rows[i % kLaneTaps], std::make_integer_sequence<int, kLanes>());
  };
  return kLaneTaps == 2 ? interleave(row(0), U8{}, row(1), U8{}) : interleave(row(0), row(1), row(2), row(3));
}

struct Strip {
  int64_t x;  // of its first output
  int pixels, computedPixels;
  // The input's column at which its lines begin, their length, and the part of them that is not padding.
  int64_t left;
  int columns, insideBegin, insideEnd;
};

// The strips of one band at one step of channels.
template <int kSize, int kStride>
class Strips {
 public:
  JITQUANT_INLINE Strips(const SlidingDepthwiseArgs& args, const DepthwiseWeights& weights, const Band& band,
                         NextBand& next, int64_t channel)
      : args_(args),
        band_(band),
        next_(next),
        channel_(channel),
        count_(stepCount(band.channels - channel, kChannels)) {
    constexpr int kGroupsPerQuad = 4 / kLaneTaps;
    const int8_t* plane = weights.weights + channel;
    for (int x = 0; x < kSize; ++x) {
      Quads quads{};
      JITQUANT_UNROLL for (int group = 0; group < kGroups; ++group) {
        if (group % kGroupsPerQuad == 0) {
          quads = nextGroup(plane, weights.layout.planeBytes());
          fromBlocks(quads.v);
        }
        JITQUANT_UNROLL for (int v = 0; v < 4; ++v) weights_[v][group][x] =
            kLaneTaps == 2 ? pairOfQuad(quads.v[v], group % 2) : quads.v[v];
      }
    }
    JITQUANT_UNROLL for (int64_t v = 0; v < 4; ++v) {
      initialSums_[v] = load<I32>(weights.sums + channel + v * kLanes) * (kDotOffset - args.inputZeroPoint);
      scaling_[v] = ColumnScaling::of(weights, channel + v * kLanes, args.inputScale, args.epilogue);
    }
  }

  void run() {
    const int64_t width = args_.width.output, dilation = args_.width.dilation;
    const PlainWriter<> plain(args_.epilogue, channel_);
    StagedWriter staged(args_.epilogue, {0, dilation * band_.channels, count_, channel_});
    for (int64_t phase = 0; phase < atMost(dilation, width); ++phase) {
      for (int64_t x = phase; x < width; x += kStripPixels * dilation) {
        const Strip strip = stripFrom(x);
        for (int64_t first = 0; first < atMost(band_.height.dilation, band_.rows); ++first)
          walkDown(strip, first, plain, staged);
      }
    }
  }

 private:
  static constexpr int kGroups = divideUp(kSize, kLaneTaps);  // of rows
  static constexpr int kRingLines = (kGroups - 1) * kLaneTaps + 1;
  using Line = I32[4][(kStripPixels - 1) * kStride + kSize];

  JITQUANT_INLINE Strip stripFrom(int64_t x) const {
    const SlidingDepthwiseArgs::Axis& width = args_.width;
    // How many of some columns, which lie a dilation apart, come before that distance.
    const auto countWithin = [&](int64_t distance, int most) {
      return stepCount(divideUp(atLeast<int64_t>(distance, 0), width.dilation), most);
    };
    const int pixels = countWithin(width.output - x, kStripPixels), computed = inWholeRuns(pixels);
    const int columns = (computed - 1) * kStride + kSize;
    const int64_t left = x * kStride - width.padding;
    return {x,
            pixels,
            computed,
            left,
            columns,
            countWithin(-left, columns),
            countWithin(width.input - left, columns)};
  }

  JITQUANT_INLINE void walkDown(const Strip& strip, int64_t firstRow, const PlainWriter<>& plain,
                                StagedWriter& staged) {
    const int64_t dilation = band_.height.dilation, top = band_.top(firstRow);
    const int64_t share = int64_t{strip.pixels} * count_ * kStride * kStride;
    // Lines are numbered by their first row, in dilations from the top.
    uint64_t numbers[kRingLines], first = 0;
    JITQUANT_UNROLL for (uint64_t& number : numbers) number = UINT64_MAX;
    for (int64_t row = firstRow; row < band_.rows; row += dilation, first += band_.height.stride) {
      next_.fetch(share, share);
      const Line* lines[kGroups];
      for (int group = 0; group < kGroups; ++group) {
        const uint64_t number = first + int64_t{group} * kLaneTaps, place = number % kRingLines;
        if (numbers[place] != number)
          makeLine(strip, top + static_cast<int64_t>(number) * dilation, ring_[place]);
        numbers[place] = number;
        lines[group] = &ring_[place];
      }
      for (int done = 0; done < strip.computedPixels;)
        done += (strip.computedPixels - done) % kShortRun == 0 ? sumRun<kShortRun>(lines, done)
                                                               : sumRun<kLongRun>(lines, done);
      writeRow(band_.outputIndex(row) + strip.x * band_.channels + channel_, strip.pixels, plain, staged);
    }
  }

  JITQUANT_INLINE void makeLine(const Strip strip, int64_t top, Line& line) const {
    const InputRows<kLaneTaps> input(band_, top, channel_);
    U8 taps[kLaneTaps];
    JITQUANT_UNROLL for (U8& tap : taps) tap = load<U8>(band_.paddingRow);
    const I32 padding = inLanes(taps).v[0];
    const auto pad = [&](int begin, int end) __attribute__((always_inline)) {
      for (int column = begin; column < end; ++column) {
        JITQUANT_UNROLL for (int v = 0; v < 4; ++v) line[v][column] = padding;
      }
    };
    const auto fill = [&, dilation = args_.width.dilation](int count) __attribute__((always_inline)) {
      for (int column = strip.insideBegin; column < strip.insideEnd; ++column) {
        JITQUANT_UNROLL for (int i = 0; i < kLaneTaps; ++i) taps[i] =
            input.at(i, strip.left + column * dilation, count);
        const Quads lanes = inLanes(taps);
        JITQUANT_UNROLL for (int v = 0; v < 4; ++v) line[v][column] = lanes.v[v];
      }
    };
    pad(0, strip.insideBegin);
    count_ == kChannels ? fill(kChannels) : fill(count_);
    pad(strip.insideEnd, strip.columns);
  }

  // Returns its number of pixels.
  template <int kPixels>
  JITQUANT_INLINE int sumRun(const Line* const (&lines)[kGroups], int first) {
    for (int v = 0; v * kLanes < count_; ++v) {
      I32 sums[kPixels];
      JITQUANT_UNROLL for (I32& sum : sums) sum = initialSums_[v];
#pragma GCC unroll 1
      for (int group = 0; group < kGroups; ++group) {
        const I32* columns = &(*lines[group])[v][int64_t{first} * kStride];
        I32 weights[kSize];
        JITQUANT_UNROLL for (int x = 0; x < kSize; ++x) weights[x] = weights_[v][group][x];
#pragma GCC unroll 32
        for (int column = 0; column < (kPixels - 1) * kStride + kSize; ++column) {
          const I32 taps = columns[column];
          JITQUANT_UNROLL for (int p = 0; p < kPixels; ++p) {
            const int x = column - p * kStride;
            if (x >= 0 && x < kSize) sums[p] = addTaps(sums[p], taps, weights[x]);
          }
        }
      }
      const ColumnScaling scaling = scaling_[v];
      JITQUANT_UNROLL for (int p = 0; p < kPixels; ++p) values_[first + p][v] = scaling(toFloat(sums[p]));
    }
    return kPixels;
  }

  JITQUANT_INLINE void writeRow(int64_t index, int pixels, const PlainWriter<>& plain,
                                StagedWriter& staged) const {
    if (!args_.epilogue.plain) {
      staged.moveTo(index);
      for (int p = 0; p < pixels; ++p) staged.push(values_[p]);
      return;
    }
    uint8_t* const output = args_.epilogue.bytes + index;
    const int64_t step = args_.width.dilation * band_.channels;
    const auto write = [&](int count) __attribute__((always_inline)) {
      for (int p = 0; p < pixels; ++p) plain.write(output + p * step, values_[p], count);
    };
    count_ == kChannels ? write(kChannels) : write(count_);
  }

  Line ring_[kRingLines];
  I32 weights_[4][kGroups][kSize];
  I32 initialSums_[4];
  ColumnScaling scaling_[4];
  F32 values_[kStripPixels][4] = {};
  const SlidingDepthwiseArgs& args_;
  const Band& band_;
  NextBand& next_;
  int64_t channel_;
  int count_;
};

template <int kSize, int kStride>
void slideStrips(const SlidingDepthwiseArgs& args, const DepthwiseWeights& weights) {
  const int64_t leastRows = 2 * kSize * atMost(args.height.dilation, args.height.output);
  forEachBand(args, weights.layout.channels, 128 << 10, leastRows, [&](const Band& band) {
    NextBand next(args, band);
    for (int64_t channel = 0; channel < band.channels; channel += kChannels)
      Strips<kSize, kStride>(args, weights, band, next, channel).run();
  });
}

template <int kSize>
void slideStripsUpTo(const SlidingDepthwiseArgs& args, const DepthwiseWeights& weights) {
  if constexpr (kSize > 3) {
    if (args.size < kSize) return slideStripsUpTo<kSize - 2>(args, weights);
  }
  (args.width.stride == 1 ? slideStrips<kSize, 1> : slideStrips<kSize, 2>)(args, weights);
}

}  // namespace

void slideInStrips(const SlidingDepthwiseArgs& args, const DepthwiseWeights& weights) {
  slideStripsUpTo<kLargestSlidingWindow>(args, weights);
}

}  // namespace jitquant::kernels::JITQUANT_SET
