#pragma once

#include <unordered_set>

#include "passes/ir/graphs.h"

namespace jitquant::passes {

// The tensors of a graph that something may write to, directly or through an alias.
std::unordered_set<const Value*> writtenTensors(const GraphPtr& graph);

}  // namespace jitquant::passes
