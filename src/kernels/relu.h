#pragma once

#include <cstdint>

#include "kernels/isa.h"

namespace jitquant::kernels {

template <Isa>
void relu(const uint8_t* input, uint8_t zeroPoint, uint8_t* output, int64_t count);

}  // namespace jitquant::kernels
