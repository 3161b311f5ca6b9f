#pragma once

#include "kernels/vec/x86_256.h"

namespace jitquant::kernels::JITQUANT_SET {

// Assembly, because g++ 12 copies the accumulator around the intrinsic and halves its speed.
JITQUANT_INLINE I32 dot4(I32 sum, I32 a, I32 b) {
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}

}  // namespace jitquant::kernels::JITQUANT_SET
