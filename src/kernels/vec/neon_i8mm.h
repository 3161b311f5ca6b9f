// Armv8.2 with i8mm, which multiplies unsigned bytes by signed ones, as dot products or as matrices.
#pragma once

#include "kernels/vec/neon_base.h"

namespace jitquant::kernels::JITQUANT_SET {

JITQUANT_INLINE I32 dot4(I32 sum, I32 a, I32 b) { return vusdotq_s32(sum, U8(a), int8x16_t(b)); }

}  // namespace jitquant::kernels::JITQUANT_SET
