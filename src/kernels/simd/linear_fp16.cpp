#include "kernels/linear_fp16.h"

#include "kernels/simd/float_epilogue.h"
#include "kernels/simd/float_tile.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

// Adds the bias to a product of `stride` floats a row, and stores it.
JITQUANT_INLINE void finishProduct(const float* product, int64_t stride, const Fp16Weights& weights,
                                   const FloatOutput& output, OutputTile tile) {
  finishTile<kFloatTileVectors>(output, tile, [&](int64_t r, int64_t v) {
    return load<F32>(product + r * stride + v * kLanes) + load<F32>(weights.bias + tile.column + v * kLanes);
  });
}

// For a panel with few columns. The Arm tile widens eight weights at once.
constexpr int kNarrowVectors = divideUp(8, kLanes);

// Each multiply waits for the one before it in the same sum, so it takes this many sums to keep a core busy.
constexpr int kBusySums = 8;

// Multiplies a block of few rows by several panels at once, as long as so many remain, and returns the column
// that it reached. Sums run in the order of the depth, as those of the float tile do.
template <int kRows>
int64_t multiplyFewRows(const float* input, int64_t inputStride, const Fp16Weights& weights,
                        const FloatOutput& output, const OutputBlock& block) {
  constexpr int64_t kWidth = kFloatTileColumns, kPanels = kBusySums / (kRows * kFloatTileVectors);
  constexpr int64_t kVectors = kPanels * kFloatTileVectors;
  const float* rows = input + block.rowBegin * inputStride;
  const int64_t depth = weights.depth;
  int64_t column = block.columnBegin;
  for (; column + (kPanels - 1) * kWidth < block.columnEnd; column += kPanels * kWidth) {
    const uint16_t* panels = weights.panels + column * depth;
    F32 sums[kRows][kVectors] = {};
    for (int64_t k = 0; k < depth; ++k) {
      JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) {
        const uint16_t* step = panels + (v / kFloatTileVectors * depth + k) * kWidth;
        const F32 halves = loadHalves(step + v % kFloatTileVectors * kLanes);
        JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] =
            fma(splat(rows[r * inputStride + k]), halves, sums[r][v]);
      }
    }
    alignas(64) float product[kRows][kVectors * kLanes];
    JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) {
      JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) store(product[r] + v * kLanes, sums[r][v]);
    }
    for (int64_t first = 0; first < kPanels * kWidth; first += kWidth) {
      finishProduct(
          product[0] + first, kPanels * kWidth, weights, output,
          {block.rowBegin, column + first, kRows, stepCount(block.columnEnd - column - first, kWidth)});
    }
  }
  return column;
}

}  // namespace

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
  int64_t column = block.columnBegin;
  constexpr int kFewRows = kBusySums / (2 * kFloatTileVectors);
  // With shorter vectors, widening the weights takes longer than waiting for the sums.
  if (kLanes >= 8 && block.rowEnd - block.rowBegin <= kFewRows) {
    withCount<kFewRows>(block.rowEnd - block.rowBegin, [&](auto rows) {
      column = multiplyFewRows<rows>(input, inputStride, weights, output, block);
    });
  }
  for (; column < block.columnEnd; column += kWidth) {
    const uint16_t* panel = weights.panels + column * depth;
    const char* prefetch = reinterpret_cast<const char*>(panel) + lead;
    const int columns = static_cast<int>(atMost(block.columnEnd - column, kWidth));
    for (int64_t row = block.rowBegin; row < block.rowEnd; prefetch += depth * prefetchStep) {
      const OutputTile tile{row, column, nextTileRows(block.rowEnd - row, kFloatTileRows), columns};
      alignas(64) float product[kFloatTileRows * kWidth];
      prefetchTile(output, tile);
      withCount<kFloatTileRows>(tile.rows, [&](auto rows) {
        const auto multiply = columns <= kNarrowVectors * kLanes
                                  ? multiplyFloatTile<rows, kNarrowVectors, uint16_t>
                                  : multiplyFloatTile<rows, kFloatTileVectors, uint16_t>;
        multiply(input + row * inputStride, inputStride, panel, kWidth, depth, product, kWidth, prefetch,
                 prefetchStep);
      });
      finishProduct(product, kWidth, weights, output, tile);
      row += tile.rows;
    }
  }
}

}  // namespace jitquant::kernels
