// How a conv in Winograd form goes through its tiles of 2x2 pixels.
#pragma once

#include "kernels/winograd.h"
#include "ops/runtime/work.h"
#include "ops/weights/conv_geometry.h"
#include "ops/weights/packed_weight.h"

namespace jitquant::ops {

// How far an output can exceed the bound of one position's matrix. It sums 9 positions, whose levels are
// worth a little over 8 of the input's at most.
inline constexpr double kWinogradGrowth = 9 * 9;

// The tiles that cover the output's first `lines` lines, which are numbered through the whole batch.
inline int64_t winogradTilesBefore(const ConvAxes& axes, int64_t lines) {
  const int64_t height = axes[1].output;
  return (lines / height * kernels::divideUp(height, 2) + kernels::divideUp(lines % height, 2)) *
         kernels::divideUp(axes[2].output, 2);
}

// Any number of tiles, in blocks that the kernel can take. It fills in the tiles and the scratch of `args`.
void runWinogradTiles(kernels::WinogradArgs args, const PackedMatrices& positions,
                      const WeightColumns& columns, Range tiles);

}  // namespace jitquant::ops
