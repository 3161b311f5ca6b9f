#pragma once

#include <unordered_set>

#include "passes/ir/graphs.h"

namespace jitquant::passes {

// The tensors whose strides change nothing that the caller can see, once each `view` that reads one is
// a `reshape`. Nothing writes to them, so they may also be copies of what they were views of.
std::unordered_set<const Value*> tensorsWithHiddenStrides(const GraphPtr& graph);

}  // namespace jitquant::passes
