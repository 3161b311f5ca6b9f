#include "kernels/narrow_groups.h"

#include <utility>

#include "kernels/simd/epilogue.h"
#include "kernels/simd/staged_writer.h"
#include "kernels/simd/window_walker.h"
#include "kernels/vec/zip.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

constexpr int kChannels = sizeof(U8);  // per step
constexpr int kTilePixels = kRegisters >= 32 ? kNarrowGroupPixels : kNarrowGroupPixels / 2;
constexpr int kBlockPixels = 64;

template <int kTrade, int... kLane>
JITQUANT_INLINE I32 traded(I32 v, std::integer_sequence<int, kLane...> /*lanes*/) {
  return __builtin_shufflevector(v, v, (kLane ^ kTrade)...);
}

// Returns the weights of the next tap.
template <int kTrades, int kTrade = 0>
JITQUANT_INLINE const int8_t* addTap(const I32 (&inputs)[kTilePixels], const int8_t* weights,
                                     I32 (&sums)[kTilePixels][4]) {
  if constexpr (kTrade == kTrades) {
    return weights;
  } else {
    I32 columns[4];
    JITQUANT_UNROLL for (int i = 0; i < 4; ++i) columns[i] = load<I32>(weights + i * kPanelColumns);
    JITQUANT_UNROLL for (int p = 0; p < kTilePixels; ++p) {
      const I32 quads = traded<kTrade>(inputs[p], std::make_integer_sequence<int, kLanes>());
      JITQUANT_UNROLL for (int i = 0; i < 4; ++i) sums[p][i] = offsetDot4(sums[p][i], quads, columns[i]);
    }
    return addTap<kTrades, kTrade + 1>(inputs, weights + 4 * kPanelColumns, sums);
  }
}

// One step of channels. `starts` must fill whole tiles.
template <int kTrades>
void convolveStep(const ConvArgs& args, const NarrowGroupWeights& weights, const uint8_t* const* starts,
                  int64_t firstPixel, int pixels, int64_t channel) {
  const int count = stepCount(args.columnEnd - channel, kChannels);
  const int64_t stride = args.outputStride, start = args.outputStart + firstPixel * stride + channel;
  const int8_t* const firstTap =
      weights.weights + (channel & -kPanelColumns) * weights.layout.columnLength() + channel % kPanelColumns;
  ColumnScaling scaling[4];
  I32 zeroPointTerms[4];
  JITQUANT_UNROLL for (int64_t i = 0; i < 4; ++i) {
    scaling[i] = ColumnScaling::of(weights, channel + i * kLanes, args.inputScale, args.epilogue);
    zeroPointTerms[i] = load<I32>(weights.sums + channel + i * kLanes) * (args.inputZeroPoint - kDotOffset);
  }
  const bool plain = args.epilogue.plain;
  const PlainWriter<> plainWriter(args.epilogue, channel);
  StagedWriter writer(args.epilogue, {start, stride, count, channel});

  for (int first = 0; first < pixels; first += kTilePixels) {
    I32 sums[kTilePixels][4] = {};
    const int8_t* tapWeights = firstTap;
    const int64_t* offset = args.segmentOffsets;
    do {
      I32 inputs[kTilePixels];
      JITQUANT_UNROLL for (int p = 0; p < kTilePixels; ++p) inputs[p] =
          I32(loadPartial(starts[first + p] + channel + *offset, count));
      tapWeights = addTap<kTrades>(inputs, tapWeights, sums);
    } while (++offset != args.segmentOffsets + args.segments);

    JITQUANT_UNROLL for (int p = 0; p < kTilePixels; ++p) {
      if (first + p >= pixels) continue;
      zip<1, kLanes, 2>(sums[p]);
      F32 values[4];
      JITQUANT_UNROLL for (int i = 0; i < 4; ++i) values[i] =
          scaling[i](toFloat(sums[p][i] - zeroPointTerms[i]));
      if (plain) {
        plainWriter.write(args.epilogue.bytes + start + (first + p) * stride, values, count);
      } else {
        writer.push(values);
      }
    }
  }
}

}  // namespace

template <>
void convolveNarrowGroups<kIsa>(const ConvArgs& args, const NarrowGroupWeights& weights) {
  const int64_t width = weights.layout.groupChannels;
  const auto step = width == 4 ? convolveStep<1> : (width == 8 ? convolveStep<2> : convolveStep<4>);
  const uint8_t* starts[kBlockPixels];
  WindowWalker walker(args);
  for (int64_t first = args.pixelBegin; first < args.pixelEnd; first += kBlockPixels) {
    const int pixels = stepCount(args.pixelEnd - first, kBlockPixels);
    walker.next(starts, pixels);
    for (int p = pixels; p % kTilePixels != 0; ++p) starts[p] = starts[0];
    for (int64_t channel = args.columnBegin; channel < args.columnEnd; channel += kChannels) {
      step(args, weights, starts, first, pixels, channel);
    }
  }
}

}  // namespace jitquant::kernels
