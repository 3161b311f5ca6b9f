#include "kernels/winograd.h"

#include <utility>

#include "kernels/simd/epilogue.h"
#include "kernels/simd/multiply.h"
#include "kernels/simd/staged_writer.h"
#include "kernels/simd/winograd_input.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;
using namespace JITQUANT_SET::winograd;

namespace {

// Keeps the products of one position, in units of the transformed input's levels.
struct ProductStore {
  template <int kRows, int kVectors>
  JITQUANT_INLINE void operator()(int64_t row, int64_t /*column*/, int /*count*/,
                                  F32 (&sums)[kRows][kVectors]) const {
    float* const target = products + row * WinogradScratch::kProductStride;
    F32 factors[kVectors];
    JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) factors[v] = load<F32>(scales + v * kLanes);
    JITQUANT_UNROLL for (int64_t r = 0; r < kRows; ++r) {
      JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) {
        store(target + r * WinogradScratch::kProductStride + v * kLanes, sums[r][v] * factors[v]);
      }
    }
  }

  float* products;
  const float* scales;
};

// Up to kPanelColumns columns at every position. Each fetches the weights of the next.
template <class MultiplyTile>
void multiplyPositions(const WinogradArgs& args, const WinogradScratch& layout, const PackedMatrix* matrices,
                       int64_t firstColumn, int count) {
  constexpr int kWidth = MultiplyTile::kVectors * kLanes;
  const uint8_t* starts[kMaxWinogradBlock];
  for (int t = 0; t < args.tiles; ++t) starts[t] = args.scratch + layout.inputs + t * layout.rowBytes;
  int64_t offset = 0;
  RowBlock block{
      .starts = starts, .count = args.tiles, .segmentOffsets = &offset, .segmentDepth = matrices->depth};
  auto* products = reinterpret_cast<float*>(args.scratch + layout.products);
  const int64_t blocksEnd = roundUp(args.columnEnd, kBlockColumns);
  const int64_t fetchShare = divideUp(256, tile::fetchingTiles<MultiplyTile>(args.tiles));  // in 256ths
  for (int p = 0; p < kPositions; ++p, offset += layout.inputStride, products += kPanelColumns) {
    block.zeroPoint = zeroPointAt(p, args.inputZeroPoint);
    const PackedMatrix& next = matrices[(p + 1) % kPositions];
    for (int start = 0; start < count; start += kWidth) {
      const int64_t column = firstColumn + start;
      const int64_t upcoming = atMost(p + 1 < kPositions ? column : column + kPanelColumns, blocksEnd);
      const int64_t bytesPerStep = atMost<int64_t>(kWidth, blocksEnd - upcoming) * kDepthStep;
      const tile::Panel panel{block,
                              matrices[p],
                              nullptr,
                              column,
                              stepCount(count - start, kWidth),
                              tile::columnWeights(next, upcoming),
                              atMost((bytesPerStep * fetchShare) >> 8, 2 * tile::kCacheLine)};
      const ProductStore store{products + start, matrices[p].scales + column};
      [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
        ((divideUp(panel.columnCount, kLanes) == kIndex + 1
              ? tile::runPanel<MultiplyTile, kIndex + 1, false>(panel, store)
              : void()),
         ...);
      }(std::make_integer_sequence<int, MultiplyTile::kVectors>());
    }
  }
}

// One vector of each of a tile's four pixels. The sum position counts once in all of them.
JITQUANT_INLINE void applyA(const float* products, const Tile& tile, F32 offset, F32 (&pixels)[4]) {
  F32 left[4], right[4];
  const auto at = [&](int64_t p)
                      __attribute__((always_inline)) { return load<F32>(products + p * kPanelColumns); };
  JITQUANT_UNROLL for (int i = 0; i < 4; ++i) {
    const F32 third = at(4 * i + 2);
    left[i] = at(int64_t{4} * i) + third;
    right[i] = third + at(4 * i + 3);
    if (4 * i + 1 != kSum) {
      const F32 second = at(4 * i + 1);
      left[i] += second;
      right[i] -= second;
    }
  }
  const F32 base = fma(at(kSum), splat(tile.sumScale), offset);
  const F32 scale = splat(tile.differenceScale);
  // `right` has the opposite sign.
  pixels[0] = fma(left[0] + left[1] + left[2], scale, base);
  pixels[1] = fma(right[0] + right[1] + right[2], -scale, base);
  pixels[2] = fma(left[1] - left[2] - left[3], scale, base);
  pixels[3] = fma(right[1] - right[2] - right[3], -scale, base);
}

enum class Ending : uint8_t { plain, general, activated };

// kVectors vectors of columns, of which only the last may be partial.
template <int kVectors, Ending kEnding>
void transformOutput(const WinogradArgs& args, const PackedMatrix& matrix, const Tile* tiles,
                     const float* products, int64_t column, int count) {
  const Writer writer(args.epilogue);
  const PlainWriter<> plain(args.epilogue, column);
  uint8_t* const bytes = args.epilogue.bytes;
  const uint8_t* const residual = args.epilogue.residualBytes;
  const int64_t columns = matrix.columns, rowStep = args.width.output * columns;
  F32 offsets[kVectors];
  JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) {
    offsets[v] = ColumnScaling::of(matrix, column + v * kLanes, args.inputScale, args.epilogue).offset;
  }
  for (const Tile* end = tiles + args.tiles; tiles != end;
       ++tiles, products += WinogradScratch::kProductStride) {
    const Tile tile = *tiles;
    F32 values[4][kVectors];
    JITQUANT_UNROLL for (int64_t v = 0; v < kVectors; ++v) {
      F32 pixels[4];
      applyA(products + v * kLanes, tile, offsets[v], pixels);
      JITQUANT_UNROLL for (int i = 0; i < 4; ++i) values[i][v] = pixels[i];
    }
    JITQUANT_UNROLL for (int i = 0; i < 4; ++i) {
      if ((i >= 2 && !tile.hasSecondRow) || (i % 2 == 1 && !tile.hasSecondColumn)) continue;
      const int64_t index = (tile.output + i % 2) * columns + i / 2 * rowStep + column;
      if (bytes) prefetchBytes(bytes, index + 2 * rowStep, 1);
      if (kEnding != Ending::plain && residual) prefetchBytes(residual, index + 2 * rowStep, 1);
      if constexpr (kEnding == Ending::plain) {
        plain.write(bytes + index, values[i], count);
      } else if constexpr (kEnding == Ending::general) {
        writer.write(index, values[i], count);
      } else if (i % 2 == 0) {
        auto* const row = reinterpret_cast<F32*>(values) + std::ptrdiff_t{i} * kVectors;
        writeStaged(args.epilogue, {index, columns, count, column}, row, tile.hasSecondColumn ? 2 : 1);
      }
    }
  }
}

template <int kVectors>
auto outputTransformFor(const Epilogue& epilogue) {
  if (epilogue.plain) return transformOutput<kVectors, Ending::plain>;
  return epilogue.activates() ? transformOutput<kVectors, Ending::activated>
                              : transformOutput<kVectors, Ending::general>;
}

template <class MultiplyTile>
void convolveOn(const WinogradArgs& args, const PackedMatrix* matrices) {
  const WinogradScratch layout(args.channels, args.tiles);
  Tile tiles[kMaxWinogradBlock];
  transformInput(args, layout, tiles);
  const tile::Scope<MultiplyTile> scope(args.tiles, matrices->depth);
  const auto* products = reinterpret_cast<const float*>(args.scratch + layout.products);
  for (int64_t column = args.columnBegin; column < args.columnEnd; column += kPanelColumns) {
    const int count = stepCount(args.columnEnd - column, kPanelColumns);
    multiplyPositions<MultiplyTile>(args, layout, matrices, column, count);
    for (int start = 0; start < count;) {
      const bool isWide = count - start > 3 * kLanes;
      const int width = stepCount(count - start, isWide ? 4 * kLanes : kLanes);
      const auto transform =
          isWide ? outputTransformFor<4>(args.epilogue) : outputTransformFor<1>(args.epilogue);
      transform(args, *matrices, tiles, products + start, column + start, width);
      start += width;
    }
  }
}

}  // namespace

template <>
void convolveWinograd<kIsa>(const WinogradArgs& args, const PackedMatrix* matrices) {
  tile::Tiles::dispatch(matrices->tile, [&]<class MultiplyTile>() {
    if constexpr (std::same_as<MultiplyTile, tile::Pieces>) {
      __builtin_trap();  // kMaxWinogradChannels rules it out
    } else {
      convolveOn<MultiplyTile>(args, matrices);
    }
  });
}

}  // namespace jitquant::kernels
