#include "kernels/conv.h"

#include "kernels/simd/epilogue.h"
#include "kernels/simd/multiply.h"
#include "kernels/simd/window_walker.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

struct LayerStore {
  Writer writer;
  ColumnParameters columns;
  float inputScale;
  int64_t outputStart;
  int64_t outputStride;

  template <int kRows, int kVectors>
  JITQUANT_INLINE void operator()(int64_t row, int64_t column, int count,
                                  F32 (&sums)[kRows][kVectors]) const {
    JITQUANT_UNROLL for (int v = 0; v < kVectors; ++v) {
      const ColumnScaling scaling = writer.scaling(columns, column + v * kLanes, inputScale);
      JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = scaling(sums[r][v]);
    }
    // Copies, which the stores below cannot be suspected of changing.
    const Writer out = writer;
    const int64_t stride = outputStride;
    const int64_t index = outputStart + row * stride + column;
    if (out.isPlain()) {
      JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) {
        storePartial(out.bytes() + index + r * stride, out.toBytes(sums[r]), count);
      }
    } else {
      JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) out.write(index + r * stride, sums[r], count);
    }
  }
};

}  // namespace

template <>
void convolve<kIsa>(const ConvArgs& args, const PackedMatrix& matrix) {
  const LayerStore store{Writer(args.epilogue), matrix, args.inputScale, args.outputStart, args.outputStride};
  const uint8_t* starts[kMaxBlockRows];
  RowBlock block{.starts = starts,
                 .segmentOffsets = args.segmentOffsets,
                 .segments = args.segments,
                 .segmentDepth = matrix.depth / args.segments,
                 .zeroPoint = args.inputZeroPoint};
  WindowWalker walker(args);
  const int step = blockRows(args.pixelEnd - args.pixelBegin);
  for (block.firstRow = args.pixelBegin; block.firstRow < args.pixelEnd; block.firstRow += step) {
    block.count = stepCount(args.pixelEnd - block.firstRow, step);
    walker.next(starts, block.count);
    multiplyBlock(block, matrix, args.columnBegin, args.columnEnd, store);
  }
}

}  // namespace jitquant::kernels
