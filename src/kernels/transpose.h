#pragma once

#include <cstdint>

#include "kernels/isa.h"

namespace jitquant::kernels {

// output[c * outputStride + r] = input[r * inputStride + c], for elements of 1 or 4 bytes.
struct TransposeArgs {
  const void* input = nullptr;
  void* output = nullptr;
  int elementSize = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t inputStride = 0;
  int64_t outputStride = 0;
};

template <Isa>
void transpose(const TransposeArgs& args);

}  // namespace jitquant::kernels
