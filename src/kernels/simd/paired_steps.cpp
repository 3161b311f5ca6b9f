#include "kernels/paired_steps.h"

#include "kernels/tile/tiles.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

template <>
bool findPairTerms<kIsa>([[maybe_unused]] const PackedMatrix& matrix, [[maybe_unused]] int32_t* terms) {
#ifdef JITQUANT_PAIRS_STEPS
  constexpr int64_t kGreatestDepth = 1 << 16;  // whose terms fit 32 bits
  if (matrix.zeroPoints || matrix.columns < kFewestPairedColumns || matrix.depth < kLeastPairedDepth ||
      matrix.depth > kGreatestDepth)
    return false;
  for (int64_t column = 0; column < matrix.columns; column += kBlockColumns) {
    const int8_t* weights = tile::columnWeights(matrix, column);
    U8 greatest{};
    for (int64_t i = 0; i < matrix.depth * kBlockColumns; i += sizeof(U8))
      greatest = atLeast(greatest, load<U8>(weights + i) + kGreatestPairedWeight);
    if (anyAbove(greatest, uint8_t{2 * kGreatestPairedWeight} - U8{})) return false;
    store(terms + column, tile::Paired::columnTerms(weights, matrix.depth));
  }
  return true;
#else
  return false;
#endif
}

}  // namespace jitquant::kernels
