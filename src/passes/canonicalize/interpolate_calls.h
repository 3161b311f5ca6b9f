#pragma once

#include "passes/ir/graphs.h"

namespace jitquant::passes {

// Puts one operator in the place of a prim::CallFunction of F.interpolate, if its mode is nearest or
// bilinear. Inlined, the function would be a tree of branches on the rank. Returns whether it did.
bool replaceInterpolateCall(Node* call, const c10::QualifiedName& callee);

}  // namespace jitquant::passes
