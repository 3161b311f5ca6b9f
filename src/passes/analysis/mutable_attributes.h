#pragma once

#include "passes/ir/modules.h"

namespace jitquant::passes {

// The attributes that the module's inlined methods may assign or write to, with those that share
// memory with them.
std::vector<Attribute> mutableAttributes(const Module& module);

}  // namespace jitquant::passes
