// Bilinear interpolation of channels-last bytes.
#pragma once

#include <cstdint>

#include "kernels/epilogue.h"
#include "kernels/isa.h"

namespace jitquant::kernels {

// Along one axis, an output position lies `weight` of the way from one input position to another.
struct Blend {
  int64_t from = 0;
  int64_t to = 0;
  float weight = 0;
};

struct BilinearRow {
  const uint8_t* image = nullptr;
  int64_t inputWidth = 0;
  int64_t channels = 0;
  Blend vertical;
  const Blend* horizontal = nullptr;  // one per output pixel
  int64_t outputWidth = 0;
  float inputScale = 1;  // in the output's units
  int32_t inputZeroPoint = 0;
  float* scratch = nullptr;  // for one row of the input
};

// Writes one row of the output, from element `start` of the epilogue's arrays.
template <Isa>
void interpolateRow(const BilinearRow& row, const Epilogue& epilogue, int64_t start);

}  // namespace jitquant::kernels
