#include "ops/static/layers/conv_winograd.h"

#include "ops/runtime/active_isa.h"
#include "ops/runtime/scratch.h"

namespace jitquant::ops {
namespace {

using kernels::kWinogradPositions;

// A small block keeps its products near the core. Weights that do not stay in the second-level cache
// need a larger one, to be worth fetching.
int64_t tilesPerBlock(int64_t channels, int64_t columns, int64_t tileRows) {
  constexpr int64_t kCachedBytes = 512 << 10, kNearProductBytes = 96 << 10;
  constexpr int64_t kSmallBlock =
      kNearProductBytes / (kWinogradPositions * kernels::kPanelColumns * sizeof(float));
  return kWinogradPositions * channels * columns <= kCachedBytes
             ? kernels::roundUp(kSmallBlock, tileRows)
             : kernels::kMaxWinogradBlock / tileRows * tileRows;
}

}  // namespace

void runWinogradTiles(kernels::WinogradArgs args, const PackedMatrices& positions,
                      const WeightColumns& columns, Range tiles) {
  std::array<kernels::PackedMatrix, kWinogradPositions> matrices;
  for (int position = 0; position < kWinogradPositions; ++position)
    matrices[position] = positions.matrix(columns, position);
  const int64_t tileRows = positions.tile().rows;
  const int64_t most = tilesPerBlock(args.channels, args.columnEnd - args.columnBegin, tileRows);
  const Scratch<uint8_t> scratch(kernels::WinogradScratch(args.channels, std::min(most, tiles.size())).bytes);
  args.scratch = scratch.data();
  const int64_t blocks = kernels::divideUp(tiles.size(), most);
  for (int64_t i = 0; i < blocks; ++i) {
    const Range block = partOf(tiles.size(), tileRows, blocks, i);
    args.firstTile = tiles.begin + block.begin;
    args.tiles = static_cast<int>(block.size());
    JITQUANT_DISPATCH(activeIsa(), kernels::convolveWinograd)(args, matrices.data());
  }
}

}  // namespace jitquant::ops
