// The choice of a multiply tile for one weight. Each instruction set lists its tiles in kernels/tile/lists.
#pragma once

#include <cstdint>

#include "kernels/isa.h"

namespace jitquant::kernels {

// Rows are taken in blocks of at most this many. Each panel of weights serves a whole block while it is in
// cache.
inline constexpr int kMaxBlockRows = 240;

// The most that weights of one sign may total in a 16-bit sum of their products with any bytes.
inline constexpr int16_t kSumBound = 128;

// What code outside the kernels needs to know of a tile. Rows may be cut anywhere, but lower tiles, which
// are slower, take those that remain.
struct TileInfo {
  const char* name;
  int index;        // in its set's list
  int rows;         // over a panel of the full width
  int rowStep;      // is whole tiles over a panel of any width
  int blockRows;    // the most whole steps that fit a block
  int sharedSteps;  // of the depth, that one 16-bit sum takes; 0 if the tile has no such sums
};

// What a tile's condition may look at: weights in the layout of packed_matrix.h.
struct PackedWeights {
  const int8_t* bytes = nullptr;
  int64_t columns = 0;
  int64_t depth = 0;
  int64_t segmentDepth = 0;
  bool mayOverflow = false;  // the sum of some column could pass 32 bits
};

// The first tile of the set that suits the weights. Only that set's kernels may be given it.
template <Isa>
const TileInfo* chooseTile(const PackedWeights& weights);

}  // namespace jitquant::kernels
