// Pooling of channels-last bytes over depth, height and width.
#pragma once

#include <cstdint>

#include "kernels/epilogue.h"
#include "kernels/isa.h"

namespace jitquant::kernels {

// The part of one window that lies inside the input, along one axis.
struct PoolWindow {
  int64_t first = 0;
  int64_t count = 0;
  int64_t divisor = 1;  // this axis's factor of what an average divides by
};

struct PoolAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t dilation = 1;
  const PoolWindow* windows = nullptr;  // one per output position
};

struct PoolArgs {
  const uint8_t* input = nullptr;
  int64_t channels = 0;
  PoolAxis axes[3];
  int64_t pixelBegin = 0;  // output pixels, numbered through the whole batch
  int64_t pixelEnd = 0;
};

template <Isa>
void maxPool(const PoolArgs& args, uint8_t* output);

// `inputScale` is in the output's units.
template <Isa>
void averagePool(const PoolArgs& args, float inputScale, int32_t inputZeroPoint, const Epilogue& epilogue);

}  // namespace jitquant::kernels
