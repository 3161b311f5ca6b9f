// linearRows in two thirds of the multiplies, for levels and weights of 7 bits.
//
// Winograd's inner product (1968) gets two products from one multiply and two adds:
//
//   a0 w0 + a1 w1 = (a0 + 64 + w1)(a1 - 64 + w0) - (a0 + 64)(a1 - 64) - (w0 w1 + 64 w0 - 64 w1)
//
// Both factors fit a byte, and the last two terms belong to a row and to a column. Of every three steps of
// the depth two are paired so, which keeps a CPU's adders as busy as its multipliers.
#pragma once

#include "kernels/linear_rows.h"

namespace jitquant::kernels {

inline constexpr int kGreatestPairedLevel = 127, kGreatestPairedWeight = 64;
inline constexpr int kPairedRows = 4;  // in a tile

// The bytes of working memory for one row.
[[gnu::always_inline]] constexpr int64_t pairedRowBytes(int64_t depth) {
  return (roundUp(depth, 64) + 64) | 64;
}

// Writes the term of each column, in whole blocks. False if the set or the weights cannot pair steps.
template <Isa>
bool findPairTerms(const PackedMatrix& matrix, int32_t* terms);

// For a matrix that has its `pairTerms`, and at most kMaxBlockRows rows. It writes no output, and gives
// false, if a level has 8 bits.
template <Isa>
bool linearPairs(const QuantizedRows& input, const PackedMatrix& matrix, const FloatOutput& output,
                 const OutputBlock& block, uint8_t* space);

}  // namespace jitquant::kernels
