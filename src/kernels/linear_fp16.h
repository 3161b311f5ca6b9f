#pragma once

#include <cstdint>

#include "kernels/float_output.h"
#include "kernels/isa.h"

namespace jitquant::kernels {

struct Fp16Tile {
  int rows;
  int columns;  // the output features in a panel
};

template <Isa>
Fp16Tile fp16Tile();

// Weights lie as [panel][input feature][panel width]. They and the bias are padded to whole panels.
struct Fp16Weights {
  const uint16_t* panels;
  const float* bias;
  int64_t depth;
};

template <Isa>
void linearFp16(const float* input, int64_t inputStride, const Fp16Weights& weights,
                const FloatOutput& output, const OutputBlock& block);

}  // namespace jitquant::kernels
