// Convolutions take one sample without a batch dimension too.
#pragma once

#include "passes/ir/graphs.h"

namespace jitquant::passes {

// An annotation of a convolution that demands a batch, for when the graph no longer shows it.
inline Symbol batchedKey() { return Symbol::attr("batched"); }

// Whether the result of an op has the rank of its first input.
bool keepsRank(Node* node);

bool isConvolution(const Node* node);

// The rank of a batch for this convolution.
int64_t rankOfBatch(const Node* conv);

// Whether the float model raises unless the convolution's input is a batch.
bool demandsBatch(Node* conv);

// A value of the same rank that is not the result of a convolution. torch's peepholes take any such result
// for a batch.
Value* beforeConvolutions(Value* value);

}  // namespace jitquant::passes
