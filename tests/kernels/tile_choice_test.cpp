#include <vector>

#include "kernels/checked_tile.h"
#include "kernels/isa_test.h"
#include "kernels/packed_matrix.h"
#include "kernels/winograd.h"

namespace jitquant::kernels {

JITQUANT_ISA_SUITE(TileChoice);

TEST_P(TileChoice, GivesHeightsThatAreWholeTilesAndFitABlock) {
  const std::vector<int8_t> zeros(kBlockColumns * 64);
  for (const int64_t depth : {4, 60, 64}) {
    for (const bool mayOverflow : {false, true}) {
      const TileInfo& tile = *checkedTile(isa(), {zeros.data(), kBlockColumns, depth, depth, mayOverflow});
      EXPECT_EQ(tile.rowStep % tile.rows, 0);
      EXPECT_EQ(tile.blockRows % tile.rowStep, 0);
      EXPECT_LE(tile.blockRows, kMaxBlockRows);
      EXPECT_GT(tile.blockRows + tile.rowStep, kMaxBlockRows);
    }
  }
}

// The Winograd kernel has no form for sums in pieces.
TEST_P(TileChoice, NoWinogradWeightCanOverflow) {
  const std::vector<int8_t> largest(kMaxWinogradChannels, -128);
  EXPECT_FALSE(summarizeColumn(largest.data(), kMaxWinogradChannels, 0).mayOverflow);
}

}  // namespace jitquant::kernels
