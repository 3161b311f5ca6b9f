#pragma once

#include "passes/ir/graphs.h"

namespace jitquant::passes {

// As IValue::deepcopy, but tensors that share memory still do so in the copy.
IValue deepCopy(const IValue& value);

}  // namespace jitquant::passes
