// The layers that are too small to gain from int8. docs/supported-ops.md lists the limits.
#pragma once

#include "passes/policy/layer.h"

namespace jitquant::passes {

// Gives each a `whyFloat`, unless it has one or its settings ask for every layer. `layers` are a whole
// plan's.
void keepSmallLayersInFloat(std::vector<Layer>& layers);

}  // namespace jitquant::passes
