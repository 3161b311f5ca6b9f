#include "kernels/linear_rows.h"

#include "kernels/simd/multiply_rows.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

template <>
void linearRows<kIsa>(const QuantizedRows& input, const PackedMatrix& matrix, const FloatOutput& output,
                      const OutputBlock& block) {
  tile::Tiles::dispatch(matrix.tile, [&]<class Tile>() {
    multiplyRows<Tile>(input.from(block.rowBegin).levels, input.stride, input.params, matrix, output, block);
  });
}

}  // namespace jitquant::kernels
