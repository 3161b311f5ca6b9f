#include "kernels/linear_rows.h"

#include "kernels/simd/float_epilogue.h"
#include "kernels/simd/multiply.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

// It is fastest on panels of kTileVectors.
template <int kTileVectors>
struct RowStore {
  static constexpr int64_t kWidest = 4;  // vectors

  const RowParams* params;
  ColumnParameters columns;
  FloatOutput output;
  int64_t rowEnd;

  template <int kRows, int kVectors>
  JITQUANT_INLINE void operator()(int64_t row, int64_t column, int count,
                                  F32 (&sums)[kRows][kVectors]) const {
    JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) {
      const F32 scale = load<F32>(columns.scales + column + v * kLanes);
      const F32 bias = load<F32>(columns.bias + column + v * kLanes);
      JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] =
          fma(sums[r][v] * params[row + r].scale, scale, bias);
    }
    if constexpr (kVectors == kTileVectors) {
      if (output.activation == Activation::none && count == kVectors * kLanes)
        return storeWhole(row, column, sums);
    }
    // The values pass through the stack, so that all shapes of tile share one copy of the activations.
    F32 values[kRows * kWidest];
    JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) {
      JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) values[r * kWidest + v] = sums[r][v];
    }
    finish({row, column, kRows, count}, values);
  }

  template <int kRows, int kVectors>
  JITQUANT_INLINE void storeWhole(int64_t row, int64_t column, F32 (&values)[kRows][kVectors]) const {
    const FloatOutput target = output;
    JITQUANT_UNROLL for (int r = 0; r < kRows; ++r) {
      const int64_t offset = (row + r) * target.stride + column;
      if (target.residual) {
        JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) values[r][v] +=
            load<F32>(target.residual + offset + v * kLanes);
      }
      JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v)
          store(target.data + offset + v * kLanes, values[r][v]);
    }
    prefetchTile(target, {row + kRows, column, stepCount(rowEnd - row - kRows, kRows), kVectors * kLanes});
  }

  [[gnu::noinline]] void finish(const OutputTile& tile, const F32* values) const {
    finishTile<kTileVectors>(output, tile, [&](int r, int v) { return values[r * kWidest + v]; });
    const int64_t next = tile.row + tile.rows;
    prefetchTile(output, {next, tile.column, stepCount(rowEnd - next, tile.rows), tile.columns});
  }
};

template <class Tile>
void linearRowsOn(const QuantizedRows& input, const PackedMatrix& matrix, const FloatOutput& output,
                  const OutputBlock& block, uint8_t* pairingSpace) {
  const uint8_t* starts[kMaxBlockRows];
  int32_t zeroPoints[kMaxBlockRows];
  const RowStore<Tile::kVectors> store{input.params, matrix, output, block.rowEnd};
  RowBlock rows{.starts = starts, .segmentDepth = matrix.depth, .zeroPoints = zeroPoints};
  const int step = blockRows<Tile>(block.rowEnd - block.rowBegin);
  for (rows.firstRow = block.rowBegin; rows.firstRow < block.rowEnd; rows.firstRow += step) {
    rows.count = stepCount(block.rowEnd - rows.firstRow, step);
    for (int r = 0; r < rows.count; ++r) {
      starts[r] = input.levels + (rows.firstRow + r) * input.stride;
      zeroPoints[r] = static_cast<int32_t>(input.params[rows.firstRow + r].zeroPoint);
    }
    multiplyOrPair<Tile, true>(rows, matrix, block.columnBegin, block.columnEnd, store, pairingSpace);
  }
}

}  // namespace

template <>
void linearRows<kIsa>(const QuantizedRows& input, const PackedMatrix& matrix, const FloatOutput& output,
                      const OutputBlock& block, uint8_t* pairingSpace) {
  tile::Tiles::dispatch(
      matrix.tile, [&]<class Tile>() { linearRowsOn<Tile>(input, matrix, output, block, pairingSpace); });
}

}  // namespace jitquant::kernels
