#pragma once

#include <cstdint>

namespace jitquant::passes {

// The families of ops that have weights.
enum class LayerKind : uint8_t { Linear, Convolution, Recurrent, Table };

}  // namespace jitquant::passes
