#pragma once

#include <unordered_set>

#include "passes/ir/graphs.h"

namespace jitquant::passes {

// The nodes that compute, from attributes alone, a tensor that the method returns or stores, such as
// an initial state. Each call must make it anew, since its receiver may write to it. `variable`
// holds the reads of attributes that will not become constants.
std::unordered_set<const Node*> sourcesOfFreshResults(const GraphPtr& graph,
                                                      std::unordered_set<const Value*> variable);

}  // namespace jitquant::passes
