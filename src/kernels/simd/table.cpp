#include "kernels/table.h"

#include "kernels/vec/vec.h"

namespace jitquant::kernels {

using namespace JITQUANT_SET;

namespace {

constexpr int kStep = sizeof(U8);

// The low four bits of each byte pick from every part of the table, and the others choose among the parts.
template <int kParts>
JITQUANT_INLINE U8 pick(const U8* parts, U8 bytes) {
  if constexpr (kParts == 1) {
    return pickInBlocks(*parts, bytes & 15);
  } else {
    return (bytes & uint8_t{kParts * 8}) != 0 ? pick<kParts / 2>(parts + kParts / 2, bytes)
                                              : pick<kParts / 2>(parts, bytes);
  }
}

}  // namespace

template <>
void applyTable<kIsa>(const uint8_t* input, const uint8_t* table, uint8_t* output, int64_t count) {
  int64_t i = 0;
  // Sixteen shuffles pay only if each serves more than sixteen bytes.
  if constexpr (kStep > 16) {
    U8 parts[16];
    auto* blocks = reinterpret_cast<uint8_t*>(parts);
    for (int64_t at = 0; at < int64_t{sizeof parts}; at += 16)
      std::memcpy(blocks + at, table + at / kStep * 16, 16);
    for (; i + kStep <= count; i += kStep) store(output + i, pick<16>(parts, load<U8>(input + i)));
  }
#ifdef __aarch64__
  i = lookUpVectors(input, table, output, count);
#endif
  for (; i < count; ++i) output[i] = table[input[i]];
}

}  // namespace jitquant::kernels
