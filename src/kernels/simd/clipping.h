// The rare part of rounding to bytes: counting what was clipped. It is out of line, so that a kernel's loop
// pays only for the test.
#pragma once

#include "kernels/clipping.h"
#include "kernels/vec/vec.h"

namespace jitquant::kernels::JITQUANT_SET {

// The bytes [first, first + count) of a vector, which go to the elements from `index` on.
struct ByteSpan {
  int64_t index;
  int count;
  int first = 0;
};

// The values are in levels. Only bytes at which `suspects` is not zero count.
[[gnu::cold]] void noteClipping(const ClippingSums& clipping, ByteSpan span, bool isInBlocks, U8 suspects,
                                F32 a, F32 b, F32 c, F32 d);

}  // namespace jitquant::kernels::JITQUANT_SET
