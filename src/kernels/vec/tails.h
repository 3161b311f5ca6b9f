// For sets without byte masks. Odd tails of up to eight bytes take at most two overlapping accesses, and
// no call, which would make the compiler spill every vector.
#pragma once

#include <cstdint>
#include <cstring>

namespace jitquant::kernels::JITQUANT_SET {

JITQUANT_INLINE uint64_t loadTail(const uint8_t* source, int count) {
  if (count >= 4) {
    uint32_t first, last;
    std::memcpy(&first, source, 4);
    std::memcpy(&last, source + count - 4, 4);
    return first | uint64_t{last} << (8 * (count - 4));
  }
  if (count <= 0) return 0;
  return source[0] | source[count / 2] << (count / 2 * 8) | source[count - 1] << (8 * (count - 1));
}

JITQUANT_INLINE void storeTail(uint8_t* target, uint64_t bytes, int count) {
  if (count >= 4) {
    const auto first = static_cast<uint32_t>(bytes), last = static_cast<uint32_t>(bytes >> (8 * (count - 4)));
    std::memcpy(target, &first, 4);
    std::memcpy(target + count - 4, &last, 4);
  } else if (count > 0) {
    target[0] = static_cast<uint8_t>(bytes);
    target[count / 2] = static_cast<uint8_t>(bytes >> (count / 2 * 8));
    target[count - 1] = static_cast<uint8_t>(bytes >> (8 * (count - 1)));
  }
}

}  // namespace jitquant::kernels::JITQUANT_SET
