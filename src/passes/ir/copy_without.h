#pragma once

#include <set>
#include <string>

#include "passes/ir/modules.h"

namespace jitquant::passes {

// A private copy that lacks the named attributes, which no method may read.
Module copyWithout(const Module& module, const std::set<std::string>& attributes);

}  // namespace jitquant::passes
