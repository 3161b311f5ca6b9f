// int8 errs by a share of a product's largest values. These are the products for which that is too much.
#pragma once

#include "passes/ir/graphs.h"

namespace jitquant::passes {

// Why the sign or the small values of this op's result matter, or null. The op has weights and no obstacle.
const char* whyDelicate(Node* node);

}  // namespace jitquant::passes
