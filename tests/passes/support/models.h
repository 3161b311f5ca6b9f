// Small float models around the body of a forward(x), and the graphs that the float passes take.
#pragma once

#include "passes/support/graphs.h"

namespace jitquant::passes {

// Takes images(). It has a 3x3 `conv(x)`, the pointwise weight `point`, and the matrices `m`, `square` and
// `one`.
Module convModel(const std::string& body);
inline at::Tensor images() { return randn({2, 4, 5, 6}); }

// Takes tokens(). It has `heads(x)`, the matrices `a`, `b`, `c` and `table`, and the vectors `bias` and
// `bias3`.
Module denseModel(const std::string& body);
inline at::Tensor tokens() { return randn({2, 5, 8}); }

// A frozen denseModel whose linear layers are marked for quantization.
Module frozenDense(const std::string& body);

// Runs `pass` on such a model, checks that its result is unchanged, and returns the graph.
GraphPtr after(const std::function<void(const Module&)>& pass, const std::string& body);
GraphPtr after(void (*pass)(const GraphPtr&), const std::string& body);

// A body that computes `y` in a prim::If, by the first expression for images() and tokens().
std::string inBranch(const std::string& taken, const std::string& other = "x");

}  // namespace jitquant::passes
