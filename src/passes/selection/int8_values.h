#pragma once

#include <unordered_map>

#include "passes/ir/annotations.h"
#include "passes/selection/patterns.h"

namespace jitquant::passes {

// The values that exist only as uint8 in the final model, with their parameters.
using Int8Values = std::unordered_map<Value*, QParams>;

// A value qualifies when its producer can write uint8, every user can read it, and one of them gains
// by it. So a float consumer never sees a rounded value, and the model's outputs are never rounded.
// With `isTrained`, every user must also have the very same parameters, however much it magnifies them.
Int8Values findInt8Values(const std::vector<Pattern>& patterns, bool isTrained = false);

// Whether the scales of some layer are only a first guess. Then so are those of all ops between the layers.
bool hasGuesses(const std::vector<Pattern>& patterns);

}  // namespace jitquant::passes
