#include "kernels/conv.h"

#include "kernels/simd/epilogue.h"
#include "kernels/simd/multiply.h"
#include "kernels/simd/staged_writer.h"
#include "kernels/simd/window_walker.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

template <int kVectors>
struct PanelScaling {
  JITQUANT_INLINE PanelScaling(const ConvArgs& args, const ColumnParameters& columns, int64_t column) {
    JITQUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
      vectors[v] = ColumnScaling::of(columns, column + v * kLanes, args.inputScale, args.epilogue);
    }
  }

  JITQUANT_INLINE void apply(F32 (&sums)[kVectors]) const {
    JITQUANT_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = vectors[v](sums[v]);
  }

  ColumnScaling vectors[kVectors];
};

template <int kVectors, bool kWatches>
struct ByteStore {
  JITQUANT_INLINE ByteStore(const ConvArgs& args, const ColumnParameters& columns, int64_t column, int count)
      : scaling(args, columns, column),
        writer(args.epilogue,
               args.epilogue.clipping.firsts ? args.outputStart % args.outputStride + column : 0),
        output(args.epilogue.bytes + args.outputStart + column),
        stride(args.outputStride),
        count(count) {}

  template <int kRows>
  JITQUANT_INLINE void operator()(int64_t row, int64_t /*column*/, int /*count*/,
                                  F32 (&sums)[kRows][kVectors]) const {
    JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) scaling.apply(sums[r]);
    uint8_t* target = output + row * stride;
    // Narrow rows that follow each other in memory share a register and a store.
    if constexpr (4 % kVectors == 0 && kRows * kVectors % 4 == 0 && kVectors < 4) {
      if (stride == int64_t{kVectors} * kLanes && count == stride) {
        JITQUANT_UNROLL for (int first = 0; first < kRows * kVectors; first += 4) {
          F32 four[4];
          JITQUANT_UNROLL for (int i = 0; i < 4; ++i) four[i] = sums[(first + i) / kVectors][i % kVectors];
          writer.write(target + int64_t{first} * kLanes, four, 4 * kLanes);
        }
        return;
      }
    }
    if (count == kVectors * kLanes) {
      storeRows(target, sums, kVectors * kLanes);
    } else {
      storeRows(target, sums, count);
    }
  }

  template <int kRows>
  JITQUANT_INLINE void storeRows(uint8_t* target, F32 (&values)[kRows][kVectors], int bytes) const {
    JITQUANT_UNROLL for (int r = 0; r < kRows; ++r, target += stride) writer.write(target, values[r], bytes);
  }

  PanelScaling<kVectors> scaling;
  PlainWriter<kWatches> writer;
  uint8_t* output;
  int64_t stride;
  int count;
};

template <int kVectors>
using PlainStore = ByteStore<kVectors, false>;
template <int kVectors>
using WatchedStore = ByteStore<kVectors, true>;

template <int kVectors>
struct GeneralStore {
  JITQUANT_INLINE GeneralStore(const ConvArgs& args, const ColumnParameters& columns, int64_t column,
                               int /*count*/)
      : scaling(args, columns, column),
        writer(args.epilogue),
        start(args.outputStart),
        stride(args.outputStride) {}

  template <int kRows>
  JITQUANT_INLINE void operator()(int64_t row, int64_t column, int count,
                                  F32 (&sums)[kRows][kVectors]) const {
    JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) {
      scaling.apply(sums[r]);
      writer.write(start + (row + r) * stride + column, sums[r], count);
    }
  }

  PanelScaling<kVectors> scaling;
  Writer writer;
  int64_t start;
  int64_t stride;
};

template <int kVectors>
struct ActivatingStore {
  JITQUANT_INLINE ActivatingStore(const ConvArgs& args, const ColumnParameters& columns, int64_t column,
                                  int count)
      : scaling(args, columns, column),
        start(args.outputStart),
        stride(args.outputStride),
        writer(args.epilogue, {0, stride, count, start % stride + column}) {}

  template <int kRows>
  JITQUANT_INLINE void operator()(int64_t row, int64_t column, int /*count*/,
                                  F32 (&sums)[kRows][kVectors]) const {
    JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) scaling.apply(sums[r]);
    writer.expect(start + row * stride + column);
    writer.push(sums);
  }

  PanelScaling<kVectors> scaling;
  int64_t start;
  int64_t stride;
  mutable StagedWriter writer;
};

template <template <int> class PanelStore>
struct LayerStore {
  template <int kVectors>
  JITQUANT_INLINE PanelStore<kVectors> forPanel(int64_t column, int count) const {
    return {args, columns, column, count};
  }

  const ConvArgs& args;
  const ColumnParameters& columns;
};

template <class Tile>
void convolveOn(const ConvArgs& args, const PackedMatrix& matrix) {
  const uint8_t* starts[kMaxBlockRows];
  uint32_t liveSegments[kMaxBlockRows];
  RowBlock block{.starts = starts,
                 .segmentOffsets = args.segmentOffsets,
                 .segments = args.segments,
                 .segmentDepth = matrix.depth / args.segments,
                 .zeroPoint = args.inputZeroPoint,
                 .liveSegments = args.liveSegments ? liveSegments : nullptr};
  WindowWalker walker(args);
  const int step = blockRows<Tile>(args.pixelEnd - args.pixelBegin);
  for (block.firstRow = args.pixelBegin; block.firstRow < args.pixelEnd; block.firstRow += step) {
    block.count = stepCount(args.pixelEnd - block.firstRow, step);
    walker.next(starts, block.count, liveSegments);
    const auto multiply = [&](const auto& store) __attribute__((always_inline)) {
      multiplyOrPair<Tile>(block, matrix, args.columnBegin, args.columnEnd, store, args.pairingSpace);
    };
    if (args.epilogue.plain && args.epilogue.clipping.watches()) {
      multiply(LayerStore<WatchedStore>{args, matrix});
    } else if (args.epilogue.plain) {
      multiply(LayerStore<PlainStore>{args, matrix});
    } else if (args.epilogue.activates()) {
      multiply(LayerStore<ActivatingStore>{args, matrix});
    } else {
      multiply(LayerStore<GeneralStore>{args, matrix});
    }
  }
}

}  // namespace

template <>
void convolve<kIsa>(const ConvArgs& args, const PackedMatrix& matrix) {
  tile::Tiles::dispatch(matrix.tile, [&]<class Tile>() { convolveOn<Tile>(args, matrix); });
}

}  // namespace jitquant::kernels
