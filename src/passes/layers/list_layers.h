#pragma once

#include "passes/layers/ranges.h"
#include "passes/observe/saved_layers.h"

namespace jitquant::passes {

// The weights that need a choice: those of linear layers and convolutions in execution order, then those of
// recurrent ops, and then tables. Copies of an op in several methods count once. Annotates each op that has
// weights with the ids of its layers, or with the obstacle that keeps it in float.
std::vector<Layer> listLayers(const Module& module, const Module& observers, const ObservedLayers& observed,
                              const Ranges& ranges);

}  // namespace jitquant::passes
