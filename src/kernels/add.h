#pragma once

#include <cstdint>

#include "kernels/epilogue.h"
#include "kernels/isa.h"

namespace jitquant::kernels {

// Passes elements [begin, end) of `input` through the epilogue, whose residual is the other term.
// `inputScale` is in the output's units.
template <Isa>
void add(const uint8_t* input, float inputScale, int32_t inputZeroPoint, const Epilogue& epilogue,
         int64_t begin, int64_t end);

}  // namespace jitquant::kernels
