// A multiply in two thirds of the multiply instructions, for weights of 7 bits and levels that mostly have 7.
//
// Winograd's inner product (1968) gets two products from one multiply and two adds:
//
//   a0 w0 + a1 w1 = (a0 + 64 + w1)(a1 - 64 + w0) - (a0 + 64)(a1 - 64) - (w0 w1 + 64 w0 - 64 w1)
//
// Both factors fit a byte, and the last two terms belong to a row and to a column. Of every three steps of
// the depth two are paired so, which keeps a CPU's adders as busy as its multipliers. The eighth bits of a
// few levels are multiplied apart. Rows that have many take the matrix's own tile.
//
// `convolve` and `linearRows` pair steps if the matrix has its `pairTerms` and they are given working memory.
#pragma once

#include "kernels/packed_matrix.h"

namespace jitquant::kernels {

inline constexpr int kGreatestPairedWeight = 64;
inline constexpr int kPairedRows = 4;  // in a tile
// With fewer rows a multiply waits for its weights. With fewer columns or less depth, the rows cost more to
// prepare than they save.
inline constexpr int64_t kFewestPairedRows = 8, kFewestPairedColumns = 64, kLeastPairedDepth = 128;

// Where the parts of the working memory lie, in bytes.
struct PairingSpace {
  [[gnu::always_inline]] PairingSpace(int64_t rows, int64_t depth)
      : rowStride((roundUp(depth, 64) + 64) | 64),
        wideSteps((rows < kMaxBlockRows ? rows : kMaxBlockRows) * rowStride),
        // Pairing gains nothing if more than one step in 16 has an eighth bit. Each takes 8 bytes.
        bytes(wideSteps + wideSteps / (16 * kDepthStep) * 8) {}

  int64_t rowStride;
  int64_t wideSteps;
  int64_t bytes;
};

// Writes the term of each column, in whole blocks. False if the set or the weights cannot pair steps.
template <Isa>
bool findPairTerms(const PackedMatrix& matrix, int32_t* terms);

}  // namespace jitquant::kernels
