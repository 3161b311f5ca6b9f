// How the inputs of a model, of which anything may be true, reach each value of its graph.
#pragma once

#include <unordered_map>

#include "passes/policy/layer.h"

namespace jitquant::passes {

// Whether it is that of a tensor, or of a container of them.
bool mayHoldTensors(const c10::TypePtr& type);

// A value that is missing does not depend on the tensors that the graph is given.
using Exposures = std::unordered_map<const Value*, Exposure>;

// Of a method, whose first input is its module.
Exposures findExposures(const GraphPtr& graph);

}  // namespace jitquant::passes
