#include "kernels/linear_fp16.h"

#include "kernels/simd/float_epilogue.h"
#include "kernels/simd/float_tile.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

template <>
Fp16Tile fp16Tile<kIsa>() {
  return {kFloatTileRows, kFloatTileColumns};
}

template <>
void linearFp16<kIsa>(const float* input, int64_t inputStride, const Fp16Weights& weights,
                      const FloatOutput& output, const OutputBlock& block) {
  constexpr int64_t kWidth = kFloatTileColumns, kStepBytes = kWidth * sizeof(uint16_t);
  const int64_t depth = weights.depth, tiles = divideUp(block.rowEnd - block.rowBegin, kFloatTileRows);
  if (tiles == 0) return;
  // A lone tile prefetches just ahead of itself. Several share the fetching of the next panel.
  const int64_t lead = tiles == 1 ? 4096 : depth * kStepBytes, prefetchStep = divideUp(kStepBytes, tiles);
  for (int64_t column = block.columnBegin; column < block.columnEnd; column += kWidth) {
    const uint16_t* panel = weights.panels + column * depth;
    const char* prefetch = reinterpret_cast<const char*>(panel) + lead;
    const int columns = static_cast<int>(atMost(block.columnEnd - column, kWidth));
    for (int64_t row = block.rowBegin; row < block.rowEnd; prefetch += depth * prefetchStep) {
      const OutputTile tile{row, column, nextTileRows(block.rowEnd - row, kFloatTileRows), columns};
      alignas(64) float product[kFloatTileRows * kWidth];
      prefetchTile(output, tile);
      withCount<kFloatTileRows>(tile.rows, [&](auto rows) {
        multiplyFloatTile<rows, kFloatTileVectors>(input + row * inputStride, inputStride, panel, kWidth,
                                                   depth, product, kWidth, prefetch, prefetchStep);
      });
      finishTile<kFloatTileVectors>(output, tile, [&](int64_t r, int64_t v) {
        return load<F32>(product + r * kWidth + v * kLanes) + load<F32>(weights.bias + column + v * kLanes);
      });
      row += tile.rows;
    }
  }
}

}  // namespace jitquant::kernels
