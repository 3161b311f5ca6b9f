#include "kernels/linear_pairs.h"

#include "kernels/simd/multiply_rows.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

#ifdef JITQUANT_PAIRS_STEPS

template <>
bool findPairTerms<kIsa>(const PackedMatrix& matrix, int32_t* terms) {
  // A shallow multiply gains too little, and a deeper one could have terms beyond 32 bits.
  constexpr int64_t kLeastDepth = 128, kGreatestDepth = 1 << 16;
  if (matrix.zeroPoints || matrix.depth < kLeastDepth || matrix.depth > kGreatestDepth) return false;
  for (int64_t column = 0; column < matrix.columns; column += kBlockColumns) {
    const int8_t* weights = tile::columnWeights(matrix, column);
    U8 greatest{};
    for (int64_t i = 0; i < matrix.depth * kBlockColumns; i += sizeof(U8))
      greatest = atLeast(greatest, load<U8>(weights + i) + kGreatestPairedWeight);
    if (anyAbove(greatest, uint8_t{2 * kGreatestPairedWeight} - U8{})) return false;
    store(terms + column, tile::Paired::columnTerms(weights, matrix.depth));
  }
  return true;
}

template <>
bool linearPairs<kIsa>(const QuantizedRows& input, const PackedMatrix& matrix, const FloatOutput& output,
                       const OutputBlock& block, uint8_t* space) {
  const int64_t stride = pairedRowBytes(matrix.depth);
  U8 bits{};
  for (int64_t row = block.rowBegin; row < block.rowEnd; ++row) {
    bits |= tile::Paired::prepareRow(input.from(row).levels, matrix.depth,
                                     space + (row - block.rowBegin) * stride);
  }
  if (anyAbove(bits, uint8_t{kGreatestPairedLevel} - U8{})) return false;
  multiplyRows<tile::Paired>(space, stride, input.params, matrix, output, block);
  return true;
}

#else

template <>
bool findPairTerms<kIsa>(const PackedMatrix& /*matrix*/, int32_t* /*terms*/) {
  return false;
}

template <>
bool linearPairs<kIsa>(const QuantizedRows& /*input*/, const PackedMatrix& /*matrix*/,
                       const FloatOutput& /*output*/, const OutputBlock& /*block*/, uint8_t* /*space*/) {
  return false;
}

#endif

}  // namespace jitquant::kernels
