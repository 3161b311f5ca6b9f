#pragma once

#include <cstdint>

#include "kernels/affine.h"

namespace jitquant::kernels {

// Passes input[i], times slopes[i] unless it is positive, through the epilogue, to its element `start` + i.
// Returns false if one of those values was NaN or infinite.
template <Isa>
bool prelu(const RealValues& input, const float* slopes, int64_t count, const Epilogue& epilogue,
           int64_t start);

}  // namespace jitquant::kernels
