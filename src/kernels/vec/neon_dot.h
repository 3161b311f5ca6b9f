// Armv8.2 with the dot product, whose bytes are both signed.
#pragma once

#include "kernels/vec/neon_base.h"

#define JITQUANT_SIGNED_DOT

namespace jitquant::kernels::JITQUANT_SET {

JITQUANT_INLINE I32 signedDot4(I32 sum, I32 a, I32 b) { return vdotq_s32(sum, int8x16_t(a), int8x16_t(b)); }

}  // namespace jitquant::kernels::JITQUANT_SET
