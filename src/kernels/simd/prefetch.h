// Fetching ahead, for activations that have left the core's cache, as those of a large batch do.
#pragma once

#include "kernels/vec/vec.h"

namespace jitquant::kernels::JITQUANT_SET {

// Into the second-level cache. The range need not be valid memory.
JITQUANT_INLINE void prefetchBytes(const void* base, int64_t offset, int64_t count) {
  const uintptr_t start = reinterpret_cast<uintptr_t>(base) + offset;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  for (int64_t i = 0; i < count; i += 64) __builtin_prefetch(reinterpret_cast<const void*>(start + i), 0, 2);
}

}  // namespace jitquant::kernels::JITQUANT_SET
