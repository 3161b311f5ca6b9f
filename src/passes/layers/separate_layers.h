// Takes merged layers apart again, so that one part can be given another format.
#pragma once

#include <map>
#include <set>

#include "passes/policy/choice.h"

namespace jitquant::passes {

// By the id of a merged layer, the ids of its parts.
using LayerParts = std::map<size_t, std::vector<size_t>>;

// Appends a layer for each part of each merged one, and a choice that holds its rows of the merged choice.
LayerParts listParts(const Module& module, std::vector<Layer>& layers, std::vector<LayerChoice>& choices);

// Gives each part of these merged layers an op of its own.
void separateLayers(const Module& module, const std::vector<Layer>& layers, const LayerParts& parts);

}  // namespace jitquant::passes
