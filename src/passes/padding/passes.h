#pragma once

#include "passes/ir/graphs.h"

namespace jitquant::passes {

// Packs the tokens of a padded batch for the layers around jitquant::attention, where masks can prove that
// the others are not read. It runs after fuseAttention, and before the selection.
void skipPadding(const GraphPtr& graph);

}  // namespace jitquant::passes
