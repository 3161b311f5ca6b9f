// The ops that work on each token alone, so that they can run on packed ones.
#pragma once

#include "passes/padding/premises.h"

namespace jitquant::passes {

// Whether each element of the result follows from the same element of its tensors, as they broadcast.
bool isPointwise(Node* node);

// Whether the result is its first input, with at most another dtype or other strides.
bool isConversion(const Node* node);

// The shape of each result of an op whose first input has `shape`, and whose other inputs are the same for
// all tokens. Empty unless it leaves every element with its sample and its token.
std::optional<TokenShape> shapeOfResults(Node* node, TokenShape shape, Premises& premises);

// Where in `shape` the argument points.
std::optional<size_t> dimArgument(Node* node, const char* name, const TokenShape& shape, Premises& premises);

// The start and the end of an aten::slice, or of the one that reads what an aten::select does.
std::optional<std::pair<int64_t, int64_t>> boundsOfSlice(Node* node, Premises& premises);

}  // namespace jitquant::passes
