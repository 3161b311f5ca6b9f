#pragma once

#include <cstdint>

#include "kernels/isa.h"

namespace jitquant::kernels {

inline constexpr int64_t kTableSize = 256;

// output[i] = table[input[i]]
template <Isa>
void applyTable(const uint8_t* input, const uint8_t* table, uint8_t* output, int64_t count);

}  // namespace jitquant::kernels
