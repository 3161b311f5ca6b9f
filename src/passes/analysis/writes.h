// What may write to a tensor.
#pragma once

#include <unordered_set>

#include "passes/ir/graphs.h"

namespace jitquant::passes {

// Whether this is the running mean or variance of a norm that may update it, which its schema does not say.
bool updatesStatistics(const Use& use);

// Whether a node strictly between two nodes of one block may write to any tensor.
bool mayWriteBetween(Node* first, const Node* last);

// The tensors of a graph that something may write to, directly or through an alias.
std::unordered_set<const Value*> writtenTensors(const GraphPtr& graph);

// Drops the ops that have no user and no effect. It keeps all writes, branches and loops, so unlike torch's
// EliminateDeadCode it needs no alias analysis, which is slow on a large graph.
void removeUnusedOps(const GraphPtr& graph);

}  // namespace jitquant::passes
