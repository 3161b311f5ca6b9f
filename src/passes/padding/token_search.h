#pragma once

#include "passes/padding/token_region.h"

namespace jitquant::passes {

// Inserts the tests of a region's premises, and jitquant::find_tokens, before its first layer. The result is
// None if a test fails, or if all tokens are needed.
Value* insertTokenSearch(TokenRegion& region);

}  // namespace jitquant::passes
